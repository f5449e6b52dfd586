import { messageOf, type Logger } from "../telemetry/logger.ts";

/** For work that is repeated every few seconds: a failure that lasts is logged once. */
export class ProblemLog {
  readonly #log: Logger;
  /** The last error of each kind of work. */
  readonly #last = new Map<string, string>();

  constructor(log: Logger) {
    this.#log = log;
  }

  /** Gives undefined if `work` fails. `message` is constant, and names the kind of work. */
  async attempt<Result>(message: string, work: Promise<Result>, signal?: AbortSignal): Promise<Result | undefined> {
    try {
      const result = await work;
      this.#last.delete(message);
      return result;
    } catch (err) {
      if (!signal?.aborted && this.#last.get(message) !== messageOf(err)) this.#log.warn({ err }, message);
      this.#last.set(message, messageOf(err));
      return undefined;
    }
  }
}
