// What things are called in the remote cluster, and how a node knows its own there.
import { hash } from "node:crypto";
import { group } from "../../api/v1alpha1/index.ts";
import type { KubeObject } from "../../kube/resource.ts";

export const labels = {
  /** On all that a node creates: see `ownerId`. */
  owner: `${group}/remote-node`,
};

export const annotations = {
  node: `${group}/local-node`,
  namespace: `${group}/local-namespace`,
  uid: `${group}/local-uid`,
  serviceAccount: `${group}/local-service-account`,
  /** What was last sent of a pod's mutable fields. */
  applied: `${group}/applied`,
  /** The remote user that made a cluster-scoped object, which the remote's admission policy checks. */
  creator: `${group}/created-by`,
};

/** Every namespace has a ConfigMap of this name with its own cluster's CA, so the local one's copy needs another. */
export const rootCa = { name: "kube-root-ca.crt", key: "ca.crt", copyName: "nodeimage-local-root-ca.crt" };

/** Who this node is in the remote cluster. */
export interface Owner {
  nodeName: string;
  id: string;
}

/** Nodes of two clusters may have one name, and must not take each other's pods for orphans. */
export function ownerId(localClusterUid: string, nodeName: string): string {
  return hash("sha256", `${localClusterUid}/${nodeName}`).slice(0, 32);
}

export const ownerSelector = ({ id }: Owner): string => `${labels.owner}=${id}`;

export function owns({ id }: Owner, object: KubeObject): boolean {
  return object.metadata.labels?.[labels.owner] === id;
}

/** The UID of the local pod that a remote one stands for. */
export function localUid({ metadata }: KubeObject): string {
  return metadata.annotations?.[annotations.uid] ?? `unknown-${metadata.uid}`;
}

export const tokenSecretName = (podUid: string): string => `nodeimage-token-${podUid}`;

/** A namespace's name has 63 characters at most, and no dots. A node's name that does not fit gets a hash. */
export function remoteNamespace(nodeName: string, localNamespace: string): string {
  const suffix = fnv1(localNamespace);
  const plain = `${nodeName}-${suffix}`;
  if (plain.length <= 63 && !nodeName.includes(".")) return plain;
  return `${nodeName.replaceAll(".", "-").slice(0, 37)}-${hash("sha256", nodeName).slice(0, 8)}-${suffix}`;
}

/** 64-bit FNV-1, with no leading zeros: the names are those of actual-kubelets. */
function fnv1(text: string): string {
  let state = 0xcbf29ce484222325n;
  for (const byte of Buffer.from(text)) state = BigInt.asUintN(64, state * 0x100000001b3n) ^ BigInt(byte);
  return state.toString(16);
}
