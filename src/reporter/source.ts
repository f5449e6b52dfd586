import { Cache, type ChangeHandler } from "../kube/cache.ts";
import type { KubeClient } from "../kube/client.ts";
import { runTogether, type Runnable } from "../reconcile/run-together.ts";
import type { Logger } from "../telemetry/logger.ts";
import type { Clock } from "../time/clock.ts";
import { copyOf, type Copy } from "./copy.ts";
import type { ReportedKind } from "./kinds.ts";

/** The live copies of one kind. */
export interface Source extends Runnable {
  readonly kind: ReportedKind;
  /** Whether every namespace has been listed. Before that, a full list would delete what is only not known yet. */
  readonly synced: boolean;
  /** Whether changes arrive now. */
  readonly watching: boolean;
  list(): Copy[];
  onChange(handler: ChangeHandler<Copy>): void;
}

export interface SourceOptions {
  client: KubeClient;
  /** Unset: all of them. */
  namespaces: readonly string[] | undefined;
  log: Logger;
  clock: Clock;
}

/** Each namespace has a watch of its own, so that Roles in those namespaces are all that the reporter needs. */
export function watchedNamespaces(kind: ReportedKind, { namespaces }: SourceOptions): readonly (string | undefined)[] {
  return kind.resource.namespaced && namespaces ? namespaces : [undefined];
}

export function watchKind(kind: ReportedKind, options: SourceOptions): Source {
  const { client, log, clock } = options;
  const caches = watchedNamespaces(kind, options).map(
    (namespace) =>
      new Cache(client, kind.resource, {
        namespace,
        // A page is parsed whole, and its size sets the peak of memory.
        pageSize: 200,
        transform: (object) => copyOf(kind, object),
        log,
        clock,
      }),
  );
  return {
    kind,
    get synced() {
      return caches.every((cache) => cache.synced);
    },
    get watching() {
      return caches.every((cache) => cache.watchingSince !== undefined);
    },
    list: () => caches.flatMap((cache) => cache.list()),
    onChange: (handler) => caches.forEach((cache) => cache.onChange(handler)),
    run: (signal) => runTogether(caches, signal),
  };
}
