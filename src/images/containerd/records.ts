// Names an image whose content and snapshots are in place, as `ctr images import` would. CRI then adopts it.
import { repositoryName, canonicalName, type Reference } from "../../oci/reference.ts";
import { parseManifest } from "../../oci/registry/manifest.ts";
import type { Document, ResolvedImage } from "../../oci/registry/repository.ts";
import type { ContainerdApi } from "./api/containerd-api.ts";
import { sourceLabel } from "./hand-over.ts";

const referencePrefix = "containerd.io/gc.ref.content.";

/** For an image that containerd cannot look up itself. With `keepsBlobs`, the records hold its layers' blobs too. */
export async function writeRecords(
  api: ContainerdApi,
  reference: Reference,
  image: ResolvedImage,
  keepsBlobs: boolean,
  signal: AbortSignal,
): Promise<void> {
  for (const document of [...image.indexes, image.manifest, image.config]) {
    const children = document === image.config ? [] : childrenOf(document, keepsBlobs);
    const references = Object.fromEntries(children.map(([key, digest]) => [referencePrefix + key, digest]));
    await api.content.updateLabels(document.digest, { ...sourceLabel(reference), ...references }, signal);
  }
  const { mediaType, digest, size } = image.target;
  // The name comes last, so that the image is whole once it answers to it.
  for (const name of new Set([`${repositoryName(reference)}@${digest}`, canonicalName(reference)])) {
    await api.images.put(name, { mediaType, digest, size }, signal);
  }
}

/** What the collector must keep for `document`, under the keys that containerd's own pull uses. */
function childrenOf({ bytes, digest }: Document, keepsBlobs: boolean): [string, string][] {
  const parsed = parseManifest(bytes, digest);
  if (parsed.kind === "index") return parsed.entries.map((entry, position) => [`m.${position}`, entry.digest]);
  const layers = keepsBlobs ? parsed.layers : [];
  return [
    ["config", parsed.config.digest],
    ...layers.map((layer, position): [string, string] => [`l.${position}`, layer.digest]),
  ];
}
