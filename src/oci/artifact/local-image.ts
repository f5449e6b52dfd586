// The image that stands for an artifact on a node. It is a function of the artifact alone, so every node has the same.
//
// It has one layer, the artifact's whole tree, since an overlay mount takes only a few hundred. No tar archive of that
// tree exists, so the digest of the artifact's manifest serves as the diff ID. A runtime that tries to unpack the
// manifest fails, and never mounts an empty volume.
import { z } from "zod";
import { jsonOf } from "../../files/json.ts";
import { digestOf, type Digest } from "../digest.ts";
import { NotAnImage, PullError } from "../pull-error.ts";
import { digestSchema, ociConfig, ociManifest } from "../registry/manifest.ts";
import type { Descriptor, Document, ResolvedImage } from "../registry/repository.ts";
import { placementsOf, type Placement } from "./formats.ts";

const configKey = "dev.nodeimage.artifact";
/** Not a layer's type, so a runtime counts these blobs towards the image's size, and does not unpack them. */
const blobType = "application/vnd.nodeimage.artifact.blob.v1";

const origin = z.object({
  /** What the registry calls it. */
  digest: digestSchema,
  size: z.int(),
  /** The IDs under which its archives lie unpacked. */
  archives: z.array(digestSchema),
});
export type ArtifactOrigin = z.infer<typeof origin>;

export interface ArtifactSource extends Pick<ResolvedImage, "target" | "indexes" | "manifest"> {
  readonly layers: readonly Descriptor[];
  readonly kitfile: Document | undefined;
}

/** `name` is for messages. */
export function imageOfArtifact({ kitfile, layers: blobs, ...source }: ArtifactSource, name: string): ResolvedImage {
  const { target, indexes, manifest } = source;
  const placements = placementsIn(name, blobs, kitfile);
  const distinct = new Map(placements.map((placement) => [contentId(placement), placement]));
  const layers = Array.from(distinct, ([diffId, placement]) => ({ ...placement.blob, diffId, placement }));
  const about: ArtifactOrigin = {
    digest: target.digest,
    size: layers.reduce((total, { size }) => total + size, 0),
    archives: layers.filter(({ placement }) => placement.kind === "archive").map(({ diffId }) => diffId),
  };
  const config = documentOf(ociConfig, {
    architecture: "unknown",
    os: "unknown",
    rootfs: { type: "layers", diff_ids: [manifest.digest] },
    [configKey]: about,
  });
  const documents = kitfile ? [kitfile] : [];
  const local = documentOf(ociManifest, {
    schemaVersion: 2,
    mediaType: ociManifest,
    config: descriptorOf(ociConfig, config),
    layers: [
      descriptorOf("application/vnd.oci.image.layer.v1.tar", manifest),
      ...[...indexes, ...documents, ...layers].map((each) => descriptorOf(blobType, each)),
    ],
  });
  return { ...source, config, layers, artifact: { manifest: local, documents, placements } };
}

/** Undefined for the config of any other image. */
export function artifactOrigin(config: Buffer): ArtifactOrigin | undefined {
  return z.object({ [configKey]: origin }).safeParse(jsonOf(config)).data?.[configKey];
}

/** It does not depend on the other layers, so that all versions that have the layer share its files. */
export function contentId(placement: Placement): Digest {
  const { digest } = placement.blob;
  return placement.kind === "file" ? digest : digestOf(`${configKey} ${digest} ${placement.folder}`);
}

function placementsIn(name: string, blobs: readonly Descriptor[], kitfile: Document | undefined): Placement[] {
  try {
    const placements = placementsOf(blobs, kitfile?.bytes);
    if (placements.length > 0) return placements;
  } catch (error) {
    if (!(error instanceof PullError)) throw error;
    const message = `the artifact ${name} cannot be used: ${error.message}`;
    throw error.reason === "UnsupportedImage" ? new NotAnImage(message) : new PullError(error.reason, message);
  }
  throw new NotAnImage(`${name} is not a container image, but an artifact that has no files`);
}

function descriptorOf(mediaType: string, { digest, size }: Descriptor): Descriptor {
  return { mediaType, digest, size };
}

function documentOf(mediaType: string, content: object): Document {
  const bytes = Buffer.from(JSON.stringify(content));
  return { mediaType, digest: digestOf(bytes), size: bytes.length, bytes };
}
