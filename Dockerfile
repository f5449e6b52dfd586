# The same files as "make image" gives, for any architecture that the node image has:
#   docker buildx build --platform linux/amd64,linux/arm64 --tag host/repository:tag --push .

# BASE has Node.js 24, npm and ldd, and either apt-get or libisal.so.2 and libzstd.so.1.
# The licences come from its dpkg and its Node.js.
ARG BASE=docker.io/library/node:24-trixie-slim
# A test keeps this equal to the version in package.json.
ARG VERSION=0.2.0

FROM ${BASE} AS build
RUN if command -v apt-get; then apt-get update && apt-get install --yes --no-install-recommends libisal2 libzstd1; fi
WORKDIR /src
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY LICENSE ./
COPY scripts scripts
COPY src src
ARG VERSION
RUN node scripts/image/main.ts --rootfs /rootfs --version "${VERSION}"

FROM scratch
COPY --from=build /rootfs /
ARG VERSION
LABEL org.opencontainers.image.title=nodeimage \
      org.opencontainers.image.licenses=Apache-2.0 \
      org.opencontainers.image.version=${VERSION}
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/nodeimage"]
