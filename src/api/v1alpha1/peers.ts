// What nodes need to know to fetch layers from each other.
import * as z from "zod";
import { int32, int64 } from "./fields.ts";
import { objectNameSchema } from "./node-choice.ts";

export const peerLimits = { sources: 3 } as const;

/** The cluster's one order of nodes. A node waits for a blob only at one that precedes it, so none wait in a circle. */
export function precedes(node: string, other: string): boolean {
  return node < other;
}

export const sourcesSchema = z
  .array(objectNameSchema)
  .max(peerLimits.sources)
  .describe("The nodes to fetch layers from, best first. The registry comes after them.");

export const peerStatusSchema = z
  .object({
    address: z.string().max(300).describe("Where the daemon listens, as HOST:PORT."),
    fingerprint: z.string().max(80).describe("The SHA-256 digest of its public key."),
    keepsBlobsSeconds: int32()
      .optional()
      .describe("How long after a pull it can serve the layers, where the runtime discards them. Absent, always."),
  })
  .describe("How other nodes fetch layers from this one. Absent if it serves none.");
export type PeerStatus = z.infer<typeof peerStatusSchema>;

/** `of` completes "Compressed bytes that". */
export function bytesBySource(of: string) {
  const bytes = (source: string) => int64().min(0).optional().describe(`Compressed bytes that ${of} from ${source}.`);
  return { bytesFromPeers: bytes("other nodes"), bytesFromRegistry: bytes("the registry or its mirrors") };
}
