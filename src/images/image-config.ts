import { z } from "zod";
import { jsonOf } from "../files/json.ts";
import { artifactOrigin } from "../oci/artifact/local-image.ts";
import { chainIds, type Digest } from "../oci/digest.ts";
import { digestSchema } from "../oci/registry/manifest.ts";
import type { Document, ResolvedImage } from "../oci/registry/repository.ts";

export { digestSchema };

const config = z.object({ rootfs: z.object({ diff_ids: z.array(digestSchema).nullish() }) });

const descriptor = z.object({ digest: digestSchema }).transform(({ digest }) => digest);
const descriptors = z
  .array(descriptor)
  .nullish()
  .transform((all) => all ?? []);
const parent = z.object({ manifests: descriptors, config: descriptor.nullish(), layers: descriptors });

/** The digests that an index or a manifest points at. */
export function referencesIn(document: Buffer): z.infer<typeof parent> {
  return parent.parse(JSON.parse(document.toString()));
}

/** The layers of a manifest, or of those under an index. `read` gives undefined for a document that is not stored. */
export async function layersUnder(
  digest: Digest,
  read: (digest: Digest) => Promise<Buffer | undefined>,
): Promise<Digest[]> {
  const bytes = await read(digest);
  if (!bytes) return [];
  const { manifests, layers } = referencesIn(bytes);
  const nested = await Promise.all(manifests.map((each) => layersUnder(each, read)));
  return [...layers, ...nested.flat()];
}

/**
 * The chain IDs of an image's layers, lowest first. An artifact's unpacked archives come before its one layer.
 * Empty for an artifact as the registry has it, which containerd stores and cannot use.
 */
export function chainOfConfig(bytes: Buffer): Digest[] {
  const diffIds = config.safeParse(jsonOf(bytes)).data?.rootfs.diff_ids ?? [];
  return [...(artifactOrigin(bytes)?.archives ?? []), ...chainIds(diffIds)];
}

/** All that a store keeps of an image but its layers. */
export function documentsOf({ indexes, manifest, config: own, artifact }: ResolvedImage): Document[] {
  return [...indexes, manifest, own, ...(artifact ? [...artifact.documents, artifact.manifest] : [])];
}
