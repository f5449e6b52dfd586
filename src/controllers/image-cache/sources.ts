// The workloads and pods that caches name. A kind is watched in a namespace only while some cache needs it there.
import { isDeepStrictEqual } from "node:util";
import type { ImageCache, ImageCacheSpec, WorkloadReference } from "../../api/v1alpha1/index.ts";
import { Cache } from "../../kube/cache.ts";
import { keyOf, type KubeObject, type Resource } from "../../kube/resource.ts";
import { aborted } from "../../time/clock.ts";
import type { Dependencies } from "../context.ts";
import { matchesLabels } from "../rollout/node-choice.ts";

type Kind = WorkloadReference["kind"] | "Pod";
export type PodSelector = NonNullable<ImageCacheSpec["podSelector"]>;

/** A kind in one namespace. */
interface Place {
  readonly kind: Kind;
  readonly namespace: string;
}

/** The parts of a pod's, a workload's and a CronJob's spec that we read. */
interface Spec {
  nodeName?: string;
  initContainers?: { image?: string }[];
  containers?: { image?: string }[];
  template?: { spec?: Spec };
  jobTemplate?: { spec?: Spec };
}
type Source = KubeObject & { spec?: Spec };

/** All that is kept: a workload's images, or a pod's labels and node. */
interface Trimmed extends KubeObject {
  images?: string[];
  nodeName?: string;
}

interface Watch {
  readonly objects: Cache<Source, Trimmed>;
  readonly startedAt: number;
  readonly stop: AbortController;
}

const apiVersions: Record<Kind, string> = {
  Deployment: "apps/v1",
  StatefulSet: "apps/v1",
  DaemonSet: "apps/v1",
  Job: "batch/v1",
  CronJob: "batch/v1",
  Pod: "v1",
};

const livePods = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

export class Sources {
  readonly #dependencies: Dependencies;
  readonly #imageCaches: Cache<ImageCache>;
  readonly #cachesAt: (place: string) => ImageCache[];
  readonly #watches = new Map<string, Watch>();
  readonly #running = new Set<Promise<void>>();
  readonly #handlers: ((cacheName: string) => void)[] = [];

  constructor(dependencies: Dependencies, imageCaches: Cache<ImageCache>) {
    this.#dependencies = dependencies;
    this.#imageCaches = imageCaches;
    this.#cachesAt = imageCaches.index(({ spec }) => placesOf(spec).map(placeKey));
  }

  /** Calls `handler` when a cache's images or nodes may have changed. */
  onChange(handler: (cacheName: string) => void): void {
    this.#handlers.push(handler);
  }

  /** What a cache needs that has not been listed yet. Until there is none, the look-ups below know too little. */
  unlisted(spec: ImageCacheSpec): (Place & { waitedMs: number })[] {
    const now = this.#dependencies.clock.monotonic();
    return placesOf(spec).flatMap((place) => {
      const watch = this.#watches.get(placeKey(place));
      return watch?.objects.synced ? [] : [{ ...place, waitedMs: now - (watch?.startedAt ?? now) }];
    });
  }

  /** Undefined if there is no such workload. */
  imagesOf(workload: WorkloadReference): string[] | undefined {
    return this.#watches.get(placeKey(workload))?.objects.get(keyOf(workload))?.images;
  }

  nodesOf(selector: PodSelector): string[] {
    const pods = this.#watches.get(placeKey({ kind: "Pod", namespace: selector.namespace }))?.objects.list() ?? [];
    return pods.flatMap((pod) => chosenNode(selector, pod) ?? []);
  }

  async run(signal: AbortSignal): Promise<void> {
    const unsubscribe = this.#imageCaches.onChange((current, previous) => {
      for (const place of current ? placesOf(current.spec) : []) {
        if (!this.#watches.has(placeKey(place))) this.#open(place);
      }
      for (const key of previous ? placesOf(previous.spec).map(placeKey) : []) {
        if (this.#cachesAt(key).length > 0) continue;
        this.#watches.get(key)?.stop.abort();
        this.#watches.delete(key);
      }
    });
    await aborted(signal);
    unsubscribe();
    for (const { stop } of this.#watches.values()) stop.abort();
    await Promise.all(this.#running);
  }

  #open(place: Place): void {
    const { client, log, clock } = this.#dependencies;
    const { kind, namespace } = place;
    const plural = `${kind.toLowerCase()}s`;
    const resource: Resource<Source> = { apiVersion: apiVersions[kind], kind, plural, namespaced: true };
    const trimming = kind === "Pod" ? { fieldSelector: livePods, transform: trimPod } : { transform: trimWorkload };
    const objects = new Cache(client, resource, { namespace, ...trimming, log, clock });
    const stop = new AbortController();
    this.#watches.set(placeKey(place), { objects, startedAt: clock.monotonic(), stop });

    objects.onChange((current, previous) => {
      if (objects.synced) this.#notify(place, (spec) => affects(spec, kind, current, previous));
    });
    const listed = objects.whenSynced(stop.signal).then(() => this.#notify(place, () => true));
    const running: Promise<void> = Promise.all([objects.run(stop.signal), listed]).then(
      () => void this.#running.delete(running),
    );
    this.#running.add(running);
  }

  #notify(place: Place, concerns: (spec: ImageCacheSpec) => boolean): void {
    for (const { metadata, spec } of this.#cachesAt(placeKey(place))) {
      if (concerns(spec)) for (const handler of this.#handlers) handler(metadata.name);
    }
  }
}

function placesOf({ workloads = [], podSelector }: ImageCacheSpec): Place[] {
  return podSelector ? [...workloads, { kind: "Pod", namespace: podSelector.namespace }] : workloads;
}

function placeKey({ kind, namespace }: Place): string {
  return `${kind}/${namespace}`;
}

function affects({ workloads = [], podSelector }: ImageCacheSpec, kind: Kind, current?: Trimmed, previous?: Trimmed) {
  if (kind === "Pod") return !!podSelector && chosenNode(podSelector, current) !== chosenNode(podSelector, previous);
  const { name } = (current ?? previous)?.metadata ?? {};
  return workloads.some((each) => each.name === name) && !isDeepStrictEqual(current?.images, previous?.images);
}

function chosenNode(selector: PodSelector, pod: Trimmed | undefined): string | undefined {
  return pod && matchesLabels(selector, pod.metadata.labels) ? pod.nodeName : undefined;
}

function trimPod({ metadata: { name, namespace, resourceVersion, labels }, spec }: Source): Trimmed {
  return { metadata: { name, namespace, resourceVersion, labels }, nodeName: spec?.nodeName };
}

function trimWorkload({ metadata: { name, namespace, resourceVersion }, spec }: Source): Trimmed {
  const { initContainers = [], containers = [] } = (spec?.jobTemplate?.spec ?? spec)?.template?.spec ?? {};
  // A template may hold a blank, for an admission plugin to fill in.
  const images = [...initContainers, ...containers].flatMap(({ image }) => image?.trim() || []);
  return { metadata: { name, namespace, resourceVersion }, images };
}
