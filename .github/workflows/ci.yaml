# Every push runs the checks and builds the image. A tag such as v0.1.0 also makes a release.
#
# To push the image too, set the variable IMAGE_REPOSITORY (host/owner/brevet), and the secrets REGISTRY_USERNAME and
# REGISTRY_PASSWORD.
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      BREVET_TOOLS: ${{ github.workspace }}/.tools
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # The tests build the released commit from history.
          fetch-depth: 0
          persist-credentials: false
      - name: Install the oldest supported Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
          rustup default "$version"
          echo "$CONDA/condabin" >> "$GITHUB_PATH"
      - name: Let the tests make user namespaces, which Ubuntu restricts
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Start a cluster for tests/pods
        run: kind create cluster --config tests/cluster/kind.yaml --kubeconfig "$RUNNER_TEMP/kubeconfig" --wait 5m
      - run: .ci/run
        env:
          KUBECONFIG: ${{ runner.temp }}/kubeconfig
      - name: Check the dependencies for security advisories
        if: ${{ !cancelled() }}
        run: tests/with-tools cargo-deny --locked check advisories

  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Build the image, and run it as the chart does
        run: |
          docker build --tag "brevet:$ARCH" .
          docker run --rm --read-only --cap-drop ALL --network none "brevet:$ARCH" --version
      - name: Copy the static binary out of the image as an init container does, and run it on Alpine
        run: |
          docker run --rm --user 0 --volume copied:/copied --entrypoint cp "brevet:$ARCH" /usr/local/bin/brevet-static /copied/brevet
          docker run --rm --network none --volume copied:/copied alpine:3 /copied/brevet --version
      - name: Pack the binaries and the image
        run: |
          mkdir dist
          docker build --target binary --output binary .
          tar --create --gzip --file "dist/brevet-linux-$ARCH.tar.gz" LICENSE --directory binary brevet
          docker build --target static-binary --output static .
          tar --create --gzip --file "dist/brevet-linux-$ARCH-static.tar.gz" LICENSE --directory static brevet NOTICE
          docker save "brevet:$ARCH" | gzip > "dist/brevet-image-$ARCH.tar.gz"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ matrix.arch }}
          path: dist
          retention-days: 7

  # Not tried: nobody has run this job, and no test runs on macOS. So a failure here holds up no release.
  macos:
    runs-on: macos-15
    timeout-minutes: 60
    continue-on-error: true
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install the oldest supported Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal
          rustup default "$version"
      - name: Build and pack the binary
        run: |
          cargo build --release --locked --bin brevet
          target/release/brevet --version
          mkdir dist
          tar -czf dist/brevet-macos-arm64-untested.tar.gz LICENSE -C target/release brevet
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: macos
          path: dist
          retention-days: 7

  release:
    if: github.ref_type == 'tag'
    needs: [checks, build, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    env:
      IMAGE: ${{ vars.IMAGE_REPOSITORY }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Check that the tag is the crate's version
        run: |
          version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has $version."
            exit 1
          fi
          echo "VERSION=$version" >> "$GITHUB_ENV"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          path: dist
          merge-multiple: true
      - name: Push the image, and make it the chart's default
        if: env.IMAGE != ''
        env:
          REGISTRY_USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USERNAME" --password-stdin <<< "$REGISTRY_PASSWORD"
          for arch in amd64 arm64; do
            docker load --input "dist/brevet-image-$arch.tar.gz"
            docker tag "brevet:$arch" "$IMAGE:$VERSION-$arch"
            docker push "$IMAGE:$VERSION-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
          sed -i "s|^  repository: brevet$|  repository: $IMAGE|" helm/brevet/values.yaml
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm package helm/brevet --destination dist
          (cd dist && sha256sum -- *) > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS
