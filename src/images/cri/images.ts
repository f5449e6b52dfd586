// A runtime's images in our terms.
import { isDigest } from "../../oci/digest.ts";
import { repositoryName, type Reference } from "../../oci/reference.ts";
import type { LocalImage } from "../pull.ts";
import type { ListedImage } from "../store.ts";
import type { CriImage } from "./client.ts";

export function listedImage({ id, repoTags, repoDigests, pinned, size }: CriImage): ListedImage {
  return { id: fullId(id), names: [...repoTags, ...repoDigests], pinned, size };
}

export function localImage({ id, repoDigests, size }: CriImage, reference: Reference): LocalImage {
  const prefix = `${repositoryName(reference)}@`;
  const digests = repoDigests.filter((name) => name.startsWith(prefix)).map((name) => name.slice(prefix.length));
  // When several manifests share one config, CRI does not say which of them a tag points at.
  const digest = reference.digest ?? (digests.length === 1 ? digests.find(isDigest) : undefined);
  return { id: fullId(id), digest, size };
}

/** CRI-O leaves out the algorithm. This spelling is for statuses and comparisons, and never goes back to a runtime. */
export function fullId(id: string): string {
  return id.includes(":") ? id : `sha256:${id}`;
}
