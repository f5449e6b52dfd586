import { pause, systemClock, type Clock } from "./clock.ts";

export interface Backoff {
  initialMs: number;
  maxMs: number;
}

/**
 * The wait after the `failures`-th failure in a row: it doubles up to the cap. Up to a quarter is taken off at
 * random, so that a thousand nodes that failed together do not return together.
 */
export function backoffDelay({ initialMs, maxMs }: Backoff, failures: number, random = Math.random): number {
  return Math.min(maxMs, initialMs * 2 ** (failures - 1)) * (1 - random() / 4);
}

export interface RetryOptions {
  backoff: Backoff;
  /** Tries in all. Without it, there is no limit. */
  attempts?: number;
  retryIf?: (error: unknown) => boolean;
  /** The least wait that an error asks for, as with Retry-After. */
  leastDelayMs?: (error: unknown) => number | undefined;
  onRetry?: (error: unknown, delayMs: number) => void;
  clock?: Clock;
  signal?: AbortSignal;
}

/** Runs `action` until it succeeds. Rejects with its last error or, after an abort, with the signal's reason. */
export async function retry<T>(action: (attempt: number) => Promise<T>, options: RetryOptions): Promise<T> {
  const { backoff, attempts = Infinity, retryIf, leastDelayMs, onRetry, clock = systemClock, signal } = options;
  for (let attempt = 1; ; attempt++) {
    signal?.throwIfAborted();
    try {
      return await action(attempt);
    } catch (error) {
      signal?.throwIfAborted();
      if (attempt >= attempts || retryIf?.(error) === false) throw error;
      const delayMs = Math.max(backoffDelay(backoff, attempt), leastDelayMs?.(error) ?? 0);
      onRetry?.(error, delayMs);
      await pause(clock, delayMs, signal);
    }
  }
}
