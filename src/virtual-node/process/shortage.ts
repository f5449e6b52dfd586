// Whether a pod's requests fit beside those of the pods that are here.
import { parseQuantity } from "../../kube/quantity.ts";
import type { BoundPod } from "../provider.ts";
import { membersOf } from "./spec.ts";
import type { Failure } from "./state.ts";

/** For a pod that was bound without the scheduler, or in a race with it. `others` are the unfinished pods here. */
export function shortage(pod: BoundPod, others: BoundPod[], allocatable: Record<string, string>): Failure | undefined {
  const asked = membersOf(pod).flatMap(({ container }) => Object.keys(container.resources?.requests ?? {}));
  for (const name of new Set(["pods", ...asked])) {
    const requested = requestOf(pod, name);
    const used = others.reduce((sum, other) => sum + requestOf(other, name), 0);
    const capacity = thousandths(allocatable[name]);
    if (requested === 0 || requested + used <= capacity) continue;
    const figures = `requested: ${requested / 1000}, used: ${used / 1000}, capacity: ${capacity / 1000}`;
    return { reason: `OutOf${name}`, message: `Node didn't have enough resource: ${name}, ${figures}` };
  }
  return undefined;
}

const thousandths = (quantity = "0") => Math.round((parseQuantity(quantity) ?? 0) * 1000);

/** The most that the pod needs at any time, in thousandths. */
function requestOf(pod: BoundPod, name: string): number {
  if (name === "pods") return 1000;
  let [lasting, peak] = [0, 0];
  for (const { container, role } of membersOf(pod)) {
    const request = thousandths(container.resources?.requests?.[name]);
    peak = Math.max(peak, lasting + request);
    if (role !== "init") lasting += request;
  }
  return peak;
}
