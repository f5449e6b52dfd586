import { backoffDelay, type Backoff } from "../time/backoff.ts";
import { aborted, type Clock } from "../time/clock.ts";

/** Says when to look at a key again even if nothing changes. Undefined: only on a change. */
export type Requeue = { afterMs: number } | undefined;

export interface QueueOptions {
  concurrency: number;
  backoff: Backoff;
  clock: Clock;
  /** Called when `depth` may have changed. */
  onDepth?: (depth: number) => void;
}

/**
 * Runs work by key, first come first served. Equal keys merge while they wait, one key never runs twice at once, and
 * a key that is added while it runs goes again afterwards. A run that rejects is repeated with a growing delay.
 */
export class WorkQueue {
  readonly #options: QueueOptions;
  readonly #waiting = new Set<string>();
  readonly #running = new Map<string, Promise<void>>();
  readonly #addedWhileRunning = new Set<string>();
  readonly #timers = new Map<string, { at: number; cancel: () => void }>();
  readonly #failures = new Map<string, number>();
  #work: ((key: string) => Promise<Requeue>) | undefined;
  #signal: AbortSignal | undefined;

  constructor(options: QueueOptions) {
    this.#options = options;
  }

  /** The keys that are due and not started. */
  get depth(): number {
    return this.#waiting.size + this.#addedWhileRunning.size;
  }

  add(key: string): void {
    if (this.#signal?.aborted) return;
    if (this.#running.has(key)) this.#addedWhileRunning.add(key);
    else {
      // Not at once: the caller may be a cache with more changes to announce.
      if (this.#waiting.size === 0) queueMicrotask(() => this.#startWaiting());
      this.#waiting.add(key);
    }
    this.#options.onDepth?.(this.depth);
  }

  /** Of two times for a key, the earlier stands. A run that starts before then replaces it with its own Requeue. */
  addAfter(key: string, delayMs: number): void {
    const { clock } = this.#options;
    const at = clock.monotonic() + delayMs;
    if (this.#signal?.aborted || at >= (this.#timers.get(key)?.at ?? Infinity)) return;
    this.#cancelTimer(key);
    const cancel = clock.after(delayMs, () => {
      this.#timers.delete(key);
      this.add(key);
    });
    this.#timers.set(key, { at, cancel });
  }

  /** Works until `signal` aborts, then waits for the runs in flight. A queue runs once. */
  async run(work: (key: string) => Promise<Requeue>, signal: AbortSignal): Promise<void> {
    this.#work = work;
    this.#signal = signal;
    this.#startWaiting();
    await aborted(signal);
    for (const key of this.#timers.keys()) this.#cancelTimer(key);
    this.#waiting.clear();
    await Promise.all(this.#running.values());
  }

  #startWaiting(): void {
    const work = this.#work;
    if (!work || this.#signal?.aborted) return;
    for (const key of this.#waiting) {
      if (this.#running.size >= this.#options.concurrency) return;
      this.#waiting.delete(key);
      this.#options.onDepth?.(this.depth);
      this.#cancelTimer(key);
      // The work starts a tick later, when the key already counts as running.
      this.#running.set(
        key,
        Promise.resolve().then(() => this.#runOne(key, work)),
      );
    }
  }

  async #runOne(key: string, work: (key: string) => Promise<Requeue>): Promise<void> {
    try {
      const requeue = await work(key);
      this.#failures.delete(key);
      if (requeue) this.addAfter(key, requeue.afterMs);
    } catch {
      const failures = (this.#failures.get(key) ?? 0) + 1;
      this.#failures.set(key, failures);
      this.addAfter(key, backoffDelay(this.#options.backoff, failures));
    }
    this.#running.delete(key);
    if (this.#addedWhileRunning.delete(key)) this.add(key);
    this.#startWaiting();
  }

  #cancelTimer(key: string): void {
    this.#timers.get(key)?.cancel();
    this.#timers.delete(key);
  }
}
