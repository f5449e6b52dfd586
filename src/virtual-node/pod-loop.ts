import { ignoreNotFound } from "../kube/api-error.ts";
import { pods, type Pod } from "../kube/builtin.ts";
import { Cache } from "../kube/cache.ts";
import { keyOf } from "../kube/resource.ts";
import { Controller } from "../reconcile/controller.ts";
import { runTogether } from "../reconcile/run-together.ts";
import { DependencyWatcher } from "./dependency-watcher.ts";
import { podStatusOf } from "./pod-status.ts";
import { isFinished, type BoundPod, type NodeContext, type PodReport, type Provider } from "./provider.ts";
import { sameStored } from "./same-stored.ts";
import { PodTokens } from "./tokens.ts";

type Options = Pick<NodeContext, "nodeName" | "address" | "client" | "log" | "metrics" | "clock">;

/** Hands the node's pods to its provider, writes their status, and completes their deletion. */
export class PodLoop {
  readonly dependencies: DependencyWatcher;
  readonly tokens: PodTokens;
  readonly #options: Options;
  readonly #cache: Cache<Pod, BoundPod>;
  readonly #byUid: (uid: string) => BoundPod[];
  readonly #controller: Controller;
  readonly #provider = Promise.withResolvers<Provider>();

  constructor(options: Options) {
    const { nodeName, client, log, metrics, clock } = options;
    this.#options = options;
    this.#cache = new Cache(client, pods, { fieldSelector: `spec.nodeName=${nodeName}`, log, clock });
    this.#byUid = this.#cache.index((pod) => [pod.metadata.uid]);
    this.#controller = new Controller({
      name: "pod",
      concurrency: 16,
      reconcile: (uid, signal) => this.#reconcile(uid, signal),
      log,
      metrics,
      clock,
    }).watch(this.#cache, (current, previous) => [previous, current].flatMap((pod) => pod?.metadata.uid ?? []));
    this.dependencies = new DependencyWatcher({ client, log, clock, podChanged: this.podChanged });
    this.tokens = new PodTokens({ client, log, clock, podChanged: this.podChanged });
  }

  readonly podChanged = (uid: string, afterMs?: number): void => this.#controller.enqueue(uid, afterMs);

  get synced(): boolean {
    return this.#cache.synced;
  }

  find(namespace: string, name: string): BoundPod | undefined {
    return this.#cache.get(keyOf({ namespace, name }));
  }

  list(): BoundPod[] {
    return this.#cache.list();
  }

  async run(provider: Provider, signal: AbortSignal): Promise<void> {
    this.#provider.resolve(provider);
    // The controller starts on these only after the first list, so an orphan is one for certain.
    for (const uid of provider.podUids()) this.podChanged(uid);
    try {
      await runTogether([this.#cache, this.#controller, this.dependencies], signal);
    } finally {
      this.tokens.close();
    }
  }

  async #reconcile(uid: string, signal: AbortSignal): Promise<undefined> {
    const provider = await this.#provider.promise;
    const [pod] = this.#byUid(uid);
    if (!pod) {
      this.#release(uid);
      await provider.removePod(uid, signal);
    } else if (pod.metadata.deletionTimestamp || isFinished(pod.status?.phase)) {
      await this.#stop(provider, pod, signal);
    } else {
      const report = await provider.syncPod(pod, signal);
      if (report) await this.#writeStatus(pod, report, signal);
    }
    return undefined;
  }

  async #stop(provider: Provider, pod: BoundPod, signal: AbortSignal): Promise<void> {
    const { uid, deletionTimestamp, deletionGracePeriodSeconds, finalizers } = pod.metadata;
    const graceSeconds = deletionGracePeriodSeconds ?? pod.spec.terminationGracePeriodSeconds ?? 30;
    const report = (await provider.stopPod(pod, graceSeconds, signal)) ?? { phase: "Failed" };
    await this.#writeStatus(pod, report, signal);
    if (!isFinished(report.phase)) return;
    this.#release(uid);
    const leftToFinalizers = deletionGracePeriodSeconds === 0 && Boolean(finalizers?.length);
    if (!deletionTimestamp || leftToFinalizers) return;
    await this.#options.client.delete(pods, pod.metadata, { gracePeriodSeconds: 0, preconditions: { uid }, signal });
  }

  async #writeStatus(pod: BoundPod, report: PodReport, signal: AbortSignal): Promise<void> {
    const { client, address, clock } = this.#options;
    const status = podStatusOf(pod, report, address, clock.now());
    if (sameStored(status, pod.status)) return;
    const stored = await client
      .replace(pods, { ...pod, status }, { subresource: "status", signal })
      .catch(ignoreNotFound);
    if (stored) this.#cache.remember(stored);
  }

  #release(uid: string): void {
    this.dependencies.release(uid);
    this.tokens.release(uid);
  }
}
