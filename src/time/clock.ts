import { addAbortListener } from "node:events";

/** Time as a dependency, so that tests can move it. */
export interface Clock {
  /** Milliseconds since 1970, for timestamps. It can jump. */
  now(): number;
  /** Milliseconds since an arbitrary start, for durations. It never jumps. */
  monotonic(): number;
  /** Calls `callback` once after `ms`, however long that is. Returns a function that cancels the call. */
  after(ms: number, callback: () => void): () => void;
}

/** `setTimeout` fires at once when it is given more than this, about 25 days. */
const longestTimeout = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => Date.now(),
  monotonic: () => performance.now(),
  after(ms, callback) {
    let timer: NodeJS.Timeout;
    const arm = (left: number) => {
      timer =
        left > longestTimeout
          ? setTimeout(arm, longestTimeout, left - longestTimeout)
          : setTimeout(callback, Math.max(0, Math.ceil(left)));
    };
    arm(ms);
    return () => clearTimeout(timer);
  },
};

/** Waits for `ms` or until `signal` aborts, and never rejects: a loop checks its signal afterwards. */
export function pause(clock: Clock, ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const finish = () => {
      cancel();
      signal?.removeEventListener("abort", finish);
      resolve();
    };
    const cancel = clock.after(ms, finish);
    signal?.addEventListener("abort", finish);
  });
}

/** The same wait, for work that must not go on after an abort: it rejects with the signal's reason. */
export async function pauseOrThrow(clock: Clock, ms: number, signal: AbortSignal): Promise<void> {
  await pause(clock, ms, signal);
  signal.throwIfAborted();
}

/** Resolves when `signal` aborts. */
export function aborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal.aborted) resolve();
    else signal.addEventListener("abort", () => resolve(), { once: true });
  });
}

/** Waits for work that others share, and so cannot be cancelled. It rejects with the signal's reason. */
export async function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  const { promise, reject } = Promise.withResolvers<never>();
  using _listener = signal && addAbortListener(signal, () => reject(signal.reason));
  return await Promise.race([work, promise]);
}

/** RFC 3339 in whole seconds, as Kubernetes stores a time. */
export function timestamp(ms: number): string {
  return new Date(ms).toISOString().replace(/\.\d+Z$/, "Z");
}

/** RFC 3339 with exactly six decimals, which a Lease's times must have. */
export function microTimestamp(ms: number): string {
  return new Date(ms).toISOString().replace("Z", "000Z");
}
