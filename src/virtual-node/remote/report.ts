// Decides what the local pod's status says of the remote pod.
import { group } from "../../api/v1alpha1/index.ts";
import { findCondition } from "../../reconcile/conditions.ts";
import { waitingStatus } from "../pod-status.ts";
import { isFinished, type BoundPod, type PodReport } from "../provider.ts";
import type { RemotePod } from "./remote-pod.ts";

/** The durable record that a pod was created remotely. A pod that has it is never created again. */
const createdCondition = `${group}/RemotePodCreated`;

export function wasCreated(local: BoundPod): boolean {
  return findCondition(local.status?.conditions, createdCondition)?.status === "True";
}

/** Whether a report would say more than that the pod is pending, or would replace something that was said before. */
export function hasNews(local: BoundPod, remote: RemotePod): boolean {
  const { phase, reason, containerStatuses } = remoteReport(remote);
  return phase !== "Pending" || Boolean(reason ?? containerStatuses ?? local.status?.startTime);
}

/** The reason goes on the containers too, which is where `kubectl get` looks. */
export function waitingReport({ spec }: Pick<BoundPod, "spec">, reason: string, message: string): PodReport {
  const waiting = (containers: BoundPod["spec"]["containers"] = []) =>
    containers.map((container) => waitingStatus(container, reason, message));
  return {
    phase: "Pending",
    reason,
    message,
    initContainerStatuses: waiting(spec.initContainers),
    containerStatuses: waiting(spec.containers),
  };
}

/** Repeats what a pod's status says. */
export function plainReport({ status = {} }: Pick<RemotePod, "status">): PodReport {
  const { reason, message, initContainerStatuses, containerStatuses, ephemeralContainerStatuses } = status;
  const phase = (["Running", "Succeeded", "Failed"] as const).find((known) => known === status.phase) ?? "Pending";
  const podIPs = status.podIPs?.map(({ ip }) => ip);
  return { phase, reason, message, podIPs, initContainerStatuses, containerStatuses, ephemeralContainerStatuses };
}

export function remoteReport(remote: RemotePod): PodReport {
  const condition = (type: string) => findCondition(remote.status?.conditions, type);
  const conditions: NonNullable<PodReport["conditions"]> = [
    { type: createdCondition, status: "True", message: `${remote.metadata.namespace}/${remote.metadata.name}` },
  ];
  const disruption = condition("DisruptionTarget");
  if (disruption?.status === "True") {
    conditions.push({ type: disruption.type, status: "True", reason: disruption.reason, message: disruption.message });
  }
  // When its node stops answering, the remote control plane changes this condition and nothing else.
  if (condition("Ready")?.status === "False" && condition("ContainersReady")?.status === "True") {
    conditions.push({ type: "Ready", status: "False", reason: "RemoteNotReady" });
  }
  const scheduled = condition("PodScheduled");
  const unscheduled = scheduled?.status === "False" && !isFinished(remote.status?.phase);
  const report = unscheduled
    ? waitingReport(remote, scheduled.reason ?? "Unschedulable", `in the remote cluster: ${scheduled.message}`)
    : plainReport(remote);
  return { ...report, conditions };
}

/**
 * For a pod that somebody else deleted or evicted: `remote` is as it was last seen, if it ever was. It has failed
 * once it is `over`, even if its containers left with code 0 when they were told to.
 */
export function lostReport(remote: RemotePod | undefined, over: boolean): PodReport {
  const report = remote ? remoteReport(remote) : undefined;
  if (remote && report && endedByItself(remote)) return report;
  const cause = { reason: "RemotePodDeleted", message: "the pod was deleted or evicted in the remote cluster" };
  const conditions = [
    { type: "DisruptionTarget", status: "True", ...cause },
    ...(report?.conditions ?? []),
    { type: "Ready", status: "False", reason: cause.reason },
  ];
  if (report && !over && !isFinished(report.phase)) return { ...report, conditions };
  return { ...report, phase: "Failed", ...cause, conditions };
}

function endedByItself({ metadata, status }: RemotePod): boolean {
  if (!isFinished(status?.phase)) return false;
  if (!metadata.deletionTimestamp) return true;
  const askedAt = Date.parse(metadata.deletionTimestamp) - (metadata.deletionGracePeriodSeconds ?? 0) * 1000;
  const ends = (status?.containerStatuses ?? []).map(({ state }) => Date.parse(state?.terminated?.finishedAt ?? ""));
  return ends.length > 0 && ends.every((end) => end < askedAt);
}
