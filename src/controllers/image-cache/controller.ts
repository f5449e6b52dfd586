import { isDeepStrictEqual } from "node:util";
import { imageCacheKind, type ImageCache, type ImageCacheStatus, type NodeImage } from "../../api/v1alpha1/index.ts";
import { Cache } from "../../kube/cache.ts";
import { findCondition } from "../../reconcile/conditions.ts";
import { Controller, type Requeue } from "../../reconcile/controller.ts";
import type { Runnable } from "../../reconcile/run-together.ts";
import type { Context } from "../context.ts";
import { ownerNames, ownerOf, removeRequest } from "../rollout/requests.ts";
import { writeEach } from "../rollout/starter.ts";
import { Rollout } from "./rollout.ts";
import { Sources } from "./sources.ts";
import { startupTaintController } from "./startup-taint.ts";
import { statusOf, statusWithoutSources } from "./status.ts";
import { targetOf } from "./target.ts";

/** A plan visits every node. Plans that are this far apart for each node take the same share of time in any fleet. */
const planPauseMsPerNode = 0.2;
/** A status whose reason stays the same is written at most this often. */
const statusIntervalMs = 1000;
/** How long a first list of workloads or pods may take before the status says so. */
const listPatienceMs = 10_000;
/** Timers are monotonic and a schedule is not, so a step of the wall clock delays a run by at most this. */
const longestScheduleWaitMs = 10 * 60_000;

interface Run extends Context {
  imageCaches: Cache<ImageCache>;
  sources: Sources;
  /** The NodeImages that have a request of this cache. */
  holdersOf: (name: string) => NodeImage[];
  memory: Map<string, { rollout: Rollout; plannedAt: number; publishedAt: number }>;
  replan: (name: string) => void;
}

export function setUpImageCaches(context: Context): Runnable[] {
  const { client, nodes, nodeImages, log, metrics, clock } = context;
  const imageCaches = new Cache(client, imageCacheKind, { log, clock });
  const sources = new Sources(context, imageCaches);
  const holdersOf = nodeImages.index((nodeImage) => ownerNames(imageCacheKind, nodeImage));
  const run: Run = { ...context, imageCaches, sources, holdersOf, memory: new Map(), replan };
  const controller = new Controller({
    name: "imagecache",
    reconcile: (name, signal) => reconcile(name, run, signal),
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
    .watch(nodes, (node, previous, nodeName) => {
      const sameChoice = node && previous && isDeepStrictEqual(node.metadata.labels, previous.metadata.labels);
      for (const [name, { rollout }] of run.memory) if (rollout.observe(nodeName) || !sameChoice) replan(name);
      return [];
    })
    .watch(nodeImages, (nodeImage, previous, nodeName) => {
      for (const [name, { rollout }] of run.memory) if (rollout.observe(nodeName)) replan(name);
      if (nodeImage?.metadata.generation === previous?.metadata.generation) return [];
      // This finds the requests of a cache that was deleted while no controller ran, so no finalizer is needed.
      for (const name of ownerNames(imageCacheKind, nodeImage)) {
        if (!run.memory.get(name)?.rollout.has(nodeName)) replan(name);
      }
      return [];
    });
  return [imageCaches, sources, controller, startupTaintController(context, imageCaches, sources)];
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
  const unlisted = sources.unlisted(cache.spec);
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
  const leavers = cache.spec.suspend ? [] : run.holdersOf(name).filter(({ metadata }) => !rollout.has(metadata.name));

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

/** The monotonic time from which `next` may be written; Infinity if it need not be. */
function statusDue(stored: ImageCacheStatus | undefined, next: ImageCacheStatus, publishedAt: number): number {
  if (isDeepStrictEqual(stored, next)) return Infinity;
  const news = stored?.observedGeneration !== next.observedGeneration || reasonOf(stored) !== reasonOf(next);
  return news ? -Infinity : publishedAt + statusIntervalMs;
}

function withdraw(name: string, holders: NodeImage[], run: Run, signal: AbortSignal): Promise<void> {
  return writeEach(holders, (nodeImage) => removeRequest(run, nodeImage, ownerOf(imageCacheKind, name), signal));
}

async function publish(cache: ImageCache, status: ImageCacheStatus, run: Run, signal: AbortSignal): Promise<void> {
  const { client, imageCaches, events } = run;
  if (isDeepStrictEqual(status, cache.status)) return;
  imageCaches.remember(await client.replace(imageCacheKind, { ...cache, status }, { subresource: "status", signal }));
  const holding = status.conditions?.find((condition) => condition.status === "True");
  if (holding && holding.reason !== reasonOf(cache.status)) {
    events.record(cache, holding.type === "Stalled" ? "Warning" : "Normal", holding.reason, holding.message);
  }
}

function reasonOf(status: ImageCacheStatus | undefined): string | undefined {
  return findCondition(status?.conditions, "Ready")?.reason;
}
