FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin brevet && cp target/release/brevet /brevet

# The binary alone: docker build --target binary --output . .
FROM scratch AS binary
COPY --from=build /brevet /brevet

# Not static, since a PKCS#11 module is loaded at run time and needs glibc. --from-command needs the shell.
FROM debian:bookworm-slim
LABEL org.opencontainers.image.title="Brevet" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /brevet /usr/local/bin/brevet
COPY LICENSE /usr/share/doc/brevet/
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/brevet"]
