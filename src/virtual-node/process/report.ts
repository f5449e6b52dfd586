// A pod's phase and its containers' statuses, with the kubelet's reasons.
import { timestamp } from "../../time/clock.ts";
import { waitingStatus } from "../pod-status.ts";
import type { BoundPod, ContainerStatus, PodReport } from "../provider.ts";
import { initBlocker, isEnding, isRunning, restartDelayMs, willRun, type PodFacts } from "./next-steps.ts";
import { membersOf, type Member } from "./spec.ts";
import type { Run } from "./state.ts";

export const containerId = ({ id }: Run) => `nodeimage://${id}`;

export function reportOf(facts: PodFacts, address: string): PodReport {
  const { pod, failure } = facts;
  const members = membersOf(pod);
  const phase = phaseOf(facts, members);
  const wasCutShort = phase === "Failed" && (failure ?? pod.metadata.deletionTimestamp);
  const statuses = (main: boolean) =>
    members
      .filter(({ role }) => (role === "main") === main)
      .flatMap((member) => {
        const { name } = member.container;
        return wasCutShort && !facts.container(name).run ? neverRan(pod, name) : statusOf(facts, member);
      });
  return {
    phase,
    ...(phase === "Failed" && failure),
    podIPs: [address],
    initContainerStatuses: statuses(false),
    containerStatuses: statuses(true),
    ephemeralContainerStatuses: pod.spec.ephemeralContainers?.map((container) =>
      waitingStatus(container, "Unsupported", "a process node does not support spec.ephemeralContainers"),
    ),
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
    return { ...status, state, started, ready: ready && member.role !== "init" };
  }
  if (run?.exit && (isEnding(facts) || !willRun(facts, member))) {
    return { ...status, state: terminated(run), ready: member.role === "init" && run.exit.code === 0 };
  }
  return { ...status, state: { waiting: waitingOf(facts, member) }, lastState: terminated(run?.exit ? run : previous) };
}

/** kubectl shows a container's waiting reason in place of the pod's, so none may be left. */
function neverRan(pod: BoundPod, name: string): ContainerStatus[] {
  const status = findStatus(pod.status, name);
  const message = "The pod ended before the container could start";
  const terminated = { exitCode: 137, reason: "ContainerStatusUnknown", message };
  return status?.state?.waiting ? [{ ...status, state: { terminated } }] : [];
}

export function findStatus(
  status: Pick<PodReport, "initContainerStatuses" | "containerStatuses"> | undefined,
  name: string,
) {
  return [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])].find(
    (each) => each.name === name,
  );
}

function waitingOf(facts: PodFacts, { container }: Member) {
  const { run, waiting, preparing } = facts.container(container.name);
  if (waiting) return waiting;
  const delayMs = run?.exit && !preparing ? restartDelayMs(run) : 0;
  if (delayMs > 0) {
    const { name, namespace, uid } = facts.pod.metadata;
    const subject = `container=${container.name} pod=${name}_${namespace}(${uid})`;
    return { reason: "CrashLoopBackOff", message: `back-off ${delayMs / 1000}s restarting failed ${subject}` };
  }
  const initializing = run ? initBlocker(facts) : facts.pod.spec.initContainers?.length;
  return { reason: initializing ? "PodInitializing" : "ContainerCreating" };
}

function terminated(run: Run | undefined): ContainerStatus["state"] {
  if (!run?.exit) return {};
  const { code, reason, message, at } = run.exit;
  const times = { startedAt: timestamp(run.startedAt), finishedAt: timestamp(at) };
  return { terminated: { exitCode: code, reason, message, ...times, containerID: containerId(run) } };
}
