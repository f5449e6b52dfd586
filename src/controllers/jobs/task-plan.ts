// Decides the controller's next move for one task.
import { daemonLeaseDurationSeconds, isFinished, type NodeTask, type TaskStage } from "../../api/v1alpha1/index.ts";
import { stateOf, type StepResult } from "../../entries/task-progress.ts";
import { settingsOf, type Job } from "./job.ts";
import { awaitsConfirmation } from "./upgrade.ts";

export interface Circumstances {
  readonly available: boolean;
  readonly now: number;
  /** How long reports have been able to reach us. Undefined while they cannot. */
  readonly listenedMs: number | undefined;
}

/** `timeout` is set, to the reason, once `leftMs` has run out. */
export interface TimeLeft {
  readonly leftMs: number;
  readonly timeout: string | undefined;
}

export type Move =
  | { readonly do: "withdraw" }
  | { readonly do: "open"; readonly stage: TaskStage }
  | { readonly do: "record"; readonly result: StepResult }
  | ({ readonly do: "pull" | "drain" } & TimeLeft)
  | { readonly do: "wait"; readonly leftMs: number };

/** Long enough for a daemon that has just died to be known as dead, so that its node waits and does not fail. */
const pickUpMs = 2 * daemonLeaseDurationSeconds * 1000;
/** After an outage of the API server or of the controller, nodes get this long to report. */
const catchUpMs = 60_000;
const outageRecheckMs = 2000;

/** `job` is undefined if it has been deleted. */
export function planTask(task: NodeTask, job: Job | undefined, circumstances: Circumstances): Move {
  const [state, stage] = [stateOf(task), task.spec.state];
  if (!job) return { do: "withdraw" };
  if (isFinished(state)) return { do: "wait", leftMs: Infinity };
  if (isFinished(job.status?.state)) return { do: "withdraw" };
  // The node goes back into the queue. But an upgrade may be why it is down, so that runs into its timeout.
  if (!circumstances.available && state !== "Upgrading" && state !== "RollingBack") return { do: "withdraw" };

  if (state === "Pulling" && stage === "Checking") return { do: "open", stage: "Pulling" };
  if (state === "RollingBack" && stage !== "RollingBack") return { do: "open", stage: "RollingBack" };
  if (state === "BackingUp" && stage === "Checking" && job.kind === "NodeUpgradeJob") {
    if (awaitsConfirmation(job, task)) return { do: "wait", leftMs: Infinity };
    return { do: "open", stage: job.spec.drain ? "Draining" : "Upgrading" };
  }

  const time = timeLeft(task, settingsOf(job).timeoutSeconds, circumstances);
  if (stage === "Pulling") return { do: "pull", ...time };
  if (stage === "Draining") return { do: "drain", ...time };
  if (!time.timeout) return { do: "wait", leftMs: time.leftMs };
  return { do: "record", result: { event: "TimeOut", action: "Failure", reason: time.timeout } };
}

function timeLeft(task: NodeTask, timeoutSeconds: number, { now, listenedMs }: Circumstances): TimeLeft {
  const timeoutMs = timeoutSeconds * 1000;
  const leftMs = Math.max(
    deadlineOf(task, timeoutMs) - now,
    listenedMs === undefined ? outageRecheckMs : Math.min(timeoutMs, catchUpMs) - listenedMs,
  );
  return { leftMs, timeout: leftMs > 0 ? undefined : timeoutReason(task, timeoutSeconds) };
}

function deadlineOf(task: NodeTask, timeoutMs: number): number {
  // Times are stored in whole seconds, rounded down.
  const opened = Date.parse(task.spec.startTime) + 1000;
  if (stateOf(task) === "Init") return opened + Math.max(timeoutMs, pickUpMs);
  if (stateOf(task) !== "Checking") return opened + timeoutMs;
  // This time is from the node's clock, so it is believed only within bounds.
  const pickedUp = Date.parse(task.status?.time ?? task.spec.startTime) + 1000;
  return Math.min(Math.max(pickedUp, opened), opened + Math.max(timeoutMs, pickUpMs)) + timeoutMs;
}

function timeoutReason(task: NodeTask, seconds: number): string {
  if (stateOf(task) === "Init") return "the node's daemon did not take up the task";
  if (stateOf(task) === "RollingBack")
    return `no rollback was reported within ${seconds} s: check the agent on the host`;
  return `${task.spec.state} took more than ${seconds} s`;
}
