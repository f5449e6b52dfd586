import type { Logger } from "../telemetry/logger.ts";
import { aborted, systemClock, type Clock } from "../time/clock.ts";
import { hasStatus, isNotFound } from "./api-error.ts";
import type { KubeClient } from "./client.ts";
import { listWatch, type ListWatchOptions } from "./list-watch.ts";
import { keyOf, versionOf, type KubeObject, type Resource } from "./resource.ts";

export interface CacheOptions<T, Kept> extends ListWatchOptions {
  log: Logger;
  clock?: Clock;
  /** Keeps only what is needed of each object. It must keep the name, namespace and resource version. */
  transform?: (object: T) => Kept;
}

/** `current` is undefined for a deletion, and `previous` for an object that is new to the cache. */
export type ChangeHandler<T> = (current: T | undefined, previous: T | undefined, key: string) => void;

/** Load balancers cut watches as a matter of routine, so a shorter break is no outage. */
const shortestOutageMs = 3000;

/**
 * A live copy of the objects that match a selection, without their `managedFields`.
 * Its objects are shared: never change one.
 */
export class Cache<T extends KubeObject, Kept extends KubeObject = T> {
  readonly resource: Resource<T>;
  readonly #client: KubeClient;
  readonly #options: CacheOptions<T, Kept>;
  readonly #log: Logger;
  readonly #objects = new Map<string, Kept>();
  readonly #handlers = new Set<ChangeHandler<Kept>>();
  readonly #firstList = Promise.withResolvers<void>();
  /** The version of each remembered object that the watch has not reached yet. */
  readonly #ahead = new Map<string, bigint>();
  #position: bigint | undefined;
  #synced = false;
  #watchingSince: number | undefined;
  #brokenAt: number | undefined;

  constructor(client: KubeClient, resource: Resource<T>, options: CacheOptions<T, Kept>) {
    this.resource = resource;
    this.#client = client;
    this.#options = options;
    this.#log = options.log.child({ resource: resource.plural });
  }

  /** Whether the first list has arrived, and its handlers have run. */
  get synced(): boolean {
    return this.#synced;
  }

  /** Since when, in monotonic time, changes have arrived with no outage. Undefined while the watch is down. */
  get watchingSince(): number | undefined {
    return this.#brokenAt === undefined ? this.#watchingSince : undefined;
  }

  get size(): number {
    return this.#objects.size;
  }

  get(key: string): Kept | undefined {
    return this.#objects.get(key);
  }

  list(): Kept[] {
    return [...this.#objects.values()];
  }

  /** Resolves when the cache has synced, or `signal` aborts. */
  whenSynced(signal: AbortSignal): Promise<void> {
    return Promise.race([this.#firstList.promise, aborted(signal)]);
  }

  /** Calls `handler` for each object that is here now, and after each change. Returns a function that ends that. */
  onChange(handler: ChangeHandler<Kept>): () => void {
    for (const [key, object] of this.#objects) handler(object, undefined, key);
    this.#handlers.add(handler);
    return () => void this.#handlers.delete(handler);
  }

  /** Returns a look-up of the objects for which `valuesOf` gives a value. Add it before the handlers that use it. */
  index(valuesOf: (object: Kept) => Iterable<string>): (value: string) => Kept[] {
    const index = new Map<string, Map<string, Kept>>();
    this.onChange((current, previous, key) => {
      for (const value of previous ? valuesOf(previous) : []) {
        index.get(value)?.delete(key);
        if (index.get(value)?.size === 0) index.delete(value);
      }
      if (!current) return;
      for (const value of valuesOf(current)) {
        index.set(value, (index.get(value) ?? new Map<string, Kept>()).set(key, current));
      }
    });
    return (value) => [...(index.get(value)?.values() ?? [])];
  }

  /**
   * Takes in the result of a write or a read at once, so that the next look does not act on the state before it.
   * The watch never moves the object back. The object must match the cache's selection.
   */
  remember(object: T): void {
    const key = keyOf(object.metadata);
    const version = versionOf(object.metadata.resourceVersion);
    if (version === undefined || this.#position === undefined) return;
    if (version <= this.#position || version <= (this.#ahead.get(key) ?? 0n)) return;
    this.#ahead.set(key, version);
    this.#set(key, this.#keep(object));
  }

  /** Keeps the cache current until `signal` aborts. It outlasts every failure of the API server. */
  async run(signal: AbortSignal): Promise<void> {
    const clock = this.#options.clock ?? systemClock;
    let snapshot = new Map<string, Kept>();
    for await (const seen of listWatch(this.#client, this.resource, this.#options, clock, signal)) {
      switch (seen.type) {
        case "listing":
          snapshot = new Map();
          // The list includes every earlier write, even if versions have gone back since.
          this.#ahead.clear();
          break;
        case "page":
          for (const item of seen.items) snapshot.set(keyOf(item.metadata), this.#keep(item));
          break;
        case "listed":
          this.#replaceAll(snapshot, versionOf(seen.resourceVersion));
          snapshot = new Map();
          break;
        case "watching":
          if (clock.monotonic() - (this.#brokenAt ?? Infinity) > shortestOutageMs) this.#watchingSince = undefined;
          this.#watchingSince ??= clock.monotonic();
          this.#brokenAt = undefined;
          break;
        case "changed":
        case "deleted":
          this.#advance(seen.object, seen.type === "deleted");
          break;
        case "failed":
          this.#brokenAt ??= clock.monotonic();
          this.#report(seen.error, Math.round(seen.retryInMs));
      }
    }
    this.#watchingSince = undefined;
  }

  #report(err: unknown, retryInMs: number): void {
    if (hasStatus(err, 410)) this.#log.debug("watch expired, listing again");
    else if (isNotFound(err))
      this.#log.error({ err, retryInMs }, "the cluster does not serve this kind: install its CRD");
    else this.#log.warn({ err, retryInMs }, "watch failed");
  }

  #advance(object: T, deleted: boolean): void {
    const key = keyOf(object.metadata);
    this.#position = versionOf(object.metadata.resourceVersion);
    if (!this.#isAhead(key)) this.#set(key, deleted ? undefined : this.#keep(object));
  }

  #replaceAll(snapshot: Map<string, Kept>, version: bigint | undefined): void {
    this.#position = version;
    // Handlers run once the whole snapshot is in place, so none sees a mixture of two times.
    const changes: [string, Kept | undefined][] = [];
    for (const key of new Set([...this.#objects.keys(), ...snapshot.keys()])) {
      const [previous, current] = [this.#objects.get(key), snapshot.get(key)];
      if (!this.#isAhead(key) && this.#store(key, current)) changes.push([key, previous]);
    }
    for (const [key, previous] of changes) this.#notify(key, previous);
    this.#synced = true;
    this.#firstList.resolve();
  }

  #isAhead(key: string): boolean {
    const version = this.#ahead.get(key);
    if (version !== undefined && this.#position !== undefined && version > this.#position) return true;
    this.#ahead.delete(key);
    return false;
  }

  #set(key: string, current: Kept | undefined): void {
    const previous = this.#objects.get(key);
    if (this.#store(key, current)) this.#notify(key, previous);
  }

  /** Returns whether anything changed. */
  #store(key: string, current: Kept | undefined): boolean {
    if (!current) return this.#objects.delete(key);
    if (this.#objects.get(key)?.metadata.resourceVersion === current.metadata.resourceVersion) return false;
    this.#objects.set(key, current);
    return true;
  }

  #notify(key: string, previous: Kept | undefined): void {
    const current = this.#objects.get(key);
    for (const handler of this.#handlers) {
      try {
        handler(current, previous, key);
      } catch (err) {
        this.#log.error({ err, key }, "change handler failed");
      }
    }
  }

  #keep(object: T): Kept {
    const { managedFields: _, ...metadata } = object.metadata as T["metadata"] & { managedFields?: unknown };
    const slim = { ...object, metadata };
    return this.#options.transform ? this.#options.transform(slim) : (slim as KubeObject as Kept);
  }
}
