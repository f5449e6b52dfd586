import { configMaps, secrets, type ConfigMap, type Secret } from "../kube/builtin.ts";
import { Cache } from "../kube/cache.ts";
import type { KubeClient } from "../kube/client.ts";
import { keyOf, type KubeObject, type Resource } from "../kube/resource.ts";
import type { Logger } from "../telemetry/logger.ts";
import { aborted, type Clock } from "../time/clock.ts";
import { dependenciesOf, type Dependency } from "./dependencies.ts";
import type { BoundPod } from "./provider.ts";

/** A pod's dependencies as they are now. */
export interface PodDependencies {
  /** Those that exist, by name. */
  configMaps: Map<string, ConfigMap>;
  secrets: Map<string, Secret>;
  /** Required ones that do not exist. */
  missing: Dependency[];
  /** Those, optional or not, that have not been read yet. Start nothing until there are none. */
  unread: Dependency[];
}

export interface WatcherOptions {
  client: KubeClient;
  log: Logger;
  clock: Clock;
  /** Called for each pod that uses an object, when that is first read and whenever it changes. */
  podChanged: (uid: string) => void;
}

interface Watch {
  cache: Cache<KubeObject>;
  users: Set<string>;
  stop: AbortController;
}

/** The Node authorizer learns of a new pod a moment after we do, and refuses until then. */
const backoff = { initialMs: 25, maxMs: 15_000 };

/** Watches each ConfigMap and Secret that a pod uses, by name: the Node authorizer allows nothing wider. */
export class DependencyWatcher {
  readonly #options: WatcherOptions;
  readonly #watches = new Map<string, Watch>();
  readonly #usedBy = new Map<string, Set<string>>();
  readonly #stopped = new AbortController();

  constructor(options: WatcherOptions) {
    this.#options = options;
  }

  /** Never waits. The first call for a pod starts the watches that it needs, which last until it is released. */
  of({ metadata: { uid, namespace }, spec }: BoundPod): PodDependencies {
    const result: PodDependencies = { configMaps: new Map(), secrets: new Map(), missing: [], unread: [] };
    for (const dependency of dependenciesOf(spec)) {
      const { kind, name, optional } = dependency;
      const cache = this.#use(uid, kind === "Secret" ? secrets : configMaps, namespace, name);
      const object = cache.get(keyOf({ namespace, name }));
      if (!cache.synced) result.unread.push(dependency);
      else if (object) (kind === "Secret" ? result.secrets : result.configMaps).set(name, object);
      else if (!optional) result.missing.push(dependency);
    }
    return result;
  }

  release(uid: string): void {
    for (const key of this.#usedBy.get(uid) ?? []) {
      const watch = this.#watches.get(key);
      watch?.users.delete(uid);
      if (watch?.users.size !== 0) continue;
      watch.stop.abort();
      this.#watches.delete(key);
    }
    this.#usedBy.delete(uid);
  }

  /** Ends every watch when `signal` aborts. */
  async run(signal: AbortSignal): Promise<void> {
    await aborted(signal);
    this.#stopped.abort();
  }

  #use(uid: string, resource: Resource, namespace: string, name: string): Cache<KubeObject> {
    const key = `${resource.kind}/${namespace}/${name}`;
    const watch = this.#watches.get(key) ?? this.#start(resource, namespace, name);
    this.#watches.set(key, watch);
    watch.users.add(uid);
    this.#usedBy.set(uid, (this.#usedBy.get(uid) ?? new Set<string>()).add(key));
    return watch.cache;
  }

  #start(resource: Resource, namespace: string, name: string): Watch {
    const { client, log, clock, podChanged } = this.#options;
    const fieldSelector = `metadata.name=${name.replaceAll(/[\\,=]/g, "\\$&")}`;
    const cache = new Cache(client, resource, { namespace, fieldSelector, backoff, log, clock });
    const watch = { cache, users: new Set<string>(), stop: new AbortController() };
    const signal = AbortSignal.any([watch.stop.signal, this.#stopped.signal]);
    const announce = () => watch.users.forEach((uid) => podChanged(uid));
    cache.onChange(announce);
    void cache.whenSynced(signal).then(announce);
    void cache.run(signal);
    return watch;
  }
}
