import { backoffDelay, type Backoff } from "../../time/backoff.ts";
import { timestamp } from "../../time/clock.ts";
import { PullError } from "../pull-error.ts";

const longestGuessMs = 120_000;
const longestWaitMs = 3_600_000;

/** After a 429, keeps every request from a host until it is ready for more. */
export class RateGate {
  readonly #host: string;
  readonly #backoff: Backoff;
  #opensAt = 0;
  #refusals = 0;

  /** `firstWaitMs` doubles with each refusal in a row that gives no Retry-After. */
  constructor(host: string, firstWaitMs: number) {
    this.#host = host;
    this.#backoff = { initialMs: firstWaitMs, maxMs: longestGuessMs };
  }

  throwIfClosed(now = Date.now()): void {
    if (now < this.#opensAt) throw this.#error();
  }

  served(now = Date.now()): void {
    if (now >= this.#opensAt) this.#refusals = 0;
  }

  /** Takes a 429's Retry-After, and gives the error to throw. */
  refused(retryAfter: string | undefined, now = Date.now(), random = Math.random): PullError {
    // Requests that were in flight together count as one refusal.
    if (now >= this.#opensAt) this.#refusals++;
    const askedMs = /^\d+$/.test(retryAfter ?? "") ? Number(retryAfter) * 1000 : Date.parse(retryAfter ?? "") - now;
    // A whole fleet is told the same time. It may not come back sooner, so it spreads out after it.
    const waitMs =
      askedMs > 0
        ? Math.min(askedMs, longestWaitMs) * (1 + random() / 4)
        : backoffDelay(this.#backoff, this.#refusals, random);
    this.#opensAt = Math.max(this.#opensAt, Math.ceil(now + waitMs));
    return this.#error();
  }

  #error(): PullError {
    const message = `${this.#host} is limiting requests (429): waiting until ${timestamp(this.#opensAt)}`;
    return new PullError("RateLimited", message, { retryAt: this.#opensAt });
  }
}
