// How fast a running pull is, and why it is not faster.
import * as z from "zod";
import { int32, int64 } from "./fields.ts";

export const paceSchema = z.object({
  waitingFor: z
    .enum(["Network", "Disk", "CPU", "Lock", "Kubelet", "Runtime", "Queue"])
    .optional()
    .describe("What has held a running pull back in the last few seconds."),
  source: z.enum(["Registry", "Peers"]).optional().describe("Where most of its bytes came from in that time."),
  bytesPerSecond: int64()
    .min(0)
    .optional()
    .describe("Compressed bytes that it downloaded, or while it waits for Disk or CPU, that it unpacked."),
  secondsLeft: int32().min(0).optional().describe("The time to go at that rate. Absent while nothing moves."),
});
export type Pace = z.infer<typeof paceSchema>;
