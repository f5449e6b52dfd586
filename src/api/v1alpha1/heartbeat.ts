// How the controller knows that a node's daemon is alive, however long a pull stays silent: the daemon renews a
// Lease in the operator's namespace, with its node's name as holderIdentity.
import { group } from "./kind.ts";

export const daemonLeaseLabels = { [`${group}/role`]: "daemon" } as const;
export const daemonLeaseSelector = `${group}/role=daemon`;
export const daemonLeaseDurationSeconds = 60;
export const daemonLeaseRenewSeconds = 20;

/** The reason of the conditions that the controller sets while the Lease is dead. */
export const nodeNotResponding = "NodeNotResponding";

const maxNameLength = 253;

export function daemonLeaseName(nodeName: string): string {
  const name = `nodeimage-daemon-${nodeName}`;
  if (name.length <= maxNameLength) return name;
  const suffix = `-${fingerprint(nodeName)}`;
  return name.slice(0, maxNameLength - suffix.length).replace(/[.-]+$/, "") + suffix;
}

/** 64-bit FNV-1a, since the API package runs wherever zod does, with or without node:crypto. */
function fingerprint(text: string): string {
  let hash = 0xcbf29ce484222325n;
  for (const byte of new TextEncoder().encode(text)) hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  return hash.toString(16).padStart(16, "0");
}
