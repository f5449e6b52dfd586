import { watch, type FSWatcher } from "node:fs";
import { systemClock, type Clock } from "../../time/clock.ts";

/** Wakes one waiting loop early. A call while the loop is busy counts for its next wait. */
export class Wakeup {
  readonly #clock: Clock;
  #pending = false;
  #wake: (() => void) | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  notify(): void {
    this.#pending = true;
    this.#wake?.();
  }

  /** Rejects only with the signal's reason. */
  async next(atMostMs: number, signal: AbortSignal): Promise<void> {
    if (!this.#pending && !signal.aborted) {
      const { promise, resolve } = Promise.withResolvers<void>();
      const wake = () => resolve();
      const cancel = this.#clock.after(atMostMs, wake);
      this.#wake = wake;
      signal.addEventListener("abort", wake);
      await promise;
      signal.removeEventListener("abort", wake);
      cancel();
    }
    this.#pending = false;
    signal.throwIfAborted();
  }
}

/** Wakes when a folder changes. Where the kernel has no watch to spare, the loop's own pace is left. */
export class FolderWatch extends Wakeup implements Disposable {
  readonly #watcher: FSWatcher | undefined;

  constructor(folder: string) {
    super(systemClock);
    try {
      this.#watcher = watch(folder, () => this.notify()).on("error", () => undefined);
    } catch {
      this.#watcher = undefined;
    }
  }

  [Symbol.dispose](): void {
    this.#watcher?.close();
  }
}
