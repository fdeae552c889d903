# syntax=docker/dockerfile:1

# The runtime image needs glibc, no older than the build image's, and the authorities' certificates.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_IMAGE} AS helm
ARG TARGETARCH
ARG HELM_VERSION=4.2.0
ARG HELM_DOWNLOADS=https://get.helm.sh
WORKDIR /helm
RUN archive="helm-v${HELM_VERSION}-linux-${TARGETARCH}.tar.gz" \
    && curl --fail --silent --show-error --location --remote-name-all \
        "${HELM_DOWNLOADS}/${archive}" "${HELM_DOWNLOADS}/${archive}.sha256sum" \
    && sha256sum --check "${archive}.sha256sum" \
    && tar --extract --no-same-owner --strip-components 1 --file "${archive}"

FROM ${BUILD_IMAGE} AS build
ARG TARGETARCH
ARG FEATURES=full
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/source/target,id=pult-${TARGETARCH},sharing=locked \
    cargo build --locked --release --package pult --features "${FEATURES}" \
    && cp target/release/pult /usr/local/bin/pult

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="pult" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=helm /helm/helm /usr/local/bin/helm
COPY --from=helm /helm/LICENSE /usr/share/doc/helm/LICENSE
COPY --from=build /usr/local/bin/pult /usr/local/bin/pult
COPY LICENSE /usr/share/doc/pult/LICENSE
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
EXPOSE 7400 27199
ENTRYPOINT ["/usr/local/bin/pult"]
