import { isConflict } from "../kube/api-error.ts";
import type { ChangeHandler } from "../kube/cache.ts";
import type { Logger } from "../telemetry/logger.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Backoff } from "../time/backoff.ts";
import { systemClock, type Clock } from "../time/clock.ts";
import { WorkQueue, type Requeue } from "./queue.ts";

export type { Requeue };

export interface ControllerOptions {
  /** The `controller` label of its metrics and logs. */
  name: string;
  /** Makes the world match what `key` asks for. It gets no event: it reads the present state from caches. */
  reconcile: (key: string, signal: AbortSignal) => Promise<Requeue>;
  concurrency?: number;
  backoff?: Backoff;
  log: Logger;
  metrics: Metrics;
  clock?: Clock;
}

/** What a controller needs of a Cache. */
export interface Source<T> {
  onChange(handler: ChangeHandler<T>): () => void;
  whenSynced(signal: AbortSignal): Promise<void>;
}

/** Turns changes in caches into calls of one `reconcile` function, with retries, logs and metrics. */
export class Controller {
  readonly #options: ControllerOptions;
  readonly #clock: Clock;
  readonly #queue: WorkQueue;
  readonly #metrics: ReturnType<typeof controllerMetrics>;
  readonly #sources: { whenSynced: Source<unknown>["whenSynced"]; unsubscribe: () => void }[] = [];

  constructor(options: ControllerOptions) {
    const { concurrency = 4, backoff = { initialMs: 100, maxMs: 30_000 }, clock = systemClock } = options;
    this.#options = options;
    this.#clock = clock;
    this.#metrics = controllerMetrics(options.metrics);
    const onDepth = (depth: number) => this.#metrics.depth.set({ controller: options.name }, depth);
    this.#queue = new WorkQueue({ concurrency, backoff, clock, onDepth });
  }

  /** Reconciles the keys that `keysOf` gives for each change: by default, the changed object's own. */
  watch<T>(
    source: Source<T>,
    keysOf: (...change: Parameters<ChangeHandler<T>>) => Iterable<string> = (_current, _previous, key) => [key],
  ): this {
    const unsubscribe = source.onChange((...change) => {
      for (const key of keysOf(...change)) this.enqueue(key);
    });
    this.#sources.push({ whenSynced: (signal) => source.whenSynced(signal), unsubscribe });
    return this;
  }

  enqueue(key: string, afterMs = 0): void {
    if (afterMs > 0) this.#queue.addAfter(key, afterMs);
    else this.#queue.add(key);
  }

  /** Waits until every watched cache has synced, then works until `signal` aborts. The caller runs the caches. */
  async run(signal: AbortSignal): Promise<void> {
    const { name: controller, reconcile, log } = this.#options;
    const { results, durations, depth } = this.#metrics;
    for (const result of ["success", "conflict", "error"]) results.inc({ controller, result }, 0);
    depth.set({ controller }, this.#queue.depth);

    await Promise.all(this.#sources.map((source) => source.whenSynced(signal)));
    await this.#queue.run(async (key) => {
      const startedAt = this.#clock.monotonic();
      try {
        const requeue = await reconcile(key, signal);
        results.inc({ controller, result: "success" });
        return requeue;
      } catch (err) {
        if (signal.aborted) return undefined;
        // A conflict only means that the cache was a moment behind.
        const conflict = isConflict(err);
        results.inc({ controller, result: conflict ? "conflict" : "error" });
        log[conflict ? "debug" : "error"]({ controller, key, err }, "reconcile failed");
        throw err;
      } finally {
        durations.observe({ controller }, (this.#clock.monotonic() - startedAt) / 1000);
      }
    }, signal);
    for (const source of this.#sources) source.unsubscribe();
    depth.set({ controller }, 0);
  }
}

function controllerMetrics(metrics: Metrics) {
  return {
    results: metrics.counter({
      name: "nodeimage_reconciles_total",
      help: "Reconciles, by result: success, conflict or error.",
      labelNames: ["controller", "result"],
    }),
    durations: metrics.histogram({
      name: "nodeimage_reconcile_duration_seconds",
      help: "How long a reconcile took.",
      labelNames: ["controller"],
      buckets: [0.001, 0.01, 0.05, 0.25, 1, 5, 30],
    }),
    depth: metrics.gauge({
      name: "nodeimage_reconcile_queue_depth",
      help: "Keys that are due and wait for a worker.",
      labelNames: ["controller"],
    }),
  };
}
