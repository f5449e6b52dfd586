// How a NodeTask's status moves, for both the controller and the daemon.
import {
  maxReasonLength,
  nextTaskState,
  type NodeTask,
  type NodeTaskStatus,
  type TaskAction,
  type TaskEvent,
  type TaskState,
} from "../api/v1alpha1/index.ts";
import { setOutcome, type Outcome } from "../reconcile/conditions.ts";
import { shorten } from "../telemetry/format.ts";
import { timestamp } from "../time/clock.ts";

/** The end of a step. Its other fields join the status. */
export interface StepResult extends Pick<NodeTaskStatus, "reason" | "imageStatus" | "fromVersion"> {
  readonly event: TaskEvent;
  readonly action: TaskAction;
}

export function stateOf(task: NodeTask): TaskState {
  return task.status?.state ?? "Init";
}

export function shortReason(reason: string): string {
  return shorten(reason, maxReasonLength);
}

export function outcomeOf(state: TaskState, message: string): Outcome {
  const kstatus = state === "Successful" ? "Ready" : state === "Failed" ? "Stalled" : "Reconciling";
  return { state: kstatus, reason: state, message };
}

/** Write it over the version of `task`, so that of a timeout and a node's report exactly one counts. */
export function statusAfter(task: NodeTask, { reason, ...result }: StepResult, now: number): NodeTaskStatus {
  const { spec, metadata, status: { reason: earlier, ...status } = {} } = task;
  const state = nextTaskState(spec.type, stateOf(task), result.event, result.action);
  // How a rollback ended must not push out why it was needed.
  const cause = stateOf(task) === "RollingBack" && earlier ? `${shorten(earlier, maxReasonLength / 2)}; ` : "";
  const text = shortReason(cause + (reason ?? ""));
  return {
    ...status,
    ...result,
    ...(spec.type === "upgrade" && { toVersion: spec.item.version, historyID: metadata.uid }),
    ...(text && { reason: text }),
    state,
    time: timestamp(now),
    observedGeneration: metadata.generation,
    conditions: setOutcome(status.conditions, outcomeOf(state, text), metadata.generation, now),
  };
}
