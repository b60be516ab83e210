FROM rust:1.95-slim-bookworm AS build
# These build Kafka's client library.
RUN apt-get update && apt-get install --yes --no-install-recommends make libssl-dev pkg-config
WORKDIR /source
COPY . .
RUN cargo build --release --locked --features kafka --bin bdpl

FROM debian:bookworm-slim
# The certificates are for webhooks and other stores over TLS, curl for the health check, and OpenSSL for Kafka.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home bdpl \
    && install --directory --owner bdpl --mode 700 /var/lib/bdpl
COPY --from=build /source/target/release/bdpl /usr/local/bin/bdpl
COPY LICENSE-APACHE LICENSE-MIT console/dist/licences.txt /usr/share/doc/bdpl/
USER 10001
ENV BDPL_DATA_DIR=/var/lib/bdpl BDPL_LISTEN=0.0.0.0:8080
VOLUME /var/lib/bdpl
EXPOSE 8080
HEALTHCHECK --start-period=30s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8080/health"]
ENTRYPOINT ["bdpl"]
CMD ["serve"]
