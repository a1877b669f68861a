# The official PostgreSQL image with pg_stampede installed:
#
#   docker build --build-arg PG_MAJOR=17 --tag pg_stampede:17 .

ARG PG_MAJOR=18

FROM rust:1.95-slim-bookworm AS rust

FROM postgres:${PG_MAJOR}-bookworm AS build
ENV RUSTUP_HOME=/usr/local/rustup CARGO_HOME=/usr/local/cargo PATH=/usr/local/cargo/bin:$PATH
COPY --from=rust /usr/local/rustup /usr/local/rustup
COPY --from=rust /usr/local/cargo /usr/local/cargo
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates
WORKDIR /src
COPY . .
RUN scripts/package "$PG_MAJOR"

FROM postgres:${PG_MAJOR}-bookworm
RUN --mount=from=build,source=/src/target/package,target=/package dpkg --install /package/*.deb
