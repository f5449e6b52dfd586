import { namespaces, type Namespace } from "../../kube/builtin.ts";
import { Cache } from "../../kube/cache.ts";
import { Controller, type Requeue } from "../../reconcile/controller.ts";
import { runTogether } from "../../reconcile/run-together.ts";
import type { NodeContext } from "../provider.ts";
import { annotations, ownerSelector, remoteNamespace } from "./names.ts";
import { Workspace, type WorkspaceOptions } from "./workspace.ts";

type Options = Omit<WorkspaceOptions, "untidy"> & Pick<NodeContext, "metrics">;

/** A pod is often replaced at once, and its successor would have to wait while the namespace terminates. */
const lingerMs = 3000;
const keptRecheckMs = 600_000;
const batchMs = 200;

/** Our namespaces in the remote cluster. It makes them when pods need them, and clears away what no pod does. */
export class Workspaces {
  readonly #options: Options;
  readonly #cache: Cache<Namespace>;
  readonly #tidier: Controller;
  readonly #open = new Map<string, { workspace: Workspace; stop: AbortController; unusedSince?: number }>();
  readonly #creating = new Map<string, Promise<void>>();

  constructor(options: Options) {
    const { remote, metrics, clock } = options;
    const log = options.log.child({ cluster: "remote" });
    const backoff = { initialMs: 250, maxMs: 5000 };
    this.#options = options;
    this.#cache = new Cache(remote.client, namespaces, {
      labelSelector: ownerSelector(remote.owner),
      backoff,
      log,
      clock,
    });
    const reconcile = (name: string, signal: AbortSignal) => this.#tidy(name, signal);
    this.#tidier = new Controller({ name: "remote-namespace", reconcile, log, metrics, clock });
    this.#cache.onChange((current, previous, name) => {
      if (current?.metadata.uid !== previous?.metadata.uid) {
        this.#open.get(name)?.stop.abort();
        this.#open.delete(name);
        if (current) this.#start(name, Boolean(current.metadata.deletionTimestamp));
      }
      const workspace = this.#open.get(name)?.workspace;
      if (workspace && current?.metadata.deletionTimestamp) workspace.closing = true;
    });
  }

  get synced(): boolean {
    return this.#cache.synced;
  }

  whenSynced(signal: AbortSignal): Promise<void> {
    return this.#cache.whenSynced(signal);
  }

  all(): Workspace[] {
    return [...this.#open.values()].map(({ workspace }) => workspace);
  }

  find(localNamespace: string): Workspace | undefined {
    return this.#open.get(remoteNamespace(this.#options.remote.owner.nodeName, localNamespace))?.workspace;
  }

  /** Pods that come together share one request. */
  create(localNamespace: string, signal: AbortSignal): Promise<void> {
    const creating =
      this.#creating.get(localNamespace) ??
      this.#create(localNamespace, signal).finally(() => this.#creating.delete(localNamespace));
    this.#creating.set(localNamespace, creating);
    return creating;
  }

  async run(signal: AbortSignal): Promise<void> {
    await runTogether([this.#cache, this.#tidier], signal);
    for (const { stop } of this.#open.values()) stop.abort();
  }

  async #create(localNamespace: string, signal: AbortSignal): Promise<void> {
    const { remote } = this.#options;
    const name = remoteNamespace(remote.owner.nodeName, localNamespace);
    this.#cache.remember(await remote.createNamespace(name, { [annotations.namespace]: localNamespace }, signal));
  }

  #start(name: string, closing: boolean): void {
    const workspace = new Workspace(name, { ...this.#options, untidy: () => this.#tidier.enqueue(name, batchMs) });
    const stop = new AbortController();
    workspace.closing = closing;
    this.#open.set(name, { workspace, stop });
    void workspace.run(stop.signal);
  }

  async #tidy(name: string, signal: AbortSignal): Promise<Requeue> {
    const { remote, clock, log } = this.#options;
    const [open, namespace] = [this.#open.get(name), this.#cache.get(name)];
    if (!open?.workspace.synced || !namespace || namespace.metadata.deletionTimestamp) return undefined;
    const { workspace } = open;
    if (!workspace.closing) {
      await workspace.removeUnusedCopies(signal);
      open.unusedSince = workspace.isUnused ? (open.unusedSince ?? clock.monotonic()) : undefined;
      if (open.unusedSince === undefined) return undefined;
      const afterMs = open.unusedSince + lingerMs - clock.monotonic();
      if (afterMs > 0) return { afterMs };
      if (await remote.holdsAnything(name, signal)) return { afterMs: keptRecheckMs };
      if (!workspace.isUnused) return undefined;
      // It stays set if the request fails, since the remote may have acted on it all the same.
      workspace.closing = true;
    }
    await remote.client.delete(namespaces, name, { preconditions: { uid: namespace.metadata.uid }, signal });
    log.info({ namespace: name }, "deleted an empty remote namespace");
    return undefined;
  }
}
