# From the project's root: docker build -f deploy/Dockerfile -t skipprd .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package skipprd

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 \
    && rm -r /var/lib/apt/lists/* \
    && install --directory --owner 10001 /project
COPY --from=build /source/target/release/skipprd /source/target/release/skiff /usr/local/bin/
USER 10001
WORKDIR /project
ENTRYPOINT ["skipprd"]
