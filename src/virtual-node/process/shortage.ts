// Whether a pod's requests and host ports fit beside those of the pods that are here.
import type { BoundPod } from "../provider.ts";
import { amountsOf, requestsOf, sum } from "../requests.ts";
import { hostPortsOf, isAnyAddress } from "./spec.ts";
import type { Failure } from "./state.ts";

/** For a pod that was bound without the scheduler, or in a race with it. `others` are the unfinished pods here. */
export function shortage(pod: BoundPod, others: BoundPod[], allocatable: Record<string, string>): Failure | undefined {
  const taken = others.map(({ spec }) => requestsOf(spec)).reduce(sum, amountsOf());
  const room = amountsOf(allocatable);
  for (const [name, amount] of requestsOf(pod.spec)) {
    const requested = thousandths(amount);
    const used = thousandths(taken.get(name));
    const capacity = thousandths(room.get(name));
    if (requested === 0 || requested + used <= capacity) continue;
    const figures = `requested: ${requested / 1000}, used: ${used / 1000}, capacity: ${capacity / 1000}`;
    return { reason: `OutOf${name}`, message: `Node didn't have enough resource: ${name}, ${figures}` };
  }
  return portClash(pod, others);
}

function portClash(pod: BoundPod, others: BoundPod[]): Failure | undefined {
  const taken = others.flatMap(hostPortsOf);
  const clash = hostPortsOf(pod).find(({ hostPort, protocol, hostIP }) =>
    taken.some(
      (other) =>
        other.hostPort === hostPort &&
        other.protocol === protocol &&
        (other.hostIP === hostIP || isAnyAddress(other.hostIP) || isAnyAddress(hostIP)),
    ),
  );
  return clash && { reason: "NodePorts", message: `another pod has the hostPort ${clash.hostPort}/${clash.protocol}` };
}

/** Whole numbers compare exactly, as sums of tenths of a core would not. */
const thousandths = (amount = 0) => Math.round(amount * 1000);
