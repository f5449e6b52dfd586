// Takes batches to one sink. Each kind has its own loop, so that none waits for another.
import { isDeepStrictEqual } from "node:util";
import type { Runnable } from "../reconcile/run-together.ts";
import type { Logger } from "../telemetry/logger.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import { retry } from "../time/backoff.ts";
import { pause, type Clock } from "../time/clock.ts";
import { Batcher, type Batch } from "./batch.ts";
import type { ClusterStatus } from "./cluster-status.ts";
import type { Source } from "./source.ts";

/** A call that rejects may or may not have taken effect. One kind's calls never overlap. */
export interface Sink {
  /** For logs and metrics. */
  readonly name: string;
  send(batch: Batch, signal: AbortSignal): Promise<void>;
  sendStatus(status: ClusterStatus, signal: AbortSignal): Promise<void>;
}

export interface DeliveryOptions {
  sources: readonly Source[];
  status: () => ClusterStatus;
  batchSeconds: number;
  log: Logger;
  metrics: Metrics;
  clock: Clock;
}

/** A consumer can lose its state between two batches without our noticing. */
const fullListEveryMs = 10 * 60_000;
const statusEveryMs = 20_000;
const syncCheckMs = 50;

export function deliverTo(sink: Sink, options: DeliveryOptions): Runnable[] {
  const { sources, status, batchSeconds, log, metrics, clock } = options;
  const feeds = sources.map((source) => ({ source, batcher: new Batcher(source) }));
  const batches = metrics.counter({
    name: "nodeimage_reporter_batches_total",
    help: "Batches given to a sink, by result: succeeded or failed.",
    labelNames: ["sink", "result"],
  });

  async function untilSent(send: () => Promise<void>, afterFailure: () => void, signal: AbortSignal): Promise<void> {
    await retry(send, {
      backoff: { initialMs: 500, maxMs: 30_000 },
      onRetry(err, retryInMs) {
        batches.inc({ sink: sink.name, result: "failed" });
        log.warn({ sink: sink.name, err, retryInMs: Math.round(retryInMs) }, "cannot send a batch");
        afterFailure();
      },
      clock,
      signal,
    });
  }

  async function sendBatches(source: Source, batcher: Batcher, signal: AbortSignal): Promise<void> {
    let fullListAt = clock.monotonic();
    async function sendNext(): Promise<void> {
      const batch = source.synced ? batcher.take() : undefined;
      if (!batch) return;
      await sink.send(batch, signal);
      batches.inc({ sink: sink.name, result: "succeeded" });
      if (batch.fullList) fullListAt = clock.monotonic();
    }
    while (!signal.aborted) {
      if (clock.monotonic() - fullListAt > fullListEveryMs) batcher.startOver();
      await untilSent(sendNext, () => batcher.startOver(), signal);
      await pause(clock, source.synced ? batchSeconds * 1000 : syncCheckMs, signal);
    }
  }

  async function sendStatuses(signal: AbortSignal): Promise<void> {
    let sent: { status: ClusterStatus; at: number } | undefined;
    async function sendIfDue(): Promise<void> {
      const current = status();
      if (sent && isDeepStrictEqual(sent.status, current) && clock.monotonic() - sent.at < statusEveryMs) return;
      sent = undefined;
      await sink.sendStatus(current, signal);
      sent = { status: current, at: clock.monotonic() };
    }
    while (!signal.aborted) {
      // A consumer that was away may have come back empty, even if no object changed meanwhile.
      await untilSent(sendIfDue, () => feeds.forEach(({ batcher }) => batcher.startOver()), signal);
      await pause(clock, 1000, signal);
    }
  }

  const perKind = feeds.map(({ source, batcher }): Runnable => ({
    run: (signal) => sendBatches(source, batcher, signal),
  }));
  return [...perKind, { run: sendStatuses }];
}
