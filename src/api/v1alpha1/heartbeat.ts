// How the controller knows that a node's daemon is alive, however long a pull stays silent: the daemon renews a
// Lease in the operator's namespace, with its node's name as holderIdentity.
import { group } from "./kind.ts";
import { fitName } from "./names.ts";

export const daemonLeaseLabels = { [`${group}/role`]: "daemon" } as const;
export const daemonLeaseSelector = `${group}/role=daemon`;
/** On the Lease: the version that the daemon runs. */
export const daemonVersionAnnotation = `${group}/version`;
export const daemonLeaseDurationSeconds = 60;
export const daemonLeaseRenewSeconds = 20;

/** The reason of the conditions that the controller sets while the Lease is dead. */
export const nodeNotResponding = "NodeNotResponding";

export function daemonLeaseName(nodeName: string): string {
  return fitName(`nodeimage-daemon-${nodeName}`, 253);
}
