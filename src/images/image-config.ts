import { z } from "zod";
import { chainIds, isDigest, type Digest } from "../oci/digest.ts";

export const digestSchema = z.custom<Digest>((value) => typeof value === "string" && isDigest(value), "not a digest");

const config = z.object({ rootfs: z.object({ diff_ids: z.array(digestSchema).nullish() }) });

const descriptors = z.array(z.object({ digest: digestSchema })).nullish();
const parent = z.object({ manifests: descriptors, layers: descriptors });

/** The layers of a manifest, or of those under an index. `read` gives undefined for a document that is not stored. */
export async function layersUnder(
  digest: Digest,
  read: (digest: Digest) => Promise<Buffer | undefined>,
): Promise<Digest[]> {
  const bytes = await read(digest);
  if (!bytes) return [];
  const { manifests, layers } = parent.parse(JSON.parse(bytes.toString()));
  const nested = await Promise.all((manifests ?? []).map((each) => layersUnder(each.digest, read)));
  return [...(layers ?? []).map((each) => each.digest), ...nested.flat()];
}

/** The chain IDs of a stored image's layers, lowest first. */
export function chainOfConfig(bytes: Buffer): Digest[] {
  return chainIds(config.parse(JSON.parse(bytes.toString())).rootfs.diff_ids ?? []);
}
