// When to replace a credential that ends, and what to do while that fails.
import type { Logger } from "../telemetry/logger.ts";
import { backoffDelay } from "../time/backoff.ts";
import { pause, timestamp, type Clock } from "../time/clock.ts";

/** In milliseconds since 1970. */
export interface Validity {
  from: number;
  until: number;
}

export interface Renewable {
  /** For the log. */
  name: string;
  /** Of the one that is stored now. Undefined if it has no end. */
  validity(): Promise<Validity | undefined>;
  renew(signal: AbortSignal): Promise<void>;
  /** What a person must do once it has ended. */
  remedy: string;
}

export interface RenewalOptions {
  log: Logger;
  clock: Clock;
}

/** Timers stand still while a machine is suspended, and clocks are set, so the date is looked at this often. */
const checkMs = 30_000;
const backoff = { initialMs: 2000, maxMs: 900_000 };

/** Between 70% and 80% of its life, by `spread` from 0 to 1, so that nodes that joined together do not ask together. */
export function renewalTime({ from, until }: Validity, spread: number): number {
  return from + (until - from) * (0.7 + spread / 10);
}

/** Runs until `signal` aborts, and never rejects. */
export async function keepRenewed(credential: Renewable, { log, clock }: RenewalOptions, signal: AbortSignal) {
  const spread = Math.random();
  let failures = 0;
  while (!signal.aborted) {
    let [waitMs, until] = [checkMs, Infinity];
    const facts = () => ({ credential: credential.name, validUntil: until < Infinity ? timestamp(until) : undefined });
    try {
      const validity = await credential.validity();
      if (validity && clock.now() >= renewalTime(validity, spread)) {
        until = validity.until;
        await credential.renew(signal);
        until = (await credential.validity())?.until ?? Infinity;
        log.info(facts(), "renewed a credential");
      }
      failures = 0;
    } catch (err) {
      if (signal.aborted) return;
      const leftMs = until - clock.now();
      if (leftMs > 0) log.warn({ err, ...facts() }, "cannot renew a credential");
      else log.error({ err, ...facts(), remedy: credential.remedy }, "a credential has expired");
      // The closer its end, the more often, so that a link that returns just in time is used.
      const longestMs = leftMs > 0 ? Math.max(leftMs / 4, backoff.initialMs) : Infinity;
      waitMs = Math.min(backoffDelay(backoff, ++failures), longestMs);
    }
    await pause(clock, waitMs, signal);
  }
}
