// What caches depend on: workloads, service accounts, pods, RuntimeClasses and the namespaces' limits. All but the
// limits are watched only while some cache needs them, and only in its namespaces.
import { isDeepStrictEqual } from "node:util";
import {
  imageCachePolicyKind,
  workloadKinds,
  type AnyImageCache,
  type ImageCachePolicy,
  type ImageCacheSpec,
  type WorkloadReference,
} from "../../api/v1alpha1/index.ts";
import { Cache } from "../../kube/cache.ts";
import { keyOf, type KubeObject, type Resource } from "../../kube/resource.ts";
import { aborted } from "../../time/clock.ts";
import type { Dependencies } from "../context.ts";
import { matchesLabels } from "../rollout/node-choice.ts";
import type { Caches } from "./caches.ts";
import { confine } from "./confine.ts";
import { limitsOf, type Limits } from "./limits.ts";
import { needsOf, podSpecOf, type PodNeeds, type WorkloadSpec } from "./pod-template.ts";
import { runtimeClasses, type Scheduling } from "./runtime-class.ts";

type Kind = (typeof workloadKinds)[number] | "Pod" | "ServiceAccount" | "RuntimeClass";
export type PodSelector = NonNullable<ImageCacheSpec["podSelector"]>;

/** A kind, in one namespace if it has them. */
interface Place {
  readonly kind: Kind;
  readonly namespace?: string;
}

/** The parts of these kinds that we read. */
interface Source extends KubeObject {
  spec?: WorkloadSpec;
  status?: { conditions?: { type: string; status: string }[] };
  imagePullSecrets?: { name?: string }[];
  scheduling?: Scheduling;
}

/** All that is kept. */
interface Trimmed extends KubeObject {
  /** Of a workload. */
  needs?: PodNeeds;
  /** Of a Job. */
  finished?: boolean;
  /** Of a pod. */
  nodeName?: string;
  /** Of a service account. */
  secretNames?: string[];
  /** Of a RuntimeClass. */
  scheduling?: Scheduling;
}

interface Watch {
  readonly objects: Cache<Source, Trimmed>;
  readonly startedAt: number;
  readonly stop: AbortController;
}

const apiVersions: Record<Exclude<Kind, "RuntimeClass">, string> = {
  Deployment: "apps/v1",
  StatefulSet: "apps/v1",
  DaemonSet: "apps/v1",
  Job: "batch/v1",
  CronJob: "batch/v1",
  Pod: "v1",
  ServiceAccount: "v1",
};

const livePods = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

export class Sources {
  /** The caller runs it. */
  readonly policies: Cache<ImageCachePolicy>;
  readonly #dependencies: Dependencies;
  readonly #caches: Caches;
  readonly #cachesAt: (place: string) => AnyImageCache[];
  readonly #watches = new Map<string, Watch>();
  readonly #running = new Set<Promise<void>>();
  readonly #handlers: ((cacheKey: string) => void)[] = [];

  constructor(dependencies: Dependencies, caches: Caches) {
    const { client, log, clock } = dependencies;
    this.#dependencies = dependencies;
    this.#caches = caches;
    this.#cachesAt = caches.index((cache) => placesOf(cache).map(placeKey));
    this.policies = new Cache(client, imageCachePolicyKind, { log, clock });
  }

  /** Calls `handler` when a cache's images, Secrets or nodes may have changed. */
  onChange(handler: (cacheKey: string) => void): void {
    this.#handlers.push(handler);
  }

  /** What a cache needs that has not been listed yet. Until there is none, the look-ups below know too little. */
  unlisted(cache: AnyImageCache): (Place & { waitedMs: number })[] {
    const now = this.#dependencies.clock.monotonic();
    return placesOf(cache).flatMap((place) => {
      const watch = this.#watches.get(placeKey(place));
      return watch?.objects.synced ? [] : [{ ...place, waitedMs: now - (watch?.startedAt ?? now) }];
    });
  }

  /** In a fixed order, so that a new leader writes the same requests. */
  workloadsOf(reference: WorkloadReference): { title: string; needs: PodNeeds }[] {
    const { namespace, name } = reference;
    return kindsOf(reference).flatMap((kind) => {
      const objects = this.#objectsAt({ kind, namespace });
      const candidates = name ? [objects?.get(keyOf({ namespace, name }))] : (objects?.list() ?? []);
      return candidates
        .filter((each) => chooses(reference, each))
        .flatMap((each) => (each?.needs ? [{ title: `${kind} ${keyOf(each.metadata)}`, needs: each.needs }] : []))
        .sort((a, b) => (a.title < b.title ? -1 : 1));
    });
  }

  secretsOfAccount(namespace: string, name: string): string[] {
    return this.#objectsAt({ kind: "ServiceAccount", namespace })?.get(keyOf({ namespace, name }))?.secretNames ?? [];
  }

  /** Undefined if there is no such class. */
  schedulingOf(runtimeClassName: string): Scheduling | undefined {
    return this.#objectsAt({ kind: "RuntimeClass" })?.get(runtimeClassName)?.scheduling;
  }

  nodesOf(selector: PodSelector): string[] {
    const pods = this.#objectsAt({ kind: "Pod", namespace: selector.namespace })?.list() ?? [];
    return pods.flatMap((pod) => chosenNode(selector, pod) ?? []);
  }

  limitsOf(namespace: string): Limits {
    return limitsOf(namespace, this.policies.list());
  }

  async run(signal: AbortSignal): Promise<void> {
    const unsubscribe = this.#caches.onChange((current, previous) => {
      for (const place of current ? placesOf(current) : []) {
        if (!this.#watches.has(placeKey(place))) this.#open(place);
      }
      for (const key of previous ? placesOf(previous).map(placeKey) : []) {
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

  #objectsAt(place: Place): Cache<Source, Trimmed> | undefined {
    return this.#watches.get(placeKey(place))?.objects;
  }

  #open(place: Place): void {
    const { client, log, clock } = this.#dependencies;
    const { kind, namespace } = place;
    const fieldSelector = kind === "Pod" ? livePods : undefined;
    const transform = (object: Source) => trim(kind, object);
    const objects = new Cache(client, resourceOf(kind), { namespace, fieldSelector, transform, log, clock });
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
    for (const cache of this.#cachesAt(placeKey(place))) {
      if (concerns(confine(cache).spec)) for (const handler of this.#handlers) handler(keyOf(cache.metadata));
    }
  }
}

function resourceOf(kind: Kind): Resource<Source> {
  if (kind === "RuntimeClass") return runtimeClasses;
  return { apiVersion: apiVersions[kind], kind, plural: `${kind.toLowerCase()}s`, namespaced: true };
}

function placesOf(cache: AnyImageCache): Place[] {
  const { workloads = [], groups = [], podSelector } = confine(cache).spec;
  const places: Place[] = workloads.flatMap((each) => {
    const kinds: Kind[] = each.usePullSecrets === false ? kindsOf(each) : [...kindsOf(each), "ServiceAccount"];
    return kinds.map((kind) => ({ kind, namespace: each.namespace }));
  });
  if (workloads.length > 0 || groups.some(({ placement }) => placement.runtimeClassName)) {
    places.push({ kind: "RuntimeClass" });
  }
  return podSelector ? [...places, { kind: "Pod", namespace: podSelector.namespace }] : places;
}

function kindsOf({ kind }: WorkloadReference): Kind[] {
  return kind ? [kind] : [...workloadKinds];
}

function placeKey({ kind, namespace = "" }: Place): string {
  return `${kind}/${namespace}`;
}

function affects({ workloads = [], podSelector }: ImageCacheSpec, kind: Kind, current?: Trimmed, previous?: Trimmed) {
  if (kind === "Pod") return !!podSelector && chosenNode(podSelector, current) !== chosenNode(podSelector, previous);
  if (kind === "ServiceAccount") return !isDeepStrictEqual(current?.secretNames ?? [], previous?.secretNames ?? []);
  if (kind === "RuntimeClass") return !isDeepStrictEqual(current?.scheduling, previous?.scheduling);
  return workloads.some((reference) => {
    const [now, before] = [current, previous].map((each) => (chooses(reference, each) ? each?.needs : undefined));
    return !isDeepStrictEqual(now, before);
  });
}

/** Finished Jobs pile up, each with the image of its day, so labels do not choose them. */
function chooses({ name, labelSelector = {} }: WorkloadReference, workload: Trimmed | undefined): boolean {
  if (!workload) return false;
  return name
    ? workload.metadata.name === name
    : !workload.finished && matchesLabels(labelSelector, workload.metadata.labels);
}

function chosenNode(selector: PodSelector, pod: Trimmed | undefined): string | undefined {
  return pod && matchesLabels(selector, pod.metadata.labels) ? pod.nodeName : undefined;
}

function trim(kind: Kind, { metadata: all, spec, status, imagePullSecrets = [], scheduling = {} }: Source): Trimmed {
  const { name, namespace, resourceVersion, labels } = all;
  const metadata = { name, namespace, resourceVersion, labels };
  if (kind === "Pod") return { metadata, nodeName: spec?.nodeName };
  if (kind === "ServiceAccount") return { metadata, secretNames: imagePullSecrets.flatMap((each) => each.name ?? []) };
  if (kind === "RuntimeClass") return { metadata, scheduling };
  const finished = status?.conditions?.some(
    (each) => ["Complete", "Failed"].includes(each.type) && each.status === "True",
  );
  return { metadata, needs: needsOf(podSpecOf(spec)), finished };
}
