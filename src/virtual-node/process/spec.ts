// The parts of a pod that this provider reads.
import type { BoundPod } from "../provider.ts";

export type PodSpec = BoundPod["spec"];
export type Container = PodSpec["containers"][number];
export type Volume = NonNullable<PodSpec["volumes"]>[number];
export type Probe = NonNullable<Container["livenessProbe"]>;
export type Hook = NonNullable<NonNullable<Container["lifecycle"]>["preStop"]>;

/** A sidecar is an init container that keeps running. */
export type Role = "init" | "sidecar" | "main";

export interface Member {
  readonly container: Container;
  readonly role: Role;
  /** Its place in the pod, such as `spec.containers[0]`. */
  readonly field: string;
}

/** In the order in which they start. */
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
