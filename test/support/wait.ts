import { setTimeout as sleep } from "node:timers/promises";

/**
 * The one way to wait in a test. Calls `probe` until it neither throws nor gives false, 0, null or undefined,
 * and returns what it gave. `what` completes "timed out waiting for".
 */
export async function until(what, probe, { timeoutMs = 120_000, intervalMs = 50 } = {}) {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    let cause;
    try {
      const value = await probe();
      if (value !== false && value !== 0 && value !== null && value !== undefined) return value;
    } catch (error) {
      cause = error;
    }
    if (performance.now() > deadline) {
      throw new Error(`timed out waiting for ${what}${cause ? `: ${cause.message}` : ""}`, { cause });
    }
    await sleep(intervalMs);
  }
}

/** Waits for a program from `start` to pass `probe`. If it ends instead, this fails at once, with what it said. */
export async function untilUp(name, program, probe, options = {}) {
  const ended = () => program.child.exitCode !== null || program.child.signalCode !== null;
  await until(`${name} to be up`, () => ended() || probe(), options);
  if (ended()) throw new Error(`${name} ended with ${await program.exited}: ${program.stderr.slice(-4000)}`);
}
