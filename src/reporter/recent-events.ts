import { hasStatus } from "../kube/api-error.ts";
import { events, type Event } from "../kube/builtin.ts";
import type { ChangeHandler } from "../kube/cache.ts";
import { listWatch } from "../kube/list-watch.ts";
import { keyOf } from "../kube/resource.ts";
import { runTogether } from "../reconcile/run-together.ts";
import { pause } from "../time/clock.ts";
import { copyOf, type Copy } from "./copy.ts";
import { eventKind } from "./kinds.ts";
import { watchedNamespaces, type Source, type SourceOptions } from "./source.ts";

export interface EventLimits {
  maxEvents: number;
  eventTtlSeconds: number;
}

interface Rank {
  time: number;
  /** Orders the Events of one second. */
  version: number;
}

const expiryCheckMs = 1000;

export function lastSeen({ series, lastTimestamp, eventTime, metadata }: Event): string | undefined {
  return series?.lastObservedTime ?? lastTimestamp ?? eventTime ?? metadata.creationTimestamp;
}

/** The newest Events that have not expired. A Cache would hold a whole storm in memory. */
export class RecentEvents implements Source {
  readonly kind = eventKind;
  readonly #options: SourceOptions & EventLimits;
  readonly #kept = new Map<string, Rank & { copy: Copy }>();
  readonly #handlers: ChangeHandler<Copy>[] = [];
  readonly #watches: { namespace: string | undefined; synced: boolean; open: boolean }[];

  constructor(options: SourceOptions & EventLimits) {
    this.#options = options;
    this.#watches = watchedNamespaces(eventKind, options).map((namespace) => ({
      namespace,
      synced: false,
      open: false,
    }));
  }

  get synced(): boolean {
    return this.#watches.every(({ synced }) => synced);
  }

  get watching(): boolean {
    return this.#watches.every(({ open }) => open);
  }

  list(): Copy[] {
    return [...this.#kept.values()].map(({ copy }) => copy);
  }

  onChange(handler: ChangeHandler<Copy>): void {
    this.#handlers.push(handler);
  }

  run(signal: AbortSignal): Promise<void> {
    const watches = this.#watches.map((watch) => ({ run: (shared: AbortSignal) => this.#follow(watch, shared) }));
    return runTogether([...watches, { run: (shared) => this.#expire(shared) }], signal);
  }

  async #follow(watch: { namespace: string | undefined; synced: boolean; open: boolean }, signal: AbortSignal) {
    const { client, log, clock } = this.#options;
    const { namespace } = watch;
    for await (const seen of listWatch(client, events, { namespace }, clock, signal)) {
      switch (seen.type) {
        case "listing":
          // No batch is taken until the list is whole, and by then what came back has merged with its removal.
          watch.synced = false;
          for (const [key, { copy }] of this.#kept) {
            if (namespace === undefined || copy.metadata.namespace === namespace) this.#set(key, undefined);
          }
          break;
        case "page":
          for (const event of seen.items) this.#offer(event);
          break;
        case "listed":
          watch.synced = true;
          break;
        case "watching":
          watch.open = true;
          break;
        case "changed":
          this.#offer(seen.object);
          break;
        case "deleted":
          this.#set(keyOf(seen.object.metadata), undefined);
          break;
        case "failed":
          watch.open = false;
          if (!hasStatus(seen.error, 410)) log.warn({ resource: events.plural, err: seen.error }, "watch failed");
      }
    }
  }

  async #expire(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      for (const [key, rank] of this.#kept) if (this.#isExpired(rank)) this.#set(key, undefined);
      await pause(this.#options.clock, expiryCheckMs, signal);
    }
  }

  #offer(event: Event): void {
    const key = keyOf(event.metadata);
    const rank = { time: Date.parse(lastSeen(event) ?? "") || 0, version: Number(event.metadata.resourceVersion) };
    if (this.#isExpired(rank)) return this.#set(key, undefined);
    if (!this.#kept.has(key) && this.#kept.size >= this.#options.maxEvents) {
      const [oldestKey, oldest] = this.#kept.entries().reduce((a, b) => (isOlder(b[1], a[1]) ? b : a));
      if (isOlder(rank, oldest)) return;
      this.#set(oldestKey, undefined);
    }
    this.#set(key, { ...rank, copy: copyOf(eventKind, event) });
  }

  #isExpired({ time }: Rank): boolean {
    return this.#options.clock.now() - time > this.#options.eventTtlSeconds * 1000;
  }

  #set(key: string, entry: (Rank & { copy: Copy }) | undefined): void {
    const previous = this.#kept.get(key);
    if (entry) this.#kept.set(key, entry);
    else if (!this.#kept.delete(key)) return;
    for (const handler of this.#handlers) handler(entry?.copy, previous?.copy, key);
  }
}

function isOlder(a: Rank, b: Rank): boolean {
  return a.time === b.time ? a.version < b.version : a.time < b.time;
}
