// How the controller knows that a node's daemon is alive, however long a pull stays silent: the daemon renews a
// Lease in the operator's namespace, with its node's name as holderIdentity. A host that signs in as system:node:NAME
// may write no Lease but its Node's, whose spec is the kubelet's, so it renews an annotation there instead.
import { group } from "./kind.ts";
import { fitName } from "./names.ts";

export const daemonLeaseLabels = { [`${group}/role`]: "daemon" } as const;
export const daemonLeaseSelector = `${group}/role=daemon`;
/** On the Lease: the version that the daemon runs. */
export const daemonVersionAnnotation = `${group}/version`;
export const nodeLeaseNamespace = "kube-node-lease";
/** The kubelet's default. */
export const nodeLeaseDurationSeconds = 40;
/** On a Node's Lease: when the daemon last renewed it. */
export const daemonRenewTimeAnnotation = `${group}/renew-time`;
export const daemonLeaseDurationSeconds = 60;
export const daemonLeaseRenewSeconds = 20;

/** The reason of the conditions that the controller sets while the Lease is dead. */
export const nodeNotResponding = "NodeNotResponding";

export function daemonLeaseName(nodeName: string): string {
  return fitName(`nodeimage-daemon-${nodeName}`, 253);
}
