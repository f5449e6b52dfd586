// Decides how much room the remote cluster has for our pods.
import type { Node, Pod } from "../../kube/builtin.ts";
import { findCondition } from "../../reconcile/conditions.ts";
import { amountsOf, requestsOf, sum, type Amounts } from "../requests.ts";

/** Starts from the nodes that take ordinary pods, and is then shown each pod that is not ours. */
export class FreeCapacity {
  readonly #byNode = new Map<string, Amounts>();

  addNode({ metadata, spec, status }: Node): void {
    // A taint named after a resource, as on GPU nodes, is tolerated by the pods that ask for that resource.
    const closed = spec?.taints?.some(
      ({ key, effect }) => effect !== "PreferNoSchedule" && !status?.allocatable?.[key],
    );
    if (closed || spec?.unschedulable || findCondition(status?.conditions, "Ready")?.status !== "True") return;
    this.#byNode.set(metadata.name, amountsOf(status?.allocatable));
  }

  subtractPod({ spec }: Pod): void {
    const free = this.#byNode.get(spec?.nodeName ?? "");
    if (!spec || !free) return;
    for (const [name, amount] of requestsOf(spec)) {
      if (free.has(name)) free.set(name, Math.max(0, (free.get(name) ?? 0) - amount));
    }
  }

  total(): Record<string, string> {
    const total = this.#byNode.values().reduce(sum, amountsOf({ cpu: "0", memory: "0", pods: "0" }));
    const quantity = (name: string, amount: number) =>
      name === "cpu" ? `${Math.round(amount * 1000)}m` : BigInt(Math.floor(amount)).toString();
    return Object.fromEntries(total.entries().map(([name, amount]) => [name, quantity(name, amount)]));
  }
}
