// The parts of a pod that this provider reads.
import type { BoundPod } from "../provider.ts";

export type PodSpec = BoundPod["spec"];
export type Container = NonNullable<PodSpec["ephemeralContainers"]>[number];
export type Volume = NonNullable<PodSpec["volumes"]>[number];
export type Probe = NonNullable<Container["livenessProbe"]>;
export type Hook = NonNullable<NonNullable<Container["lifecycle"]>["preStop"]>;

/** A sidecar is an init container that keeps running. An ephemeral one is added by `kubectl debug`, and runs once. */
export type Role = "init" | "sidecar" | "main" | "ephemeral";

export interface Member {
  readonly container: Container;
  readonly role: Role;
  /** Its place in the pod, such as `spec.containers[0]`. */
  readonly field: string;
}

/** Those that the pod was created with, in the order in which they start. */
export function membersOf(pod: BoundPod): Member[] {
  const { initContainers = [], containers } = pod.spec;
  return [
    ...initContainers.map((container, at): Member => {
      const role = container.restartPolicy === "Always" ? "sidecar" : "init";
      return { container, role, field: `spec.initContainers[${at}]` };
    }),
    ...containers.map((container, at): Member => ({ container, role: "main", field: `spec.containers[${at}]` })),
  ];
}

export function ephemeralMembersOf({ spec }: BoundPod): Member[] {
  return (spec.ephemeralContainers ?? []).map((container, at) => ({
    container,
    role: "ephemeral",
    field: `spec.ephemeralContainers[${at}]`,
  }));
}

export const allMembersOf = (pod: BoundPod) => [...membersOf(pod), ...ephemeralMembersOf(pod)];

/** As with the kubelet, an init container's do not count. */
export function hostPortsOf(pod: BoundPod) {
  return membersOf(pod)
    .flatMap(({ container, role }) => (role === "init" ? [] : (container.ports ?? [])))
    .flatMap(({ hostPort, containerPort, protocol = "TCP", hostIP }) =>
      hostPort ? [{ hostPort, containerPort, protocol, hostIP }] : [],
    );
}

export const isAnyAddress = (hostIP: string | undefined) => !hostIP || hostIP === "0.0.0.0" || hostIP === "::";

/** The TCP ports that a container declares, or that its probes ask. */
export function tcpPortsOf({ ports = [], startupProbe, readinessProbe, livenessProbe }: Container): Set<number> {
  const declared = ports.filter(({ protocol = "TCP" }) => protocol === "TCP").map(({ containerPort }) => containerPort);
  const probed = [startupProbe, readinessProbe, livenessProbe].map((probe) => {
    const action = probe?.httpGet ?? probe?.tcpSocket;
    return action?.host ? undefined : (action ?? probe?.grpc)?.port;
  });
  return new Set([...declared, ...probed.filter((port) => typeof port === "number")]);
}

/** A container's own settings over its pod's. */
export function securityOf(pod: BoundPod, container: Container) {
  return { ...pod.spec.securityContext, ...container.securityContext };
}

/** Why a container cannot start yet. `reason` is one of the kubelet's, and the message holds no secret. */
export class NotStarted extends Error {
  readonly reason: string;

  constructor(reason: string, message: string) {
    super(message);
    this.reason = reason;
  }
}

export const configError = (message: string) => new NotStarted("CreateContainerConfigError", message);
