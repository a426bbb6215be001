# For people who have Docker. `cargo xtask image` makes the same images without it. From the repository's root:
#
#   docker build -f deploy/images/Dockerfile --build-arg OPERATOR=entangle-operator -t entangle-operator:0.1.0 .

ARG OPERATOR

FROM rust:1.95.0-bookworm AS build
ARG OPERATOR
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo xtask image "$OPERATOR" --files /images

# ENTRYPOINT cannot take a build argument without a shell, so each operator has a stage.
FROM scratch AS cloudstack-operator
ENTRYPOINT ["/usr/local/bin/cloudstack-operator"]
LABEL org.opencontainers.image.description="Kubernetes operator that is a Cluster API provider for CloudStack, and lists clusters in its Kubernetes Service"

FROM scratch AS entangle-operator
ENTRYPOINT ["/usr/local/bin/entangle-operator"]
LABEL org.opencontainers.image.description="Kubernetes operator for edgevpn tunnels between clusters"

FROM scratch AS image-builder-operator
ENTRYPOINT ["/usr/local/bin/image-builder-operator"]
LABEL org.opencontainers.image.description="Kubernetes operator that builds machine images and upgrades Cluster API clusters to them"

FROM scratch AS proxmox-operator
ENTRYPOINT ["/usr/local/bin/proxmox-operator"]
LABEL org.opencontainers.image.description="Kubernetes operator for Proxmox VE guests"

FROM scratch AS swift-operator
ENTRYPOINT ["/usr/local/bin/swift-operator"]
LABEL org.opencontainers.image.description="Kubernetes operator for OpenStack Swift"

FROM ${OPERATOR}
ARG OPERATOR
COPY --from=build /images/${OPERATOR}/ /
USER 65532:65532
ENV PATH=/usr/local/bin
WORKDIR /
LABEL org.opencontainers.image.title="${OPERATOR}" \
      org.opencontainers.image.version="0.1.0" \
      org.opencontainers.image.licenses="Apache-2.0"
