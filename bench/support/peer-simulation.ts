// A simulation, not a measurement: the real planner's tree, with arithmetic in place of transfers.
import { planPulls } from "../../src/controllers/rollout/peer-tree.ts";

/**
 * Every node and the registry have a link of `bytesPerSecond`, which their children share equally. A child is never
 * faster than its source, and ends one hop after it.
 */
export function simulateRollout({ nodes, zones, bytes, bytesPerSecond, hopSeconds }) {
  const fleet = Array.from({ length: nodes }, (_, n) => ({
    name: `worker-${n}`,
    state: "pending",
    peer: { group: "linux/amd64", zone: `zone-${n % zones}`, sources: [], hasBlobs: true },
  }));
  const began = performance.now();
  const { start, sources } = planPulls(fleet, { concurrency: nodes / 4, bounds: "registry" }, 0);
  const planMs = performance.now() - began;
  if (start.length !== nodes) throw new Error(`the planner started ${start.length} of ${nodes} nodes`);

  const parentOf = (name) => sources.get(name)?.[0] ?? "registry";
  const children = Map.groupBy(start, parentOf);
  const paths = new Map([["registry", { rate: bytesPerSecond, hops: -1 }]]);
  for (const name of start) {
    const { rate, hops } = paths.get(parentOf(name));
    paths.set(name, { rate: Math.min(rate, bytesPerSecond / children.get(parentOf(name)).length), hops: hops + 1 });
  }
  const zoneOf = new Map(fleet.map(({ name, peer }) => [name, peer.zone]));
  return {
    "until all have it (s)": Math.max(...paths.values().map(({ rate, hops }) => bytes / rate + hops * hopSeconds)),
    "without peers (s)": (nodes * bytes) / bytesPerSecond,
    "registry copies": children.get("registry").length,
    "copies between zones": start.filter((name) => sources.has(name) && zoneOf.get(name) !== zoneOf.get(parentOf(name)))
      .length,
    hops: Math.max(...paths.values().map(({ hops }) => hops)),
    "planning (ms)": planMs,
  };
}
