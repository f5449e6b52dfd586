// Decides what a pod's containers do next.
import { backoffDelay } from "../../time/backoff.ts";
import type { BoundPod } from "../provider.ts";
import { allMembersOf, ephemeralMembersOf, membersOf, type Member } from "./spec.ts";
import type { ContainerRecord, Failure, Run } from "./state.ts";

export interface Waiting {
  readonly reason: string;
  readonly message: string;
}

export interface ContainerFacts extends ContainerRecord {
  /** The image with which it is on its way through the chain, while it is not yet a process. */
  readonly preparing?: string;
  /** Why the last try to prepare it failed. */
  readonly waiting?: Waiting;
  /** It runs, and is past its postStart hook and its startup probe. */
  readonly started?: boolean;
  readonly ready?: boolean;
  /** Why an ephemeral container will never run. */
  readonly refusal?: Failure;
}

export interface PodFacts {
  readonly pod: BoundPod;
  readonly startTime: number;
  readonly failure?: Failure;
  readonly bootId: string;
  /** The pod is being deleted, or has a finished phase in the API. */
  readonly stopping: boolean;
  container(name: string): ContainerFacts;
}

export type Steps =
  | { readonly kind: "fail"; readonly failure: Failure }
  | { readonly kind: "run"; readonly start: string[]; readonly replace: string[]; readonly wakeAt: number }
  | { readonly kind: "end"; readonly stop: string[] }
  | { readonly kind: "done" };

/** A run this long forgives the crashes before it. */
const stableMs = 600_000;
const crashBackoff = { initialMs: 10_000, maxMs: 300_000 };
const noJitter = () => 0;

/** `killAt` is the end of the grace period, once one has begun. */
export function nextSteps(facts: PodFacts, now: number, killAt = Infinity): Steps {
  const members = membersOf(facts.pod);
  if (isEnding(facts)) return endingSteps(facts, allMembersOf(facts.pod), now >= killAt);

  const deadline = facts.startTime + (facts.pod.spec.activeDeadlineSeconds ?? Infinity) * 1000;
  if (now >= deadline) {
    const message = "Pod was active on the node longer than the specified deadline";
    return { kind: "fail", failure: { reason: "DeadlineExceeded", message } };
  }

  const steps = { kind: "run" as const, start: [] as string[], replace: [] as string[], wakeAt: deadline };
  // A run from before a reboot is about to be found ended, which may end the pod.
  const runs = members.map(({ container }) => facts.container(container.name).run);
  if (runs.some((run) => isRunning(run) && run?.bootId !== facts.bootId)) return steps;
  const blocker = initBlocker(facts);
  for (const member of members) {
    const { name, image } = member.container;
    const { run, preparing } = facts.container(name);
    if (isRunning(run) || preparing) {
      if ((preparing ?? run?.image) !== image) steps.replace.push(name);
    } else if (willRun(facts, member)) {
      const due = run && run.image === image ? restartAt(run) : 0;
      if (due <= now) steps.start.push(name);
      else steps.wakeAt = Math.min(steps.wakeAt, due);
    }
    if (name === blocker) break;
  }
  // These wait for no init container, since that may be what is being debugged.
  for (const member of ephemeralMembersOf(facts.pod)) {
    const { run, preparing, refusal } = facts.container(member.container.name);
    if (!run && !preparing && !refusal) steps.start.push(member.container.name);
  }
  return steps;
}

/** Sidecars stop last, one at a time and the latest first, unless the time is up. */
function endingSteps(facts: PodFacts, members: Member[], timeIsUp: boolean): Steps {
  const active = members.filter(({ container }) => {
    const { run, preparing } = facts.container(container.name);
    return preparing || isRunning(run);
  });
  if (active.length === 0) return { kind: "done" };
  const others = active.filter(({ role }) => role !== "sidecar");
  const turn = timeIsUp ? active : others.length > 0 ? others : active.slice(-1);
  return { kind: "end", stop: turn.map(({ container }) => container.name) };
}

export const isRunning = (run: Run | undefined) => run !== undefined && !run.exit;

/** Nothing more will start. */
export function isEnding(facts: PodFacts): boolean {
  if (facts.failure || facts.stopping) return true;
  const members = membersOf(facts.pod);
  const exitOf = ({ container }: Member) => facts.container(container.name).run?.exit;
  const isOver = (member: Member) => exitOf(member) !== undefined && !willRun(facts, member);
  return (
    members.some((member) => member.role === "init" && isOver(member) && exitOf(member)?.code !== 0) ||
    members.every((member) => member.role !== "main" || isOver(member))
  );
}

/** Whether a container that is not running has another run before it, by its restart policy. */
export function willRun(facts: PodFacts, { container, role }: Member): boolean {
  const { run } = facts.container(container.name);
  if (role === "ephemeral") return !run?.exit;
  if (!run?.exit || run.replaced || role === "sidecar") return true;
  const policy = facts.pod.spec.restartPolicy ?? "Always";
  if (run.exit.code !== 0) return policy !== "Never";
  // What an init container prepared may have gone with the machine's memory, so it runs again after a reboot.
  return role === "init" ? run.bootId !== facts.bootId : policy === "Always";
}

/** The init container or sidecar that the rest wait for. */
export function initBlocker(facts: PodFacts): string | undefined {
  const members = membersOf(facts.pod);
  const hasRun = ({ container }: Member) => facts.container(container.name).run?.bootId === facts.bootId;
  // Once a container has had its turn, those before it hold nothing up, even if they restart.
  return members.slice(Math.max(0, members.findLastIndex(hasRun))).find((member) => {
    const { run, started } = facts.container(member.container.name);
    if (member.role === "main") return false;
    return member.role === "sidecar" ? !started : run?.exit?.code !== 0 || willRun(facts, member);
  })?.container.name;
}

/** The `crashes` of the run that follows this one. */
export function crashesAfter(run: Run | undefined): number {
  return run?.exit && run.exit.at - run.startedAt < stableMs ? run.crashes + 1 : 0;
}

/** As with the kubelet: at once the first time, then after 10 s, doubling up to 5 minutes. */
export function restartDelayMs(run: Run): number {
  const crashes = crashesAfter(run);
  return crashes <= 1 ? 0 : backoffDelay(crashBackoff, crashes - 1, noJitter);
}

const restartAt = (run: Run) => (run.exit?.at ?? 0) + restartDelayMs(run);
