// What a pod asks of a node, as the scheduler counts it.
import type { Pod } from "../kube/builtin.ts";
import { parseQuantity } from "../kube/quantity.ts";

/** By resource name. */
export type Amounts = Map<string, number>;

type PodSpec = NonNullable<Pod["spec"]>;

export function requestsOf(spec: PodSpec): Amounts {
  return sum(amountsOf({ pods: "1", ...spec.overhead }), totalOf(spec, "requests"));
}

/** A container without a limit adds nothing. */
export function limitsOf(spec: PodSpec): Amounts {
  return totalOf(spec, "limits");
}

/** Sidecars run beside all that follows them, and other init containers one at a time. */
function totalOf(spec: PodSpec, kind: "requests" | "limits"): Amounts {
  let running: Amounts = new Map();
  let peak: Amounts = new Map();
  for (const { resources, restartPolicy } of spec.initContainers ?? []) {
    const together = sum(running, amountsOf(resources?.[kind]));
    if (restartPolicy === "Always") running = together;
    else peak = combine(peak, together, Math.max);
  }
  for (const { resources } of spec.containers) running = sum(running, amountsOf(resources?.[kind]));
  return new Map([...combine(peak, running, Math.max), ...amountsOf(spec.resources?.[kind])]);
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
