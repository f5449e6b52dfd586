// When a status may be written. etcd keeps every version of the whole object until it compacts, so a fleet that
// wrote each change would fill it in minutes.
import { nodeNotResponding, type NodeImage, type NodeImageStatus } from "../api/v1alpha1/index.ts";
import { requestOutcomes } from "../entries/reports.ts";

const writeBudget = { burstBytes: 256 * 1024, bytesPerSecond: 1024, intervalMs: 1000 };

/** The inventory's writes count against the budget too, and take at most this much of it. */
export const inventoryShare = { ...writeBudget, bytesPerSecond: writeBudget.bytesPerSecond / 4 };

/** A token bucket: the bytes that were left after the last write, and the monotonic time of that write. */
export interface Budget {
  readonly bytes: number;
  readonly at: number;
}

export const fullBudget: Budget = { bytes: writeBudget.burstBytes, at: -Infinity };

/** How long an ordinary write of an object of `size` bytes must wait. One larger than the bucket waits until it is full. */
export function waitMs(budget: Budget, size: number, now: number, limits = writeBudget): number {
  const lacking = Math.min(size, limits.burstBytes) - available(budget, now, limits);
  return Math.ceil(Math.max(0, (lacking / limits.bytesPerSecond) * 1000, limits.intervalMs - (now - budget.at)));
}

/** Urgent writes may overdraw the budget. The debt stays within one write, or progress could be silent for hours. */
export function spend(budget: Budget, size: number, now: number, limits = writeBudget): Budget {
  return { bytes: Math.max(available(budget, now, limits), 0) - size, at: now };
}

/** Whether `stored` would mislead those who wait for an outcome, which no budget may prolong. */
export function isUrgent(stored: NodeImage, next: NodeImageStatus): boolean {
  return changesOutcome(stored.status, next) || endsRequest(stored, next);
}

/** A held node's release and a rollout's slot wait for one owner's images, whatever else the node still pulls. */
function endsRequest(stored: NodeImage, next: NodeImageStatus): boolean {
  const before = requestOutcomes(stored);
  return [...requestOutcomes({ ...stored, status: next })].some(([owner, result]) => before.get(owner) !== result);
}

function changesOutcome(stored: NodeImageStatus | undefined, next: NodeImageStatus): boolean {
  const [was, is] = [outcome(stored), outcome(next)];
  if (was?.reason === nodeNotResponding) return true;
  if (stored?.observedGeneration !== next.observedGeneration) return is !== undefined;
  return is ? is.type !== was?.type : was?.type === "Ready";
}

function outcome(status: NodeImageStatus | undefined) {
  return status?.conditions?.find(({ type, status }) => status === "True" && (type === "Ready" || type === "Stalled"));
}

function available(budget: Budget, now: number, { burstBytes, bytesPerSecond }: typeof writeBudget): number {
  return Math.min(burstBytes, budget.bytes + ((now - budget.at) / 1000) * bytesPerSecond);
}
