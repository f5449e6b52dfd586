import { isDeepStrictEqual } from "node:util";
import { fitName, imageCacheKind, nodeImageKind, type ImageCache, type NodeImage } from "../../api/v1alpha1/index.ts";
import type { DelegatedPull, DelegatedRequest, PullDelegate } from "../../images/delegate.ts";
import { hasStatus, isNotFound } from "../../kube/api-error.ts";
import { Cache } from "../../kube/cache.ts";
import { Controller, type Requeue } from "../../reconcile/controller.ts";
import { runTogether } from "../../reconcile/run-together.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { aborted } from "../../time/clock.ts";
import type { NodeContext } from "../provider.ts";
import { sameStored } from "../same-stored.ts";
import type { RemoteCluster } from "./cluster.ts";
import type { RemoteConfig } from "./config.ts";
import { ownerSelector } from "./names.ts";
import { cacheSpec, nodeReport, progressOf, type NodeReport } from "./pre-pull-plan.ts";

type Options = Pick<NodeContext, "log" | "metrics" | "clock">;

const recheckMs = 10_000;

/** Pulls a node's images on the remote cluster's nodes, through one ImageCache there. */
export class RemotePrePull implements PullDelegate {
  readonly #remote: RemoteCluster;
  readonly #settings: RemoteConfig["pre_pull"];
  readonly #name: string;
  readonly #controller: Controller;
  readonly #caches: Cache<ImageCache>;
  readonly #reports: Cache<NodeImage, NodeReport>;
  /** The watches start only when they are needed, and their kinds are served. */
  readonly #needsWatches = Promise.withResolvers<void>();
  #request: DelegatedRequest | undefined;
  /** What holds for every image, while the ImageCache cannot be written. */
  #problem: DelegatedPull | undefined;
  #changed = () => {};

  constructor(remote: RemoteCluster, settings: RemoteConfig["pre_pull"], { metrics, clock, ...options }: Options) {
    const { client, owner } = remote;
    const log = options.log.child({ cluster: "remote" });
    this.#remote = remote;
    this.#settings = settings;
    this.#name = `${fitName(owner.nodeName, 54)}-${owner.id.slice(0, 8)}`;
    this.#caches = new Cache(client, imageCacheKind, { labelSelector: ownerSelector(owner), log, clock });
    this.#reports = new Cache(client, nodeImageKind, { transform: (each) => nodeReport(each, this.#name), log, clock });
    const reconcile = (_: string, signal: AbortSignal) => this.#reconcile(signal).finally(() => this.#changed());
    const backoff = { initialMs: 250, maxMs: recheckMs };
    this.#controller = new Controller({ name: "remote-pre-pull", reconcile, backoff, log, metrics, clock });
    this.#caches.onChange(() => this.#controller.enqueue(this.#name));
    this.#reports.onChange((current, previous) => (current?.request ?? previous?.request) && this.#changed());
  }

  request(request: DelegatedRequest): void {
    if (isDeepStrictEqual(request, this.#request)) return;
    this.#request = request;
    this.#problem = undefined;
    this.#controller.enqueue(this.#name);
  }

  pulls(): ReadonlyMap<string, DelegatedPull> | undefined {
    const [request, problem] = [this.#request, this.#problem];
    if (request?.images.length === 0) return new Map();
    if (request && problem) return new Map(request.images.map((image) => [image, problem]));
    const cache = this.#caches.get(this.#name);
    return request && cache && this.#reports.synced ? progressOf(request, cache, this.#reports.list()) : undefined;
  }

  async run(changed: () => void, signal: AbortSignal): Promise<void> {
    this.#changed = changed;
    const watch = async (stop: AbortSignal) => {
      await Promise.race([this.#needsWatches.promise, aborted(stop)]);
      void this.#caches.whenSynced(stop).then(() => this.#controller.enqueue(this.#name));
      void this.#reports.whenSynced(stop).then(changed);
      await runTogether([this.#caches, this.#reports], stop);
    };
    await runTogether([this.#controller, { run: watch }], signal);
  }

  async #reconcile(signal: AbortSignal): Promise<Requeue> {
    const request = this.#request;
    if (!request) return undefined;
    try {
      await (this.#caches.synced ? this.#write(request, signal) : this.#discover(request, signal));
      this.#problem = undefined;
      return undefined;
    } catch (error) {
      if (!hasStatus(error, 400, 403, 404, 422)) throw error;
      const advice =
        "nodeimage is not installed in the remote cluster: install its chart there to pre-pull on its nodes";
      this.#problem = isNotFound(error)
        ? { phase: "Failed", reason: "RemoteNotInstalled", message: advice }
        : { phase: "Failed", reason: "RemoteRefused", message: `the remote cluster refused: ${messageOf(error)}` };
      return request.images.length > 0 ? { afterMs: recheckMs } : undefined;
    }
  }

  async #discover(request: DelegatedRequest, signal: AbortSignal): Promise<void> {
    const { client, owner } = this.#remote;
    const left = await client.list(imageCacheKind, { labelSelector: ownerSelector(owner), signal });
    if (left.length > 0 || request.images.length > 0) this.#needsWatches.resolve();
  }

  async #write(request: DelegatedRequest, signal: AbortSignal): Promise<void> {
    const { client } = this.#remote;
    const cache = this.#caches.get(this.#name);
    const spec = cacheSpec(request, this.#settings);
    if (request.images.length === 0) {
      if (!cache || cache.metadata.deletionTimestamp) return;
      await client.delete(imageCacheKind, this.#name, { preconditions: { uid: cache.metadata.uid }, signal });
    } else if (!cache) {
      const metadata = { ...(await this.#remote.metadata(this.#name, signal)) };
      this.#caches.remember(await client.create(imageCacheKind, { metadata, spec }, { signal }));
    } else {
      // How fast its nodes pull, and whether they do, is for the remote's administrator to set.
      const { concurrency, suspend } = cache.spec;
      const next = { ...cache, spec: { ...spec, concurrency, suspend } };
      if (sameStored(next.spec, cache.spec) || cache.metadata.deletionTimestamp) return;
      this.#caches.remember(await client.replace(imageCacheKind, next, { signal }));
    }
  }
}
