// Decides, by the kubelet's rules and in its words, when the node is under pressure and which pod has to go.
import { parseQuantity } from "../../../kube/quantity.ts";
import type { BoundPod } from "../../provider.ts";
import { limitsOf, requestsOf } from "../../requests.ts";
import { membersOf } from "../spec.ts";
import type { Failure } from "../state.ts";

export const evicted = "Evicted";

export type Pressure = "MemoryPressure" | "DiskPressure";
export type Resource = "memory" | "ephemeral-storage" | "inodes";

/** An amount, or a share of the capacity. */
export type Threshold = { readonly amount: number } | { readonly share: number };

export interface Signal {
  readonly resource: Resource;
  readonly available: number;
  /** The least that must be available. */
  readonly threshold: number;
}

/** Of one resource. */
export interface PodUsage {
  readonly pod: BoundPod;
  readonly used: number;
}

/** In bytes, by name. */
export interface StorageUsage {
  readonly total: number;
  readonly containers: ReadonlyMap<string, number>;
  readonly volumes: ReadonlyMap<string, number>;
}

/** That of `system-cluster-critical`. */
const criticalPriority = 2_000_000_000;
const isCritical = ({ spec }: BoundPod) => (spec.priority ?? 0) >= criticalPriority;

export const amountOf = (threshold: Threshold, capacity: number) =>
  "amount" in threshold ? threshold.amount : Math.floor(threshold.share * capacity);

/** Those that use more than they requested go first, then the lowest priority, then the largest excess. */
export function chooseVictim<Usage extends PodUsage>(resource: Resource, pods: readonly Usage[]): Usage | undefined {
  const ranked = pods
    .filter(({ pod }) => !isCritical(pod))
    .map((usage) => {
      const excess = usage.used - (requestsOf(usage.pod.spec).get(resource) ?? 0);
      return { usage, excess, exceeds: resource !== "inodes" && excess > 0, priority: usage.pod.spec.priority ?? 0 };
    })
    .toSorted((a, b) => Number(b.exceeds) - Number(a.exceeds) || a.priority - b.priority || b.excess - a.excess);
  return ranked[0]?.usage;
}

export function pressureEviction({ resource, available, threshold }: Signal, { pod, used }: PodUsage): Failure {
  const quantity = (amount: number) => (resource === "inodes" ? amount : `${Math.ceil(amount / 1024)}Ki`);
  const figures = `Threshold quantity: ${quantity(threshold)}, available: ${quantity(available)}.`;
  const own = `The pod was using ${quantity(used)}, request is ${quantity(requestsOf(pod.spec).get(resource) ?? 0)}.`;
  return { reason: evicted, message: `The node was low on resource: ${resource}. ${figures} ${own}`, disruption: true };
}

export function hasStorageLimit({ spec }: BoundPod): boolean {
  return limitsOf(spec).has("ephemeral-storage") || (spec.volumes ?? []).some(({ emptyDir }) => emptyDir?.sizeLimit);
}

/** For a pod that has gone over a limit of its own. */
export function limitEviction(pod: BoundPod, usage: StorageUsage): Failure | undefined {
  if (isCritical(pod)) return undefined;
  const failure = (message: string) => ({ reason: evicted, message });
  const exceeds = (used = 0, limit = "0") => used > (parseQuantity(limit) || Infinity);
  for (const { name, emptyDir } of pod.spec.volumes ?? []) {
    if (exceeds(usage.volumes.get(name), emptyDir?.sizeLimit)) {
      return failure(`Usage of EmptyDir volume "${name}" exceeds the limit "${emptyDir?.sizeLimit}". `);
    }
  }
  const total = limitsOf(pod.spec).get("ephemeral-storage");
  if (total && usage.total > total) {
    return failure(
      `Pod ephemeral local storage usage exceeds the total limit of containers ${binaryQuantity(total)}. `,
    );
  }
  for (const { container } of membersOf(pod)) {
    const limit = container.resources?.limits?.["ephemeral-storage"];
    if (exceeds(usage.containers.get(container.name), limit)) {
      return failure(`Container ${container.name} exceeded its local ephemeral storage limit "${limit}". `);
    }
  }
  return undefined;
}

/** For a new pod. Under memory pressure alone, only one that requests nothing and does not tolerate it is refused. */
export function pressureRejection(pod: BoundPod, pressures: readonly Pressure[]): Failure | undefined {
  const toleratesMemory = pod.spec.tolerations?.some(
    ({ key, operator, value, effect }) =>
      (!key || key === "node.kubernetes.io/memory-pressure") &&
      (operator === "Exists" || !value) &&
      (!effect || effect === "NoSchedule"),
  );
  const bearsMemory = pod.status?.qosClass !== "BestEffort" || toleratesMemory;
  if (isCritical(pod) || pressures.every((pressure) => pressure === "MemoryPressure" && bearsMemory)) return undefined;
  return { reason: evicted, message: `Pod was rejected: The node had condition: [${pressures.join(" ")}]. ` };
}

function binaryQuantity(bytes: number): string {
  const units = ["", "Ki", "Mi", "Gi", "Ti"];
  const power = units.findLastIndex((_, at) => bytes % 1024 ** at === 0);
  return power < 0 ? String(bytes) : `${bytes / 1024 ** power}${units[power]}`;
}
