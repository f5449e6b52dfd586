// What a pod has done so far, on disk. It holds nothing from a Secret.
import * as z from "zod";
import { NewerFormat, readStored, storedText } from "../../files/stored.ts";
import { writeDurably } from "../../linux/durable.ts";

const formatVersion = 1;
const largestFile = 4 << 20;

const exit = z.object({ code: z.int(), reason: z.string(), message: z.string().optional(), at: z.number() });
export type Exit = z.infer<typeof exit>;

/** One life of a container. It is recorded before its process exists. Times are milliseconds since the epoch. */
const run = z.object({
  /** From 0, so it is also the restart count. */
  number: z.int().min(0),
  id: z.string().regex(/^[0-9a-f]{32}$/),
  bootId: z.string(),
  /** As the pod spells it. */
  image: z.string(),
  imageId: z.string(),
  stopSignal: z.int(),
  startedAt: z.number(),
  /** How many short runs came straight before this one. */
  crashes: z.int().min(0),
  /** It was stopped in order to start again, whatever its exit code. */
  replaced: z.boolean().optional(),
  exit: exit.optional(),
});
export type Run = z.infer<typeof run>;

const container = z.object({
  /** The last step of the chain that was completed. */
  step: z.enum(["Pulled", "Unpacked", "Configured", "Running", "Finished"]).optional(),
  /** The image that `step` is about. */
  image: z.string().optional(),
  run: run.optional(),
  previous: run.optional(),
});
export type ContainerRecord = z.infer<typeof container>;

const failure = z.object({
  reason: z.string(),
  message: z.string(),
  /** The node ended it, through no fault of its own. */
  disruption: z.boolean().optional(),
});
export type Failure = z.infer<typeof failure>;

const podRecord = z.object({
  isolation: z.enum(["sandbox", "host"]),
  startTime: z.number(),
  /** Decided once, so that a change of the node's config does not split a pod's containers between two networks. */
  ownNetwork: z.boolean().optional(),
  /** Set when the pod has failed as a whole, whatever its containers did. */
  failure: failure.optional(),
  containers: z.array(z.tuple([z.string(), container])).transform((entries) => new Map(entries)),
});
export type PodRecord = z.infer<typeof podRecord>;

/** Rejects for a file that a later version wrote. */
export async function readRecord(path: string): Promise<PodRecord | "missing" | "corrupt"> {
  try {
    return (await readStored(path, podRecord, { formatVersion, maxBytes: largestFile })) ?? "missing";
  } catch (error) {
    if (error instanceof NewerFormat) throw error;
    return "corrupt";
  }
}

export function writeRecord(path: string, record: PodRecord): Promise<void> {
  return writeDurably(path, storedText(formatVersion, { ...record, containers: [...record.containers] }));
}
