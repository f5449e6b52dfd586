import { randomBytes } from "node:crypto";
import type { Logger } from "../telemetry/logger.ts";
import { retry } from "../time/backoff.ts";
import { aborted, systemClock, timestamp, type Clock } from "../time/clock.ts";
import { ApiError, ignoreConflict, isNotFound } from "./api-error.ts";
import { events, type Event } from "./builtin.ts";
import type { KubeClient } from "./client.ts";
import type { KubeObject } from "./resource.ts";

export interface RecorderOptions {
  client: KubeClient;
  /** Shown as the Event's source, such as `nodeimage-daemon`. */
  component: string;
  host?: string;
  log: Logger;
  clock?: Clock;
}

interface Series {
  event: Event & { count: number };
  stored: boolean;
  /** By the monotonic clock. */
  seenAt: number;
}

/** Each object may have this many Events of a type at once, and then one each `refillMs`. */
const burst = 25;
const refillMs = 60_000;
const remembered = 4096;
/** Most Events never repeat, and `remembered` of them would take several MiB on every node. */
const repeatsWithinMs = 10 * 60_000;
const mostPending = 1000;
const longestMessage = 1024;

/** Writes Events in the background, as best it can. A repeat raises the count of the first. */
export class EventRecorder {
  readonly #options: RecorderOptions;
  readonly #clock: Clock;
  readonly #series = new Map<string, Series>();
  /** For each object and type, the time at which its allowance is whole again. */
  readonly #refilledAt = new Map<string, number>();
  readonly #pending = new Set<Series>();
  readonly #closed = new AbortController();
  #sending: Promise<void> | undefined;

  constructor(options: RecorderOptions) {
    this.#options = options;
    this.#clock = options.clock ?? systemClock;
  }

  /** `object` needs its kind and UID, as every object from a client or cache has. This never waits and never throws. */
  record(object: KubeObject, type: "Normal" | "Warning", reason: string, message: string): void {
    const { kind, metadata } = object;
    const subject = JSON.stringify([kind, metadata.namespace, metadata.name, metadata.uid, type]);
    const text = message.slice(0, longestMessage).toWellFormed();
    const key = `${subject} ${reason} ${text}`;
    const now = this.#clock.monotonic();
    dropOldest(this.#series, ({ seenAt }) => now - seenAt > repeatsWithinMs);
    dropOldest(this.#refilledAt, (refilledAt) => refilledAt <= now);
    const series = this.#series.get(key) ?? {
      event: this.#newEvent(object, type, reason, text),
      stored: false,
      seenAt: now,
    };
    series.seenAt = now;
    series.event.count++;
    series.event.lastTimestamp = timestamp(this.#clock.now());
    setRecent(this.#series, key, series);
    if (this.#pending.has(series) || this.#pending.size >= mostPending || !this.#allow(subject)) return;
    this.#pending.add(series);
    this.#sending ??= this.#sendAll();
  }

  /** Sends what is pending until `deadline` aborts, and nothing after. */
  async close(deadline: AbortSignal): Promise<void> {
    await Promise.race([this.#sending, aborted(deadline)]);
    this.#closed.abort();
  }

  #allow(subject: string): boolean {
    const now = this.#clock.monotonic();
    const refilledAt = Math.max(now, this.#refilledAt.get(subject) ?? now) + refillMs;
    if (refilledAt - now > burst * refillMs) return false;
    setRecent(this.#refilledAt, subject, refilledAt);
    return true;
  }

  #newEvent(
    { apiVersion, kind, metadata }: KubeObject,
    type: string,
    reason: string,
    message: string,
  ): Series["event"] {
    const { name, namespace, uid } = metadata;
    const { component, host } = this.#options;
    const prefix = name.slice(0, 200).replace(/[.-]+$/, "");
    return {
      // The API server accepts a cluster-scoped object's Events only in `default`.
      metadata: { name: `${prefix}.${randomBytes(8).toString("hex")}`, namespace: namespace ?? "default" },
      involvedObject: { apiVersion, kind, name, namespace, uid },
      type,
      reason,
      message,
      count: 0,
      firstTimestamp: timestamp(this.#clock.now()),
      source: { component, host },
      reportingComponent: component,
      reportingInstance: host,
    };
  }

  async #sendAll(): Promise<void> {
    const { signal } = this.#closed;
    for (const series of this.#pending) {
      this.#pending.delete(series);
      await retry(() => this.#send(series, signal), {
        backoff: { initialMs: 500, maxMs: 10_000 },
        attempts: 6,
        retryIf: (error) => !(error instanceof ApiError) || error.status >= 429,
        clock: this.#clock,
        signal,
      }).catch((err: unknown) => {
        if (!signal.aborted) this.#options.log.warn({ err, reason: series.event.reason }, "cannot record an Event");
      });
    }
    this.#sending = undefined;
  }

  async #send(series: Series, signal: AbortSignal): Promise<void> {
    const { client } = this.#options;
    const { metadata, count, lastTimestamp } = series.event;
    try {
      if (series.stored) {
        await client.patch(events, metadata, { count, lastTimestamp }, { signal });
        return;
      }
    } catch (error) {
      // Events expire after an hour.
      if (!isNotFound(error)) throw error;
    }
    // A conflict means that an earlier try arrived, and only its answer was lost.
    await client.create(events, series.event, { signal }).catch(ignoreConflict);
    series.stored = true;
  }
}

/** Drops entries in the order in which they were set, up to the first that is not stale. */
function dropOldest<Value>(map: Map<string, Value>, isStale: (value: Value) => boolean): void {
  for (const [key, value] of map) {
    if (!isStale(value)) return;
    map.delete(key);
  }
}

/** Sets an entry, and drops the one that was set longest ago when there are too many. */
function setRecent<Value>(map: Map<string, Value>, key: string, value: Value): void {
  map.delete(key);
  map.set(key, value);
  if (map.size > remembered) map.delete(map.keys().next().value ?? key);
}
