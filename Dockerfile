FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin brevet && cp target/release/brevet /brevet && \
    static=$(.ci/static-binary --release) && cp "$static" /brevet-static && .ci/static-notice > /NOTICE-static

# The binary alone: docker build --target binary --output . .
FROM scratch AS binary
COPY --from=build /brevet /brevet

# The same for the static one, with the notice that must go wherever it does.
FROM scratch AS static-binary
COPY --from=build /brevet-static /brevet
COPY --from=build /NOTICE-static /NOTICE

# `brevet` is not static, since a PKCS#11 module is loaded at run time and needs glibc. --from-command needs the shell.
# `brevet-static` is for an init container to copy into a pod whose image has no glibc, such as karmada-agent's.
FROM debian:bookworm-slim
LABEL org.opencontainers.image.title="Brevet" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /brevet /brevet-static /usr/local/bin/
COPY --from=build /NOTICE-static /usr/share/doc/brevet/
COPY LICENSE /usr/share/doc/brevet/
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/brevet"]
