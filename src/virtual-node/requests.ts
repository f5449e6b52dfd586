// What a pod asks of a node, as the scheduler counts it.
import type { Pod } from "../kube/builtin.ts";
import { parseQuantity } from "../kube/quantity.ts";

/** By resource name. */
export type Amounts = Map<string, number>;

/** Sidecars run beside all that follows them, and other init containers one at a time. */
export function requestsOf(spec: NonNullable<Pod["spec"]>): Amounts {
  let running: Amounts = new Map();
  let peak: Amounts = new Map();
  for (const { resources, restartPolicy } of spec.initContainers ?? []) {
    const together = sum(running, amountsOf(resources?.requests));
    if (restartPolicy === "Always") running = together;
    else peak = combine(peak, together, Math.max);
  }
  for (const { resources } of spec.containers) running = sum(running, amountsOf(resources?.requests));
  const requests = new Map([...combine(peak, running, Math.max), ...amountsOf(spec.resources?.requests)]);
  return sum(amountsOf({ pods: "1", ...spec.overhead }), requests);
}

export function amountsOf(quantities: Record<string, string> = {}): Amounts {
  return new Map(Object.entries(quantities).map(([name, quantity]) => [name, parseQuantity(quantity) ?? 0]));
}

export function sum(a: Amounts, b: Amounts): Amounts {
  return combine(a, b, (x, y) => x + y);
}

function combine(a: Amounts, b: Amounts, operation: (x: number, y: number) => number): Amounts {
  const names = new Set([...a.keys(), ...b.keys()]);
  return new Map(names.values().map((name) => [name, operation(a.get(name) ?? 0, b.get(name) ?? 0)]));
}
