FROM rust:1.95 AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY src src
# `cargo rustc` gives the flag to the program alone. Procedural macros cannot be linked statically.
RUN cargo rustc --locked --release --no-default-features --features operator --bin gres-operator \
    -- -C target-feature=+crt-static \
    && install -m 0755 target/release/gres-operator /gres-operator

FROM scratch
LABEL org.opencontainers.image.title="gres-operator" \
      org.opencontainers.image.description="Slurm's GPU reservations, budgets and tiered resources for Kubernetes" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /gres-operator /gres-operator
# The C library would keep a heap for each thread, and memory that one has freed is of no use to the others.
ENV MALLOC_ARENA_MAX=1
# A number, because the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
ENTRYPOINT ["/gres-operator"]
