import { z } from "zod";
import { chainIds, isDigest, type Digest } from "../oci/digest.ts";

export const digestSchema = z.custom<Digest>((value) => typeof value === "string" && isDigest(value), "not a digest");

const config = z.object({ rootfs: z.object({ diff_ids: z.array(digestSchema).nullish() }) });

/** The chain IDs of a stored image's layers, lowest first. */
export function chainOfConfig(bytes: Buffer): Digest[] {
  return chainIds(config.parse(JSON.parse(bytes.toString())).rootfs.diff_ids ?? []);
}
