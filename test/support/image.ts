// Builds images in memory, for `registry.push`.
import { createCipheriv, createHash } from "node:crypto";
import { gzipSync, zstdCompressSync } from "node:zlib";
import { digestOf } from "../../src/oci/digest.ts";
import { tar } from "./tar.ts";

export const thisPlatform = { os: "linux", architecture: process.arch === "x64" ? "amd64" : process.arch };

const mediaTypes = {
  oci: {
    index: "application/vnd.oci.image.index.v1+json",
    manifest: "application/vnd.oci.image.manifest.v1+json",
    config: "application/vnd.oci.image.config.v1+json",
  },
  docker: {
    index: "application/vnd.docker.distribution.manifest.list.v2+json",
    manifest: "application/vnd.docker.distribution.manifest.v2+json",
    config: "application/vnd.docker.container.image.v1+json",
  },
};

const compressors = { gzip: (bytes) => gzipSync(bytes, { level: 1 }), zstd: zstdCompressSync, none: (bytes) => bytes };

export function blob(mediaType, content) {
  const bytes = Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));
  return { mediaType, digest: digestOf(bytes), size: bytes.length, bytes };
}

export function descriptor({ mediaType, digest, size, urls, annotations, platform }) {
  return { mediaType, digest, size, urls, annotations, platform };
}

/** `content` is a list of tar entries, or a tar archive. `compress` replaces the usual compressor. */
export function layer(content, { compression = "gzip", compress = compressors[compression] } = {}) {
  const archive = Buffer.isBuffer(content) ? content : tar(content);
  const mediaType = `application/vnd.oci.image.layer.v1.tar${compression === "none" ? "" : `+${compression}`}`;
  return { ...blob(mediaType, compress(archive)), diffId: digestOf(archive) };
}

/** Each of `layers` is a `layer()`, or a list of tar entries. `config` is the image's Entrypoint, Env and so on. */
export function image(layers, { format = "oci", platform = thisPlatform, config = {} } = {}) {
  const types = mediaTypes[format];
  const built = layers
    .map((each) => (Array.isArray(each) ? layer(each) : each))
    .map((each) =>
      format === "oci" ? each : { ...each, mediaType: "application/vnd.docker.image.rootfs.diff.tar.gzip" },
    );
  const rootfs = { type: "layers", diff_ids: built.map(({ diffId }) => diffId) };
  const configBlob = blob(types.config, { ...platform, config, rootfs });
  const manifest = blob(types.manifest, {
    schemaVersion: 2,
    mediaType: types.manifest,
    config: descriptor(configBlob),
    layers: built.map(descriptor),
  });
  return { ...manifest, platform, config: configBlob, layers: built };
}

/** An index of images and other indexes. */
export function index(manifests, { format = "oci" } = {}) {
  const mediaType = mediaTypes[format].index;
  return { ...blob(mediaType, { schemaVersion: 2, mediaType, manifests: manifests.map(descriptor) }), manifests };
}

/** Bytes that do not compress, the same for the same seed. */
export function noise(size, seed) {
  const key = createHash("sha256").update(String(seed)).digest();
  return createCipheriv("aes-256-ctr", key, Buffer.alloc(16)).update(Buffer.alloc(size));
}

/** A one-layer image of about `size` bytes, which shares no layer with that of another seed. */
export function sampleImage(seed, size = 1024) {
  return image([[{ name: "data", content: noise(size, seed) }]]);
}
