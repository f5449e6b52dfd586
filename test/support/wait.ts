import { setTimeout as sleep } from "node:timers/promises";

/**
 * The one way to wait in a test. Calls `probe` until it neither throws nor gives false, null or undefined,
 * and returns what it gave. `what` completes "timed out waiting for".
 */
export async function until(what, probe, { timeoutMs = 120_000, intervalMs = 50 } = {}) {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    let cause;
    try {
      const value = await probe();
      if (value !== false && value !== null && value !== undefined) return value;
    } catch (error) {
      cause = error;
    }
    if (performance.now() > deadline) {
      throw new Error(`timed out waiting for ${what}${cause ? `: ${cause.message}` : ""}`, { cause });
    }
    await sleep(intervalMs);
  }
}
