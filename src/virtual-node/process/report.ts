// A pod's phase and its containers' statuses, with the kubelet's reasons.
import { timestamp } from "../../time/clock.ts";
import { waitingStatus } from "../pod-status.ts";
import { isFinished, type BoundPod, type ContainerStatus, type PodReport } from "../provider.ts";
import { unsupportedReason } from "./admission.ts";
import { initBlocker, isEnding, isRunning, restartDelayMs, willRun, type PodFacts } from "./next-steps.ts";
import { allMembersOf, type Member, type Role } from "./spec.ts";
import type { Failure, Run } from "./state.ts";

export const containerId = ({ id }: Run) => `nodeimage://${id}`;

export function reportOf(facts: PodFacts, podIPs: readonly string[]): PodReport {
  const { pod, failure } = facts;
  const members = allMembersOf(pod);
  const phase = phaseOf(facts, members);
  const wasCutShort = phase === "Failed" && (failure ?? pod.metadata.deletionTimestamp);
  const statuses = (...roles: Role[]) =>
    members
      .filter(({ role }) => roles.includes(role))
      .flatMap((member) => {
        const { name } = member.container;
        const { run, refusal = failure?.reason === unsupportedReason ? failure : undefined } = facts.container(name);
        if (run) return statusOf(facts, member);
        if (refusal) return refused(member, refusal);
        const isOver = member.role === "ephemeral" ? isFinished(phase) : wasCutShort;
        return isOver ? neverRan(pod, member) : statusOf(facts, member);
      });
  const { reason, message, disruption } = (phase === "Failed" ? failure : undefined) ?? {};
  return {
    phase,
    reason,
    message,
    podIPs: [...podIPs],
    initContainerStatuses: statuses("init", "sidecar"),
    containerStatuses: statuses("main"),
    ephemeralContainerStatuses: statuses("ephemeral"),
    conditions: disruption
      ? [{ type: "DisruptionTarget", status: "True", reason: "TerminationByKubelet", message }]
      : [],
  };
}

function phaseOf(facts: PodFacts, members: Member[]): PodReport["phase"] {
  const of = ({ container }: Member) => facts.container(container.name);
  const main = members.filter(({ role }) => role === "main").map(of);
  if (isEnding(facts) && !members.map(of).some(({ run, preparing }) => preparing || isRunning(run))) {
    return !facts.failure && main.every(({ run }) => run?.exit?.code === 0) ? "Succeeded" : "Failed";
  }
  return main.every(({ run, previous, step }) => previous || run?.exit || step === "Running") ? "Running" : "Pending";
}

function statusOf(facts: PodFacts, member: Member): ContainerStatus {
  const { name, image = "" } = member.container;
  const { run, previous, step, started = false, ready = false } = facts.container(name);
  const status = {
    name,
    image: run?.image ?? image,
    imageID: run?.imageId ?? "",
    containerID: run && containerId(run),
    restartCount: run?.number ?? 0,
    started: false,
    ready: false,
    lastState: terminated(previous),
  };
  if (run && !run.exit && step === "Running") {
    const state = { running: { startedAt: timestamp(run.startedAt) } };
    return { ...status, state, started, ready: ready && (member.role === "main" || member.role === "sidecar") };
  }
  if (run?.exit && (isEnding(facts) || !willRun(facts, member))) {
    return { ...status, state: terminated(run), ready: member.role === "init" && run.exit.code === 0 };
  }
  return { ...status, state: { waiting: waitingOf(facts, member) }, lastState: terminated(run?.exit ? run : previous) };
}

/** kubectl shows a container's waiting reason in place of the pod's, so none may be left. */
function neverRan(pod: BoundPod, { container, role }: Member): ContainerStatus[] {
  const status =
    findStatus(pod.status, container.name) ?? (role === "ephemeral" ? waitingStatus(container, "") : undefined);
  const message = "The pod ended before the container could start";
  const terminated = { exitCode: 137, reason: "ContainerStatusUnknown", message };
  return status?.state?.waiting ? [{ ...status, state: { terminated } }] : [];
}

/** It has ended, since `kubectl debug` would wait for ever for one that is waiting. */
function refused({ container }: Member, { reason, message }: Failure): ContainerStatus {
  return { ...waitingStatus(container, reason), state: { terminated: { exitCode: 128, reason, message } } };
}

export function findStatus(
  status: Pick<PodReport, "initContainerStatuses" | "containerStatuses" | "ephemeralContainerStatuses"> | undefined,
  name: string,
) {
  const { initContainerStatuses = [], containerStatuses = [], ephemeralContainerStatuses = [] } = status ?? {};
  return [...initContainerStatuses, ...containerStatuses, ...ephemeralContainerStatuses].find(
    (each) => each.name === name,
  );
}

function waitingOf(facts: PodFacts, { container, role }: Member) {
  const { run, waiting, preparing } = facts.container(container.name);
  if (waiting) return waiting;
  const delayMs = run?.exit && !preparing ? restartDelayMs(run) : 0;
  if (delayMs > 0) {
    const { name, namespace, uid } = facts.pod.metadata;
    const subject = `container=${container.name} pod=${name}_${namespace}(${uid})`;
    return { reason: "CrashLoopBackOff", message: `back-off ${delayMs / 1000}s restarting failed ${subject}` };
  }
  const initializing = run ? initBlocker(facts) : facts.pod.spec.initContainers?.length;
  return { reason: initializing && role !== "ephemeral" ? "PodInitializing" : "ContainerCreating" };
}

function terminated(run: Run | undefined): ContainerStatus["state"] {
  if (!run?.exit) return {};
  const { code, reason, message, at } = run.exit;
  const times = { startedAt: timestamp(run.startedAt), finishedAt: timestamp(at) };
  return { terminated: { exitCode: code, reason, message, ...times, containerID: containerId(run) } };
}
