// Decides, for a whole job, which nodes start and where each stands.
import { confirmedAnnotation, isFinished, type NodeTask } from "../../api/v1alpha1/index.ts";
import { stateOf } from "../../entries/task-progress.ts";
import { unavailableReasons, type Unavailability } from "../rollout/availability.ts";
import { planPulls, type Peer } from "../rollout/peer-tree.ts";
import type { NodeState } from "../rollout/planner.ts";
import { settingsOf, type Job, type NodeLine } from "./job.ts";
import { awaitsConfirmation } from "./upgrade.ts";

export interface Candidate {
  readonly name: string;
  readonly unavailable?: Unavailability;
  /** Another job that has the node to itself. */
  readonly heldBy?: string;
  /** Its task was sent, with no clear answer. */
  readonly starting?: boolean;
}

export interface Fleet {
  readonly chosen: readonly Candidate[];
  readonly unknownNames: readonly string[];
  /** A node with a task stays in the job, even if it is no longer chosen. */
  readonly tasks: readonly NodeTask[];
  /** The names of the tasks whose cordon is still on their node. */
  readonly cordoning: ReadonlySet<string>;
  /** For a job that pulls. */
  readonly peerOf?: ((node: string, task: NodeTask | undefined) => Peer | undefined) | undefined;
  readonly tolerance: number;
}

export type Standing = "succeeded" | "failed" | "active" | "waiting" | "unavailable" | "skipped";

export interface Member {
  readonly standing: Standing;
  readonly line: NodeLine;
}

export interface JobPlan {
  readonly start: readonly string[];
  /** For those of them that fetch from other nodes. */
  readonly sources: ReadonlyMap<string, readonly string[]>;
  /** Tasks to take back, because the job has stopped before their work began. */
  readonly withdraw: readonly NodeTask[];
  readonly members: readonly Member[];
  readonly unknownNames: readonly string[];
  readonly tolerance: number;
  readonly result: "Successful" | "Failed" | undefined;
}

export function planJob(job: Job, { chosen, tasks, cordoning, tolerance, peerOf, ...fleet }: Fleet): JobPlan {
  const asked = new Set(tasks.map((task) => task.spec.nodeName));
  const queued = chosen.filter(({ name }) => !asked.has(name));
  const unknownNames = fleet.unknownNames.filter((name) => !asked.has(name));
  const begun = tasks.map((task) => ({
    task,
    name: task.spec.nodeName,
    state: taskState(task, cordoning),
    peer: queued.length > 0 ? peerOf?.(task.spec.nodeName, task) : undefined,
    // A rollback can take minutes, in which no further node should get the release.
    failing: stateOf(task) === "RollingBack" || stateOf(task) === "Failed",
  }));
  // An unknown name keeps no other node from its turn. It counts against the tolerance only at the end.
  const nodes = [
    ...begun,
    ...queued.map((node) => ({ name: node.name, state: queuedState(node), peer: peerOf?.(node.name, undefined) })),
    ...unknownNames.map((name) => ({ name, state: "unavailable" as const })),
  ];
  const { concurrency, bounds } = settingsOf(job);
  const { start, sources, counts, halted } = planPulls(nodes, { concurrency, bounds, failureTolerance: tolerance }, 0);

  const finished = counts.running === 0 && (halted || (tasks.length > 0 && queued.length === 0));
  const tooMany = (counts.failed + unknownNames.length) / nodes.length > tolerance;
  return {
    start,
    sources,
    withdraw: halted ? tasks.filter(isPreparing) : [],
    members: [
      ...begun.map(
        ({ task, state }) => ({ standing: state === "running" ? "active" : state, line: lineOf(job, task) }) as const,
      ),
      ...queued.map((node) => queuedMember(node, halted)),
      ...unknownNames.map(unknownMember),
    ],
    unknownNames,
    tolerance,
    result: !finished ? undefined : tooMany ? "Failed" : "Successful",
  };
}

function isPreparing(task: NodeTask): boolean {
  return !isFinished(stateOf(task)) && (task.spec.state === "Checking" || task.spec.state === "Draining");
}

/** An unfinished task always holds a slot: an upgrade that takes its node down must not let the next one start. */
function taskState(task: NodeTask, cordoning: ReadonlySet<string>): "succeeded" | "failed" | "running" {
  if (!isFinished(stateOf(task)) || cordoning.has(task.metadata.name)) return "running";
  return stateOf(task) === "Failed" ? "failed" : "succeeded";
}

function queuedState({ starting, unavailable, heldBy }: Candidate): NodeState {
  if (starting) return "starting";
  return unavailable || heldBy ? "unavailable" : "pending";
}

function queuedMember({ name, unavailable, heldBy, starting }: Candidate, halted: boolean): Member {
  const line = { nodeName: name, state: "Init" } as const;
  if (halted) return { standing: "skipped", line: { ...line, reason: "skipped: too many nodes failed" } };
  if (starting)
    return { standing: "waiting", line: { ...line, reason: "creating its NodeTask failed: see the controller's log" } };
  if (heldBy) return { standing: "waiting", line: { ...line, reason: `waiting for the job ${heldBy}` } };
  if (unavailable) return { standing: "unavailable", line: { ...line, reason: unavailableReasons[unavailable] } };
  return { standing: "waiting", line };
}

function unknownMember(nodeName: string): Member {
  const reason = "no Node has this name";
  return { standing: "failed", line: { nodeName, state: "Failed", event: "Init", action: "Failure", reason } };
}

function lineOf(job: Job, task: NodeTask): NodeLine {
  const { conditions: _conditions, observedGeneration: _generation, ...status } = task.status ?? {};
  const line = { nodeName: task.spec.nodeName, ...status, state: stateOf(task) };
  if (job.kind === "NodeUpgradeJob" && awaitsConfirmation(job, task)) {
    const command = `kubectl annotate nodetask ${task.metadata.name} ${confirmedAnnotation}=true`;
    return { ...line, reason: `waiting for confirmation: ${command}` };
  }
  const draining = task.spec.state === "Draining" && !isFinished(line.state);
  return draining ? { ...line, reason: "draining the node" } : line;
}
