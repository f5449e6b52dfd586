// Decides which nodes start next, for every fleet kind. It keeps no state: a caller derives each node's state from
// stored objects, so a new leader reaches the same plan.
import type { Concurrency } from "../../api/v1alpha1/index.ts";

/**
 * - `pending`: not asked yet.
 * - `starting`: asked, but the write may or may not have arrived (see `Starter`). It holds a slot, and is asked again.
 * - `running`: holds a slot, until its `slotUntil`.
 * - `unavailable`: not done, holds no slot, and is not asked. A kind whose own work takes a node down calls it `running`.
 */
export type NodeState = "pending" | "starting" | "running" | "succeeded" | "failed" | "unavailable";

export interface RolloutNode {
  readonly name: string;
  readonly state: NodeState;
  /** When a `running` node is too slow to keep others waiting, on the clock of `now`. Unset, it keeps its slot. */
  readonly slotUntil?: number;
  /** A `running` node that can only end as `failed`. It counts against the tolerance already. */
  readonly failing?: boolean;
  /** Of the `pending` nodes, the higher starts first. Defaults to 0. */
  readonly priority?: number;
}

export interface RolloutPolicy {
  readonly concurrency: Concurrency;
  /** The share of all nodes, from 0 to 1, that may fail. With more, no further node starts. Unset, any may. */
  readonly failureTolerance?: number;
}

export interface RolloutPlan {
  /** The nodes to ask now, in order. */
  readonly start: string[];
  /** Nodes by state, before `start`. */
  readonly counts: Record<NodeState, number>;
  /** More nodes have failed than the policy tolerates. */
  readonly halted: boolean;
  /** Until a slot that a node waits for runs out; Infinity if none will. */
  readonly recheckInMs: number;
}

export function slotCount(concurrency: Concurrency, nodes: number): number {
  const slots = typeof concurrency === "number" ? concurrency : (Number.parseInt(concurrency, 10) * nodes) / 100;
  return Math.max(1, Math.floor(slots));
}

export function planRollout(nodes: Iterable<RolloutNode>, policy: RolloutPolicy, now: number): RolloutPlan {
  const counts = { pending: 0, starting: 0, running: 0, succeeded: 0, failed: 0, unavailable: 0 };
  const starting: string[] = [];
  const pending: { name: string; priority: number }[] = [];
  let total = 0;
  let held = 0;
  let failures = 0;
  let firstRelease = Infinity;
  for (const { name, state, failing, slotUntil = Infinity, priority = 0 } of nodes) {
    total++;
    counts[state]++;
    if (state === "failed" || failing) failures++;
    if (state === "pending") pending.push({ name, priority });
    if (state === "starting") starting.push(name);
    if (state === "running" && slotUntil > now) {
      held++;
      firstRelease = Math.min(firstRelease, slotUntil);
    }
  }
  // Dividing keeps 29 of 100 within 0.29, where multiplying gives 28.999...
  const halted = failures / total > (policy.failureTolerance ?? 1);
  if (halted) return { start: [], counts, halted, recheckInMs: Infinity };

  const free = Math.max(0, slotCount(policy.concurrency, total) - held - starting.length);
  // A fixed order, so that a leader who has not seen the last one's final writes asks the same nodes, not others too.
  pending.sort((a, b) => b.priority - a.priority || (a.name < b.name ? -1 : 1));
  const next = pending.slice(0, free).map(({ name }) => name);
  const recheckInMs = pending.length > next.length ? firstRelease - now : Infinity;
  return { start: [...starting.sort(), ...next], counts, halted, recheckInMs };
}
