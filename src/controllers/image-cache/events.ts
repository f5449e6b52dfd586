// The Events that a change of a cache's status deserves. Their number does not depend on the number of nodes.
import type { ImageCacheStatus } from "../../api/v1alpha1/index.ts";
import { findCondition } from "../../reconcile/conditions.ts";

export interface CacheEvent {
  type: "Normal" | "Warning";
  reason: string;
  message: string;
}

/** With these a cache is Ready, though it has not done what its author meant. */
const doubtful = ["NoNodes", "UnknownNodes", "NodesUnavailable"];

export function eventsFor(stored: ImageCacheStatus | undefined, next: ImageCacheStatus): CacheEvent[] {
  const events: CacheEvent[] = [];
  const holding = next.conditions?.find(({ status }) => status === "True");
  if (holding && holding.reason !== findCondition(stored?.conditions, "Ready")?.reason) {
    const { type, reason, message } = holding;
    events.push({ type: type === "Stalled" || doubtful.includes(reason) ? "Warning" : "Normal", reason, message });
  }
  const warn = (reason: string, message: string) => {
    if (!events.some((event) => event.reason === reason)) events.push({ type: "Warning", reason, message });
  };

  // The condition names one failure, and only once the last node is done.
  for (const { reason, nodes, samples } of next.failures ?? []) {
    if (stored?.failures?.some((known) => known.reason === reason)) continue;
    const { node, image, message = reason } = samples[0] ?? {};
    warn(reason, [`${nodes} of ${next.desired} nodes failed`, node, image, message].filter(Boolean).join(": "));
  }
  if (next.unavailable && !stored?.unavailable && holding?.reason !== "WaitingForDaemons") {
    const [first] = next.unavailableNodes ?? [];
    warn("NodesUnavailable", `${next.unavailable} of ${next.desired} nodes cannot be asked now, such as ${first}`);
  }
  return events;
}
