import { reportedObjectKind, type ReportedObject } from "../../api/v1alpha1/index.ts";
import { ApiError } from "../../kube/api-error.ts";
import type { Cache } from "../../kube/cache.ts";
import type { KubeClient } from "../../kube/client.ts";
import { WorkQueue, type Requeue } from "../../reconcile/queue.ts";
import type { Logger } from "../../telemetry/logger.ts";
import type { Counter } from "../../telemetry/metrics.ts";
import { aborted, pause, type Clock } from "../../time/clock.ts";
import type { Copy } from "../copy.ts";
import { eventKind, type ReportedKind } from "../kinds.ts";
import { namePrefix, reportedObject, type Stored } from "./objects.ts";

export interface MirrorOptions {
  client: KubeClient;
  cluster: string;
  stored: Cache<ReportedObject, Stored>;
  writes: Counter<"verb" | "result">;
  log: Logger;
  clock: Clock;
}

/** One at a time and ten a second, whatever the storm. In order, a deletion also precedes the Event it makes room for. */
const eventPace = { concurrency: 1, restMs: 100 };
const usualPace = { concurrency: 8, restMs: 0 };

/** A full quota refuses every creation alike, so for this long after one the others are not tried. */
const quotaRestMs = 5000;

/** A watch can be stuck for good, as behind a gateway that buffers it, or after the hub was restored from a backup. */
const longestLagMs = 10_000;

/**
 * Makes the hub's ReportedObjects of one kind equal the wanted copies, for as long as one connection lasts. It compares
 * the present on both sides and replays nothing, so neither a lost change nor a late one can leave a difference.
 */
export class Mirror {
  readonly kind: ReportedKind;
  readonly #options: MirrorOptions;
  readonly #wanted: ReadonlyMap<string, Copy>;
  readonly #pace: typeof usualPace;
  readonly #queue: WorkQueue;
  readonly #lost = Promise.withResolvers<never>();
  readonly #refusals = new Map<string, ApiError>();
  /** Since when the writes of an object have shown that the hub has something other than we think. */
  readonly #behindSince = new Map<string, number>();
  /** What the first pass has still to look at. */
  #firstPass: Set<string> | undefined;
  #quota: { error: ApiError; until: number } | undefined;

  /** `wanted` is by the ReportedObject's name. Call `changed` for each name that changes in it. */
  constructor(kind: ReportedKind, wanted: ReadonlyMap<string, Copy>, options: MirrorOptions) {
    this.kind = kind;
    this.#options = options;
    this.#wanted = wanted;
    this.#pace = kind === eventKind ? eventPace : usualPace;
    const { concurrency } = this.#pace;
    this.#queue = new WorkQueue({ concurrency, backoff: { initialMs: 200, maxMs: 30_000 }, clock: options.clock });
  }

  get caughtUp(): boolean {
    return this.#firstPass?.size === 0;
  }

  get backlog(): number {
    return this.#queue.depth;
  }

  /** Why the hub last refused each object that it still lacks. */
  get refusals(): ApiError[] {
    return [...this.#refusals.values()];
  }

  changed(name: string): void {
    if (this.#firstPass) this.#queue.add(name);
  }

  /** Starts once both sides are known: `listed` says so of the wanted copies. Rejects when it takes a new connection. */
  async run(listed: Promise<void>, signal: AbortSignal): Promise<void> {
    const { stored } = this.#options;
    await Promise.race([listed, aborted(signal)]);
    await stored.whenSynced(signal);
    if (signal.aborted) return;
    const isOurs = (name: string) => name.startsWith(namePrefix(this.kind));
    // Deletions go first, since they make room within the quota.
    const unwanted = stored
      .list()
      .flatMap(({ metadata: { name } }) => (isOurs(name) && !this.#wanted.has(name) ? name : []));
    this.#firstPass = new Set([...unwanted, ...this.#wanted.keys()]);
    for (const name of this.#firstPass) this.#queue.add(name);
    stored.onChange((current, previous) => {
      const name = (current ?? previous)?.metadata.name ?? "";
      if (isOurs(name) && current?.hash !== this.#wanted.get(name)?.hash) this.#queue.add(name);
    });
    await Promise.race([this.#queue.run((name) => this.#reconcile(name, signal), signal), this.#lost.promise]);
  }

  async #reconcile(name: string, signal: AbortSignal): Promise<Requeue> {
    const { stored, cluster, writes, clock } = this.#options;
    const [want, have] = [this.#wanted.get(name), stored.get(`${cluster}/${name}`)];
    if (want?.hash !== have?.hash || (have && !want)) {
      const verb = !have ? "create" : want ? "update" : "delete";
      if (verb === "create" && this.#quota && clock.monotonic() < this.#quota.until) {
        this.#refusals.set(name, this.#quota.error);
        return { afterMs: quotaRestMs };
      }
      try {
        await this.#write(name, want, have, signal);
        writes.inc({ verb, result: "succeeded" });
      } catch (err) {
        writes.inc({ verb, result: "failed" });
        this.#noteFailure(name, err);
        throw err;
      } finally {
        if (this.#pace.restMs > 0) await pause(clock, this.#pace.restMs, signal);
      }
    }
    this.#refusals.delete(name);
    this.#behindSince.delete(name);
    this.#firstPass?.delete(name);
    return undefined;
  }

  #noteFailure(name: string, err: unknown): void {
    const { log, clock } = this.#options;
    const now = clock.monotonic();
    if (!(err instanceof ApiError) || err.status === 401) {
      this.#lost.reject(err);
    } else if (err.status === 404 || err.status === 409) {
      const since = this.#behindSince.get(name) ?? now;
      this.#behindSince.set(name, since);
      if (now - since > longestLagMs) this.#lost.reject(new Error(`the watch of the hub is stuck: ${err.message}`));
    } else {
      if (this.#refusals.size === 0) log.warn({ name, err }, "the hub refused an object");
      if (isQuotaFull(err)) this.#quota = { error: err, until: now + quotaRestMs };
      this.#refusals.set(name, err);
    }
  }

  async #write(name: string, want: Copy | undefined, have: Stored | undefined, signal: AbortSignal): Promise<void> {
    const { client, stored, cluster } = this.#options;
    const resourceVersion = have?.metadata.resourceVersion;
    if (!want) {
      await client.delete(
        reportedObjectKind,
        { namespace: cluster, name },
        { preconditions: { resourceVersion }, signal },
      );
      return;
    }
    const object = reportedObject(cluster, this.kind, want);
    object.metadata.resourceVersion = resourceVersion;
    stored.remember(await client[have ? "replace" : "create"](reportedObjectKind, object, { signal }));
  }
}

export function isQuotaFull(error: ApiError): boolean {
  return error.status === 403 && error.message.includes("exceeded quota");
}
