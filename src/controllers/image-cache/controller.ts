import { isDeepStrictEqual } from "node:util";
import {
  cacheKindIn,
  entryLimitProblem,
  findRequest,
  type AnyImageCache,
  type ImageCacheStatus,
  type NodeImage,
} from "../../api/v1alpha1/index.ts";
import type { Node } from "../../kube/builtin.ts";
import { keyOf, parseKey } from "../../kube/resource.ts";
import { findCondition } from "../../reconcile/conditions.ts";
import { Controller, type Requeue } from "../../reconcile/controller.ts";
import type { Runnable } from "../../reconcile/run-together.ts";
import type { Context } from "../context.ts";
import { removeRequest } from "../rollout/requests.ts";
import { writeEach } from "../rollout/starter.ts";
import { cacheKeys, Caches, ownerOfCache } from "./caches.ts";
import { excesses, mayUse } from "./limits.ts";
import { eventsFor } from "./events.ts";
import { cacheMetrics } from "./metrics.ts";
import { Rollout } from "./rollout.ts";
import { Sources } from "./sources.ts";
import { startupTaintController } from "./startup-taint.ts";
import { statusOf, statusWithoutSources } from "./status.ts";
import { requestFor, targetOf, type Target } from "./target.ts";

/** A plan visits every node. Plans that are this far apart for each node take the same share of time in any fleet. */
const planPauseMsPerNode = 0.2;
/** A status whose reason stays the same is written at most this often. */
const statusIntervalMs = 1000;
/** How long a first list of workloads or pods may take before the status says so. */
const listPatienceMs = 10_000;
/** Timers are monotonic and a schedule is not, so a step of the wall clock delays a run by at most this. */
const longestScheduleWaitMs = 10 * 60_000;
const turnWaitMs = 50;

interface Run extends Context {
  imageCaches: Caches;
  sources: Sources;
  /** The NodeImages that have a request of this cache. */
  holdersOf: (name: string) => NodeImage[];
  memory: Map<string, { rollout: Rollout; plannedAt: number; publishedAt: number }>;
  /** The namespaces of the reconciles that are running. */
  busy: Set<string>;
  replan: (name: string) => void;
}

export function setUpImageCaches(context: Context): Runnable[] {
  const { nodes, nodeImages, log, metrics, clock } = context;
  const imageCaches = new Caches(context);
  const sources = new Sources(context, imageCaches);
  const holdersOf = nodeImages.index(cacheKeys);
  const run: Run = { ...context, imageCaches, sources, holdersOf, memory: new Map(), busy: new Set(), replan };
  const controller = new Controller({
    name: "imagecache",
    reconcile: (name, signal) => inTurn(name, run, signal),
    log,
    metrics,
    clock,
  });

  function replan(name: string): void {
    const plannedAt = run.memory.get(name)?.plannedAt ?? -Infinity;
    controller.enqueue(name, plannedAt + nodes.size * planPauseMsPerNode - clock.monotonic());
  }

  sources.onChange(replan);
  controller
    .watch(imageCaches, (_cache, _previous, name) => {
      replan(name);
      return [];
    })
    .watch(sources.policies, () => imageCaches.parts[1].list().map(({ metadata }) => keyOf(metadata)))
    .watch(nodes, (node, previous, nodeName) => {
      const sameChoice = node && previous && isDeepStrictEqual(chosenBy(node), chosenBy(previous));
      for (const [name, { rollout }] of run.memory) if (rollout.observe(nodeName) || !sameChoice) replan(name);
      return [];
    })
    .watch(nodeImages, (nodeImage, previous, nodeName) => {
      for (const [name, { rollout }] of run.memory) if (rollout.observe(nodeName)) replan(name);
      if (nodeImage?.metadata.generation === previous?.metadata.generation) return [];
      // This finds the requests of a cache that was deleted while no controller ran, so no finalizer is needed.
      for (const name of cacheKeys(nodeImage)) {
        if (!run.memory.get(name)?.rollout.has(nodeName)) replan(name);
      }
      return [];
    });
  const startupTaint = startupTaintController(context, imageCaches, sources);
  return [
    ...imageCaches.parts,
    sources.policies,
    sources,
    controller,
    startupTaint,
    cacheMetrics(metrics, imageCaches),
  ];
}

function chosenBy({ metadata, spec }: Node) {
  return [metadata.labels, spec?.taints];
}

/** A namespace has one worker at a time. So it leaves the others theirs, and two of its caches never take the same quota. */
async function inTurn(name: string, run: Run, signal: AbortSignal): Promise<Requeue> {
  const { namespace } = parseKey(name);
  if (!namespace) return reconcileOrExpire(name, run, signal);
  if (run.busy.has(namespace)) return { afterMs: turnWaitMs };
  run.busy.add(namespace);
  return reconcileOrExpire(name, run, signal).finally(() => run.busy.delete(namespace));
}

async function reconcileOrExpire(name: string, run: Run, signal: AbortSignal): Promise<Requeue> {
  const cache = run.imageCaches.get(name);
  const ttl = cache?.spec.ttlSecondsAfterCreation;
  if (!cache || ttl === undefined || cache.metadata.deletionTimestamp) return reconcile(name, run, signal);
  const { namespace, uid, resourceVersion, creationTimestamp = "" } = cache.metadata;
  const leftMs = () => Date.parse(creationTimestamp) + ttl * 1000 - run.clock.now();
  if (leftMs() > 0) {
    const requeue = await reconcile(name, run, signal);
    return { afterMs: Math.max(0, Math.min(requeue?.afterMs ?? Infinity, leftMs(), longestScheduleWaitMs)) };
  }
  // An edit that we have not seen may have raised the TTL.
  await run.client.delete(cacheKindIn(namespace), name, { preconditions: { uid, resourceVersion }, signal });
  run.log.info({ cache: name }, "deleted a cache at its TTL");
  return undefined;
}

async function reconcile(name: string, run: Run, signal: AbortSignal): Promise<Requeue> {
  const { imageCaches, sources, clock } = run;
  const cache = imageCaches.get(name);
  if (!cache || cache.metadata.deletionTimestamp) {
    run.memory.delete(name);
    await withdraw(name, run.holdersOf(name), run, signal);
    return undefined;
  }

  // Going ahead without them would take their images off every node.
  const unlisted = sources.unlisted(cache);
  if (unlisted.length > 0) {
    const afterMs = listPatienceMs - Math.max(...unlisted.map(({ waitedMs }) => waitedMs));
    if (afterMs > 0) return { afterMs };
    await publish(cache, statusWithoutSources(cache, unlisted, clock.now()), run, signal);
    return undefined;
  }

  const target = targetOf(cache, sources, clock.now());
  const memory = run.memory.get(name) ?? { rollout: new Rollout(run, target), plannedAt: 0, publishedAt: -Infinity };
  run.memory.set(name, memory);
  memory.plannedAt = clock.monotonic();
  const { rollout } = memory;
  const plan = rollout.plan(target);
  const status = statusOf(target, plan, clock.now());
  const statusDueAt = statusDue(cache.status, status, memory.publishedAt);
  const leavers = run.holdersOf(name).filter((nodeImage) => {
    const left = !cache.spec.suspend && !rollout.keeps(nodeImage);
    return left || outstaysLimits(target, nodeImage, run.nodes.get(nodeImage.metadata.name));
  });

  const writes = [rollout.ask(plan, () => run.replan(name), signal), withdraw(name, leavers, run, signal)];
  const publishNow = statusDueAt <= memory.plannedAt;
  if (publishNow) {
    memory.publishedAt = memory.plannedAt;
    writes.push(publish(cache, status, run, signal));
  }
  // No write may outlast this reconcile, or the next plan would not know of it.
  await Promise.allSettled(writes);
  await Promise.all(writes);

  const dueAt = Math.min(memory.plannedAt + plan.recheckInMs, publishNow ? Infinity : statusDueAt);
  const { next } = target.runs;
  const untilRunMs = next === undefined ? Infinity : Math.min(next - clock.now(), longestScheduleWaitMs);
  const afterMs = Math.min(dueAt - clock.monotonic(), untilRunMs);
  return afterMs === Infinity ? undefined : { afterMs };
}

/** A request that no edit will replace, as in a suspended cache, must not keep what the platform has since taken away. */
function outstaysLimits(target: Target, nodeImage: NodeImage, node: Node | undefined): boolean {
  const { limits, spec, request } = target;
  const stored = limits && findRequest(nodeImage, request.owner);
  if (!stored || !node) return false;
  const hasMoreBytes = (stored.tenant?.maxBytes ?? 0) > (request.tenant?.maxBytes ?? 0);
  if (mayUse(limits, node) && !hasMoreBytes && excesses(limits, stored).length === 0) return false;
  return spec.suspend || entryLimitProblem(nodeImage.spec, requestFor(target, node)) !== undefined;
}

/** The monotonic time from which `next` may be written; Infinity if it need not be. */
function statusDue(stored: ImageCacheStatus | undefined, next: ImageCacheStatus, publishedAt: number): number {
  if (isDeepStrictEqual(stored, next)) return Infinity;
  const news = stored?.observedGeneration !== next.observedGeneration || reasonOf(stored) !== reasonOf(next);
  return news ? -Infinity : publishedAt + statusIntervalMs;
}

function withdraw(name: string, holders: NodeImage[], run: Run, signal: AbortSignal): Promise<void> {
  return writeEach(holders, (nodeImage) => removeRequest(run, nodeImage, ownerOfCache(name), signal));
}

async function publish(cache: AnyImageCache, status: ImageCacheStatus, run: Run, signal: AbortSignal): Promise<void> {
  const { client, imageCaches, events } = run;
  if (isDeepStrictEqual(status, cache.status)) return;
  const kind = cacheKindIn(cache.metadata.namespace);
  imageCaches.remember(await client.replace(kind, { ...cache, status }, { subresource: "status", signal }));
  for (const { type, reason, message } of eventsFor(cache.status, status)) events.record(cache, type, reason, message);
}

function reasonOf(status: ImageCacheStatus | undefined): string | undefined {
  return findCondition(status?.conditions, "Ready")?.reason;
}
