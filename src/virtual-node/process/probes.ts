import { messageOf } from "../../telemetry/logger.ts";
import { pause } from "../../time/clock.ts";
import { perform, type ActionTarget } from "./actions.ts";
import type { Probe } from "./spec.ts";

export interface ProbeRun {
  readonly target: ActionTarget;
  readonly startedAt: number;
  onFailure(this: void, message: string): void;
}

/** Probes until `signal` aborts, and yields whether it passes each time that a threshold is met. */
export async function* verdicts(
  probe: Probe,
  { target, startedAt, onFailure }: ProbeRun,
  signal: AbortSignal,
): AsyncGenerator<boolean, void> {
  const {
    initialDelaySeconds = 0,
    periodSeconds = 10,
    timeoutSeconds = 1,
    successThreshold = 1,
    failureThreshold = 3,
  } = probe;
  const { clock } = target;
  const delayMs = initialDelaySeconds * 1000;
  await pause(clock, Math.min(delayMs, startedAt + delayMs - clock.now()), signal);
  let streak = { passed: false, length: 0 };
  while (!signal.aborted) {
    const began = clock.monotonic();
    const problem = await tryOnce(probe, target, timeoutSeconds, signal);
    if (signal.aborted) return;
    const passed = problem === undefined;
    if (!passed) onFailure(problem);
    streak = { passed, length: streak.passed === passed ? streak.length + 1 : 1 };
    if (streak.length >= (passed ? successThreshold : failureThreshold)) yield passed;
    await pause(clock, began + periodSeconds * 1000 - clock.monotonic(), signal);
  }
}

/** Gives the problem, if there is one. */
async function tryOnce(
  probe: Probe,
  target: ActionTarget,
  seconds: number,
  signal: AbortSignal,
): Promise<string | undefined> {
  const attempt = new AbortController();
  const abort = () => attempt.abort();
  const cancel = target.clock.after(seconds * 1000, abort);
  signal.addEventListener("abort", abort);
  try {
    await perform(probe, target, attempt.signal);
    return undefined;
  } catch (error) {
    return attempt.signal.aborted ? `no answer within ${seconds} s` : messageOf(error);
  } finally {
    cancel();
    signal.removeEventListener("abort", abort);
  }
}
