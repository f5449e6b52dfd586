import { isDeepStrictEqual } from "node:util";
import {
  imageCacheKind,
  nodeImageKind,
  type ImageCache,
  type ImageCacheSpec,
  type NodeImage,
} from "../../api/v1alpha1/index.ts";
import type { DelegatedPull, DelegatedRequest, PullDelegate } from "../../images/delegate.ts";
import { hasStatus, isNotFound } from "../../kube/api-error.ts";
import { Cache } from "../../kube/cache.ts";
import { Controller, type Requeue } from "../../reconcile/controller.ts";
import { runTogether } from "../../reconcile/run-together.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { aborted } from "../../time/clock.ts";
import type { NodeContext } from "../provider.ts";
import { sameStored } from "../same-stored.ts";
import { Obstacle, type RemoteCluster } from "./cluster.ts";
import type { RemoteConfig } from "./config.ts";
import { ownerSelector } from "./names.ts";
import {
  cacheName,
  cachePrefix,
  cacheSpec,
  dockerConfigs,
  nodeReport,
  progressOf,
  type NodeReport,
} from "./pre-pull-plan.ts";
import { recheckSecretsMs, RemotePullSecrets } from "./pull-secrets.ts";

type Options = Pick<NodeContext, "log" | "metrics" | "clock">;

const recheckMs = 10_000;
/** All of the caches are written together. */
const key = "caches";

/** Pulls a node's images on the remote cluster's nodes, through an ImageCache there for each request. */
export class RemotePrePull implements PullDelegate {
  readonly #remote: RemoteCluster;
  readonly #settings: RemoteConfig["pre_pull"];
  readonly #secrets: RemotePullSecrets;
  readonly #controller: Controller;
  readonly #caches: Cache<ImageCache>;
  readonly #reports: Cache<NodeImage, NodeReport>;
  /** The watches start only when they are needed, and their kinds are served. */
  readonly #needsWatches = Promise.withResolvers<void>();
  /** By the name of each one's cache. */
  #requests: Map<string, DelegatedRequest> | undefined;
  /** What holds for every image of a cache that cannot be written. */
  #problems = new Map<string, DelegatedPull>();
  #changed = () => {};

  constructor(remote: RemoteCluster, settings: RemoteConfig["pre_pull"], { metrics, clock, ...options }: Options) {
    const { client, owner } = remote;
    const log = options.log.child({ cluster: "remote" });
    this.#remote = remote;
    this.#settings = settings;
    this.#secrets = new RemotePullSecrets(remote, settings.daemon_namespace ?? "nodeimage-system", clock);
    this.#caches = new Cache(client, imageCacheKind, { labelSelector: ownerSelector(owner), log, clock });
    const transform = (each: NodeImage) => nodeReport(each, cachePrefix(owner));
    this.#reports = new Cache(client, nodeImageKind, { transform, log, clock });
    const reconcile = (_: string, signal: AbortSignal) => this.#reconcile(signal).finally(() => this.#changed());
    const backoff = { initialMs: 250, maxMs: recheckMs };
    this.#controller = new Controller({ name: "remote-pre-pull", reconcile, backoff, log, metrics, clock });
    this.#caches.onChange(() => this.#controller.enqueue(key));
    this.#reports.onChange((...reports) => {
      if (reports[0]?.requests.length || reports[1]?.requests.length) this.#changed();
    });
  }

  request(requests: readonly DelegatedRequest[]): void {
    const named = new Map(requests.map((request) => [cacheName(this.#remote.owner, request), request]));
    if (isDeepStrictEqual(named, this.#requests)) return;
    this.#requests = named;
    this.#problems.clear();
    this.#controller.enqueue(key);
  }

  pulls(): ReadonlyMap<string, DelegatedPull> | undefined {
    if (!this.#requests) return undefined;
    const pulls: [string, DelegatedPull][] = [];
    for (const [name, request] of this.#requests) {
      const [problem, cache] = [this.#problems.get(name), this.#caches.get(name)];
      if (problem) for (const image of request.images) pulls.push([image, problem]);
      else if (cache && this.#reports.synced) pulls.push(...progressOf(request, cache, this.#reports.list()));
      else return undefined;
    }
    return new Map(pulls);
  }

  async run(changed: () => void, signal: AbortSignal): Promise<void> {
    this.#changed = changed;
    const watch = async (stop: AbortSignal) => {
      await Promise.race([this.#needsWatches.promise, aborted(stop)]);
      void this.#caches.whenSynced(stop).then(() => this.#controller.enqueue(key));
      void this.#reports.whenSynced(stop).then(changed);
      await runTogether([this.#caches, this.#reports], stop);
    };
    await runTogether([this.#controller, { run: watch }], signal);
  }

  async #reconcile(signal: AbortSignal): Promise<Requeue> {
    const requests = this.#requests;
    if (!requests) return undefined;
    const problems = new Map<string, DelegatedPull>();
    /** A refusal is the answer for the caches of these `names`, and does not hold up the others. */
    const attempt = (names: Iterable<string>, work: Promise<void>) =>
      work.catch((error: unknown) => {
        const problem = problemOf(error);
        for (const name of names) problems.set(name, problem);
      });
    if (this.#caches.synced) {
      const copies = new Map([...requests].map(([name, request]) => [name, dockerConfigs(name, request)]));
      const configs = new Map([...copies.values()].flat());
      const withLogins = [...copies].flatMap(([name, own]) => (own.length > 0 ? [name] : []));
      await attempt(withLogins, this.#secrets.put(configs, signal));
      for (const [name, request] of requests) {
        const secrets = (copies.get(name) ?? []).map(([secret]) => ({
          namespace: this.#secrets.namespace,
          name: secret,
        }));
        if (!problems.has(name))
          await attempt([name], this.#write(name, cacheSpec(request, this.#settings, secrets), signal));
      }
      this.#problems = problems;
      await this.#removeOthers(requests, signal);
      await this.#secrets.keepOnly([...configs.keys()], signal);
    } else {
      await attempt(requests.keys(), this.#discover(requests.size > 0, signal));
      this.#problems = problems;
    }
    if (problems.size > 0) return { afterMs: recheckMs };
    return requests.size > 0 ? { afterMs: recheckSecretsMs } : undefined;
  }

  async #discover(isWanted: boolean, signal: AbortSignal): Promise<void> {
    const { client, owner } = this.#remote;
    const left = await client.list(imageCacheKind, { labelSelector: ownerSelector(owner), signal });
    if (left.length > 0 || isWanted) this.#needsWatches.resolve();
    else await this.#secrets.keepOnly([], signal);
  }

  async #write(name: string, spec: ImageCacheSpec, signal: AbortSignal): Promise<void> {
    const { client } = this.#remote;
    const cache = this.#caches.get(name);
    if (!cache) {
      const metadata = { ...(await this.#remote.metadata(name, signal)) };
      return this.#caches.remember(await client.create(imageCacheKind, { metadata, spec }, { signal }));
    }
    // How fast its nodes pull, and whether they do, is for the remote's administrator to set.
    const { concurrency, suspend } = cache.spec;
    const next = { ...cache, spec: { ...spec, concurrency, suspend } };
    if (sameStored(next.spec, cache.spec) || cache.metadata.deletionTimestamp) return;
    this.#caches.remember(await client.replace(imageCacheKind, next, { signal }));
  }

  async #removeOthers(wanted: ReadonlyMap<string, DelegatedRequest>, signal: AbortSignal): Promise<void> {
    for (const { metadata } of this.#caches.list()) {
      if (wanted.has(metadata.name) || metadata.deletionTimestamp) continue;
      await this.#remote.client.delete(imageCacheKind, metadata, { preconditions: { uid: metadata.uid }, signal });
    }
  }
}

/** Throws what is no refusal, and so may pass by itself. */
function problemOf(error: unknown): DelegatedPull {
  if (error instanceof Obstacle) return { phase: "Failed", reason: error.reason, message: error.message };
  if (!hasStatus(error, 400, 403, 404, 422)) throw error;
  const advice = "nodeimage is not installed in the remote cluster: install its chart there to pre-pull on its nodes";
  return isNotFound(error) && error.message.includes(imageCacheKind.plural)
    ? { phase: "Failed", reason: "RemoteNotInstalled", message: advice }
    : { phase: "Failed", reason: "RemoteRefused", message: `the remote cluster refused: ${messageOf(error)}` };
}
