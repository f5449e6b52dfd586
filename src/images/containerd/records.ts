// Names an image whose content and snapshots are in place, as `ctr images import` would. CRI then adopts it.
import type { Digest } from "../../oci/digest.ts";
import { repositoryName, canonicalName, type Reference } from "../../oci/reference.ts";
import type { Document, ResolvedImage } from "../../oci/registry/repository.ts";
import { referencesIn } from "../image-config.ts";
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
  const { artifact, config, layers } = image;
  // An artifact's raw files are their blobs, and peers need its documents.
  const discarded = keepsBlobs ? [] : layers.filter(({ placement }) => placement?.kind !== "file");
  for (const document of artifact ? [artifact.manifest] : [...image.indexes, image.manifest, config]) {
    const all = document === config ? [] : childrenOf(document);
    const children = all.filter(([, digest]) => !discarded.some((layer) => layer.digest === digest));
    const references = Object.fromEntries(children.map(([key, digest]) => [referencePrefix + key, digest]));
    await api.content.updateLabels(document.digest, { ...sourceLabel(reference), ...references }, signal);
  }
  const { mediaType, digest, size } = artifact?.manifest ?? image.target;
  // The name comes last, so that the image is whole once it answers to it.
  for (const name of new Set([`${repositoryName(reference)}@${image.target.digest}`, canonicalName(reference)])) {
    await api.images.put(name, { mediaType, digest, size }, signal);
  }
}

/** What the collector must keep for `document`, under the keys that containerd's own pull uses. */
function childrenOf({ bytes }: Document): [string, string][] {
  const { manifests, config, layers } = referencesIn(bytes);
  const numbered = (key: string, digests: Digest[]) =>
    digests.map((each, at): [string, string] => [`${key}.${at}`, each]);
  return config ? [["config", config], ...numbered("l", layers)] : numbered("m", manifests);
}
