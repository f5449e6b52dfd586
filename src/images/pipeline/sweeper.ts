import type { Logger } from "../../telemetry/logger.ts";
import { pause, systemClock } from "../../time/clock.ts";

const everyMs = 3600_000;
const afterFailureMs = 30_000;

/** Clears up after dead pulls: at once, and then now and again until it is closed. */
export class Sweeper {
  readonly #closing = new AbortController();
  readonly #ended: Promise<void>;

  constructor(sweep: (signal: AbortSignal) => Promise<void>, log: Logger) {
    this.#ended = this.#run(sweep, log);
  }

  /** Gives a sweep that is under way a few seconds, so that a short-lived command clears up too. */
  async close(): Promise<void> {
    this.#closing.abort();
    await this.#ended;
  }

  async #run(sweep: (signal: AbortSignal) => Promise<void>, log: Logger): Promise<void> {
    const { signal } = this.#closing;
    const overdue = new AbortController();
    signal.addEventListener("abort", () => setTimeout(() => overdue.abort(), 5000).unref());
    while (!signal.aborted) {
      let waitMs = everyMs;
      try {
        await sweep(overdue.signal);
      } catch (error) {
        if (!signal.aborted) log.warn({ err: error }, "cannot clear up after earlier pulls");
        waitMs = afterFailureMs;
      }
      await pause(systemClock, waitMs, signal);
    }
  }
}
