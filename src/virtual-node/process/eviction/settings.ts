// The `eviction` table of the node's TOML file. Its signals and their defaults are the kubelet's.
import * as z from "zod";
import { parseQuantity } from "../../../kube/quantity.ts";
import { duration } from "../../config-file.ts";
import type { Threshold } from "./decisions.ts";

const threshold = z.unknown().transform((value, context): Threshold => {
  const text = typeof value === "string" || typeof value === "number" ? String(value) : "";
  const percent = Number(/^(\d+(?:\.\d+)?)%$/.exec(text)?.[1]);
  // The kubelet reads 100% as "off", and here it would evict every pod.
  if (percent < 100) return { share: percent / 100 };
  const amount = parseQuantity(text) ?? -1;
  if (amount < 0) context.addIssue('expected a quantity such as "500Mi", or a share below 100% such as "10%"');
  return { amount };
});

export const evictionTable = z
  .strictObject({
    memory_available: threshold.prefault("100Mi"),
    nodefs_available: threshold.optional(),
    nodefs_inodes_free: threshold.prefault("5%"),
    pressure_transition_period: duration.prefault("5m"),
  })
  .prefault({});

export interface Thresholds {
  readonly memory: Threshold;
  readonly disk: Threshold;
  readonly inodes: Threshold;
}

/** By default, the space that the disk guard lets pulls take never costs a pod. */
export function thresholdsOf(table: z.output<typeof evictionTable>, maxDiskPercent: number): Thresholds {
  return {
    memory: table.memory_available,
    disk: table.nodefs_available ?? { share: Math.min(10, 100 - maxDiskPercent) / 100 },
    inodes: table.nodefs_inodes_free,
  };
}
