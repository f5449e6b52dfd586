// What each pod uses of the node's memory and disk.
import { dirname, relative } from "node:path";
import type { PodPaths } from "../layout.ts";
import { diskUsage, type Measure } from "../linux/disk-usage.ts";
import type { PodWorker } from "../pod-worker.ts";
import { copiedImageBytes } from "../runtime/host.ts";
import { volumePath } from "../volumes/pod-volumes.ts";
import type { StorageUsage } from "./decisions.ts";

const sum = (amounts: Iterable<number>) => Iterator.from(amounts).reduce((total, amount) => total + amount, 0);

const emptyDirsOf = ({ pod, paths }: PodWorker) =>
  (pod.spec.volumes ?? [])
    .filter(({ emptyDir }) => emptyDir)
    .map((volume) => ({
      name: volume.name,
      path: volumePath(paths, volume),
      inMemory: volume.emptyDir?.medium === "Memory",
    }));

/** One walk for all pods, whose folders lie side by side. Gives a way to look a path up. */
async function walk(pod: PodPaths | undefined, paths: string[], measure: Measure, signal: AbortSignal) {
  const folder = dirname(pod?.dir ?? "/");
  // These are made of UIDs, IDs and volumes' names, so none has a character that `du` would quote.
  const found = await diskUsage(
    folder,
    paths.map((path) => relative(folder, path)),
    measure,
    signal,
  );
  return (path: string) => found.get(relative(folder, path)) ?? 0;
}

/** A container's figure is its latest run's writes and log. The total has earlier logs and the volumes on disk too. */
export async function storageUsage(workers: readonly PodWorker[], measure: Measure, signal: AbortSignal) {
  const pods = await Promise.all(
    workers.map(async (worker) => ({ worker, runs: await worker.paths.runs(), volumes: emptyDirsOf(worker) })),
  );
  const paths = pods.flatMap(({ runs, volumes }) => [
    ...runs.map(({ dir }) => dir),
    ...volumes.map(({ path }) => path),
  ]);
  // An image that is still being copied has no size yet, and must not count as the container's writes.
  const started = new Set(workers.flatMap(runIdsOf));
  const imageBytes = new Map<string, number>();
  for (const run of pods.flatMap(({ runs }) => runs)) {
    if (measure === "bytes") imageBytes.set(run.id, await copiedImageBytes(run));
  }
  const usedBy = await walk(workers[0]?.paths, paths, measure, signal);

  return pods.map(({ worker, runs, volumes }): StorageUsage & { worker: PodWorker } => {
    const ofRuns = new Map(
      runs
        .filter(({ id }) => started.has(id))
        .map(({ id, dir }) => [id, Math.max(0, usedBy(dir) - (imageBytes.get(id) ?? 0))]),
    );
    const onDisk = volumes.filter(({ inMemory }) => !inMemory).map(({ path }) => usedBy(path));
    return {
      worker,
      total: sum(ofRuns.values()) + sum(onDisk),
      containers: new Map(
        [...worker.containers].map(([name, { record }]) => [name, ofRuns.get(record.run?.id ?? "") ?? 0]),
      ),
      volumes: new Map(volumes.map(({ name, path }) => [name, usedBy(path)])),
    };
  });
}

const runIdsOf = ({ containers }: PodWorker) =>
  [...containers.values()].flatMap(({ record: { run, previous } }) =>
    [run, previous].flatMap((each) => each?.id ?? []),
  );

/** Files in a memory volume count as their writer's only while it runs, so a pod has at least what those hold. */
export async function memoryUsage(workers: readonly PodWorker[], signal: AbortSignal) {
  const volumesOf = (worker: PodWorker) =>
    emptyDirsOf(worker).flatMap(({ path, inMemory }) => (inMemory ? [path] : []));
  // With no memory left, `du` may not start.
  const usedBy = await walk(workers[0]?.paths, workers.flatMap(volumesOf), "bytes", signal).catch(() => () => 0);
  const usage: { worker: PodWorker; used: number }[] = [];
  for (const worker of workers) {
    let running = 0;
    for (const { live } of worker.containers.values()) running += (await live?.usage())?.workingSetBytes ?? 0;
    usage.push({ worker, used: Math.max(running, sum(volumesOf(worker).map(usedBy))) });
  }
  return usage;
}
