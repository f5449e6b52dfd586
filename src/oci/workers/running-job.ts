import { setImmediate as nextTurn } from "node:timers/promises";
import type { JobProgress, ToWorker } from "./protocol.ts";
import type { Idle } from "./ring.ts";

const turnMs = 10;
const reportEveryMs = 100;

/** A job as its worker sees it. A worker's jobs take turns, so one that waits holds up no other. */
export class RunningJob {
  readonly #report: (progress: JobProgress) => void;
  readonly #startedAt = performance.now();
  #idleMs = 0;
  #bytes = 0;
  #available = 0;
  #cancelled = false;
  #wake: (() => void) | undefined;
  #turnEnds = this.#startedAt + turnMs;
  #reportAt = 0;

  constructor(report: (progress: JobProgress) => void) {
    this.#report = report;
  }

  get progress(): JobProgress {
    return { bytes: this.#bytes, busyMs: performance.now() - this.#startedAt - this.#idleMs };
  }

  receive(message: ToWorker): void {
    if (message.type === "available") this.#available = message.bytes;
    if (message.type === "cancel") this.#cancelled = true;
    this.#wake?.();
  }

  readonly idle: Idle = async (waiting) => {
    const since = performance.now();
    const result = await waiting;
    const now = performance.now();
    this.#idleMs += now - since;
    this.#turnEnds = now + turnMs;
    return result;
  };

  /** Counts bytes as handled, and lets other jobs through when this one has had its turn. Throws once it is cancelled. */
  readonly pause = async (bytes = 0): Promise<void> => {
    this.#bytes += bytes;
    const now = performance.now();
    if (this.#bytes > 0 && now > this.#reportAt) {
      this.#reportAt = now + reportEveryMs;
      this.#report(this.progress);
    }
    if (now > this.#turnEnds) await this.idle(nextTurn());
    if (this.#cancelled) throw new Error("cancelled");
  };

  /** Waits until the blob's download has come this far. */
  async untilAvailable(bytes: number): Promise<void> {
    while (this.#available < bytes && !this.#cancelled) {
      await this.idle(new Promise<void>((resolve) => (this.#wake = resolve)));
    }
    await this.pause();
  }
}
