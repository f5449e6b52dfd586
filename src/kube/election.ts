import type { Logger } from "../telemetry/logger.ts";
import { microTimestamp, pause, systemClock, type Clock } from "../time/clock.ts";
import { isConflict } from "./api-error.ts";
import { leases, type Lease } from "./builtin.ts";
import type { KubeClient } from "./client.ts";

export interface ElectionOptions {
  client: KubeClient;
  lease: { namespace: string; name: string };
  /** Unique to this process. */
  identity: string;
  log: Logger;
  clock?: Clock;
}

/** Others take over when the Lease has not changed for this long. */
const leaseSeconds = 15;
/** The leader stops when it could not renew for this long, which must be less. */
const renewDeadlineMs = 10_000;
const intervalMs = 2000;

/** Leader election on a Lease. Expiry is judged by our own clock, from when we saw the Lease change. */
export class Election {
  readonly #options: Required<ElectionOptions>;
  #seen: { lease: Lease; at: number } | undefined;

  constructor(options: ElectionOptions) {
    this.#options = { ...options, clock: options.clock ?? systemClock };
  }

  /** Who held the Lease when we last looked. */
  get leader(): string | undefined {
    return this.#seen?.lease.spec?.holderIdentity || undefined;
  }

  /**
   * Runs `lead` for each term that we win, until `signal` aborts or `lead` ends by itself. A term's signal aborts
   * when the Lease is in doubt, and we then stand again. The Lease is released only after `lead` has ended.
   */
  async run(lead: (term: AbortSignal) => Promise<void>, signal: AbortSignal): Promise<void> {
    const { clock } = this.#options;
    try {
      while (!signal.aborted) {
        const askedAt = clock.monotonic();
        if (await this.#claim(signal)) {
          if ((await this.#serveTerm(lead, askedAt, signal)) === "ended") return;
        } else {
          const leftMs = this.#leftMs();
          await pause(clock, leftMs > 0 ? Math.min(leftMs, intervalMs) : intervalMs, signal);
        }
      }
    } finally {
      await this.#release();
    }
  }

  async #serveTerm(lead: (term: AbortSignal) => Promise<void>, wonAt: number, signal: AbortSignal) {
    const { clock, log, identity } = this.#options;
    const over = new AbortController();
    const deadlineFrom = (at: number) => clock.after(at + renewDeadlineMs - clock.monotonic(), () => over.abort());
    // Renewal goes on while `lead` winds down after a stop.
    const renew = async () => {
      let cancelDeadline = deadlineFrom(wonAt);
      for (;;) {
        await pause(clock, intervalMs, over.signal);
        if (over.signal.aborted) return cancelDeadline();
        const askedAt = clock.monotonic();
        if (await this.#claim(over.signal)) {
          cancelDeadline();
          cancelDeadline = deadlineFrom(askedAt);
        } else if (this.leader !== identity) over.abort();
      }
    };

    log.info({ identity }, "became leader");
    const renewing = renew();
    try {
      await lead(AbortSignal.any([signal, over.signal]));
      if (!over.signal.aborted) return "ended";
      log.warn({ identity }, "lost leadership");
      return "lost";
    } finally {
      over.abort();
      await renewing;
    }
  }

  /** Takes or renews the Lease if we may, and returns whether we did. */
  async #claim(outer: AbortSignal): Promise<boolean> {
    const { client, lease: name, identity, clock, log } = this.#options;
    const signal = AbortSignal.any([outer, AbortSignal.timeout(renewDeadlineMs / 2)]);
    try {
      const stored = await client.find(leases, name, { signal });
      if (stored) this.#see(stored);
      // A deleted Lease counts until it would have expired: its holder may not know yet.
      if (this.leader && this.leader !== identity && this.#leftMs() > 0) return false;
      const now = microTimestamp(clock.now());
      const takeover = { acquireTime: now, leaseTransitions: stored ? (stored.spec?.leaseTransitions ?? 0) + 1 : 0 };
      const spec = {
        ...stored?.spec,
        ...(stored?.spec?.holderIdentity === identity ? {} : takeover),
        holderIdentity: identity,
        leaseDurationSeconds: leaseSeconds,
        renewTime: now,
      };
      this.#see(
        stored
          ? await client.replace(leases, { ...stored, spec }, { signal })
          : await client.create(leases, { metadata: name, spec }, { signal }),
      );
      return true;
    } catch (err) {
      if (!outer.aborted && !isConflict(err)) log.warn({ err }, "cannot update the leader Lease");
      return false;
    }
  }

  #see(lease: Lease): void {
    if (lease.metadata.resourceVersion === this.#seen?.lease.metadata.resourceVersion) return;
    const { clock, identity, log } = this.#options;
    const before = this.leader;
    this.#seen = { lease, at: clock.monotonic() };
    if (this.leader && this.leader !== before && this.leader !== identity)
      log.info({ leader: this.leader }, "standing by");
  }

  #leftMs(): number {
    if (!this.#seen) return 0;
    const { clock } = this.#options;
    return this.#seen.at + (this.#seen.lease.spec?.leaseDurationSeconds ?? leaseSeconds) * 1000 - clock.monotonic();
  }

  async #release(): Promise<void> {
    const { client, lease: name, identity, log } = this.#options;
    if (this.leader !== identity) return;
    // The test makes this safe whether or not a renewal that we cut short has landed.
    const patch = [
      { op: "test", path: "/spec/holderIdentity", value: identity },
      { op: "replace", path: "/spec/holderIdentity", value: "" },
    ];
    try {
      this.#see(
        await client.patch(leases, name, patch, {
          type: "json",
          signal: AbortSignal.timeout(renewDeadlineMs / 4),
        }),
      );
    } catch (err) {
      log.warn({ err }, "cannot release the leader Lease");
    }
  }
}
