// Decides what the Node object says.
import { release } from "node:os";
import type { Node } from "../kube/builtin.ts";
import { hostPlatform } from "../oci/registry/platform.ts";
import { findCondition } from "../reconcile/conditions.ts";
import { timestamp } from "../time/clock.ts";
import type { NodeFacts, NodeStatus, Provider } from "./provider.ts";
import { parseQuantity } from "../kube/quantity.ts";
import { sameStored } from "./same-stored.ts";

export interface NodeIdentity {
  nodeName: string;
  provider: Provider["name"];
  /** Ours. */
  version: string;
  address: string;
  port: number;
  labels: Record<string, string>;
}

const virtualType = "virtual-kubelet";
const mostImages = 50;

/** The Lease is the heartbeat. As with the kubelet, an unchanged status is written only this often. */
const reportMs = 300_000;

const pressures = [
  { type: "MemoryPressure", on: "KubeletHasInsufficientMemory", off: "KubeletHasSufficientMemory" },
  { type: "DiskPressure", on: "KubeletHasDiskPressure", off: "KubeletHasNoDiskPressure" },
  { type: "PIDPressure", on: "KubeletHasInsufficientPID", off: "KubeletHasSufficientPID" },
] as const;

export function newNode(identity: NodeIdentity, facts: NodeFacts, now: number): Node {
  return {
    metadata: { name: identity.nodeName, labels: nodeLabels(identity, facts) },
    spec: { taints: [{ key: "virtual-kubelet.io/provider", value: identity.provider, effect: "NoSchedule" }] },
    status: nodeStatusOf(identity, facts, {}, now),
  };
}

export function nodeLabels(identity: NodeIdentity, facts: NodeFacts): Record<string, string> {
  const { operatingSystem, architecture } = nodeInfo(identity, facts);
  return {
    "kubernetes.io/hostname": identity.nodeName.slice(0, 63).replace(/[.-]+$/, ""),
    "kubernetes.io/os": operatingSystem,
    "kubernetes.io/arch": architecture,
    ...identity.labels,
    type: virtualType,
  };
}

export function belongsToKubelet({ metadata, status }: Node): boolean {
  const version = status?.nodeInfo?.kubeletVersion;
  return Boolean(version) && !version?.includes("nodeimage") && metadata.labels?.type !== virtualType;
}

/** Conditions and fields that others own stay. */
export function nodeStatusOf(identity: NodeIdentity, facts: NodeFacts, before: NodeStatus, now: number): NodeStatus {
  const ready = facts.notReady
    ? { status: "False", ...facts.notReady }
    : { status: "True", reason: "KubeletReady", message: `the ${identity.provider} node can run pods` };
  const own = [
    ...pressures.map(({ type, on, off }) =>
      facts.pressure?.includes(type) ? { type, status: "True", reason: on } : { type, status: "False", reason: off },
    ),
    { type: "Ready", ...ready },
  ];
  const conditions = new Map((before.conditions ?? []).map((condition) => [condition.type, condition]));
  for (const next of own) {
    const previous = conditions.get(next.type);
    const lastTransitionTime = previous?.status === next.status ? previous.lastTransitionTime : timestamp(now);
    conditions.set(next.type, { ...next, lastHeartbeatTime: timestamp(now), lastTransitionTime });
  }
  return {
    ...before,
    capacity: facts.capacity,
    allocatable: facts.allocatable,
    conditions: [...conditions.values()],
    addresses: [{ type: "InternalIP", address: identity.address }],
    daemonEndpoints: { kubeletEndpoint: { Port: identity.port } },
    nodeInfo: nodeInfo(identity, facts),
    images: facts.images?.toSorted((a, b) => b.sizeBytes - a.sizeBytes).slice(0, mostImages),
  };
}

export function needsWrite(stored: NodeStatus, next: NodeStatus, now: number): boolean {
  const heartbeat = Date.parse(findCondition(stored.conditions, "Ready")?.lastHeartbeatTime ?? "");
  return !(Math.abs(now - heartbeat) < reportMs) || !sameStored(comparable(stored), comparable(next));
}

/** The API server respells quantities. */
function comparable({ capacity = {}, allocatable = {}, conditions, ...rest }: NodeStatus): object {
  const values = (list: Record<string, string>) =>
    Object.keys(list)
      .toSorted()
      .map((name) => [name, parseQuantity(list[name] ?? "")]);
  return {
    ...rest,
    capacity: values(capacity),
    allocatable: values(allocatable),
    conditions: conditions?.map((condition) => ({ ...condition, lastHeartbeatTime: undefined })),
  };
}

function nodeInfo({ provider, version }: NodeIdentity, facts: NodeFacts): NonNullable<NodeStatus["nodeInfo"]> {
  return {
    architecture: hostPlatform.architecture,
    operatingSystem: hostPlatform.os,
    kernelVersion: release(),
    // Tools read this as the version of Kubernetes whose node API is served.
    kubeletVersion: `v1.34.0+nodeimage.${version.replaceAll("+", ".")}`,
    containerRuntimeVersion: `nodeimage-${provider}://${version}`,
    osImage: "",
    bootID: "",
    machineID: "",
    systemUUID: "",
    kubeProxyVersion: "",
    ...facts.nodeInfo,
  };
}
