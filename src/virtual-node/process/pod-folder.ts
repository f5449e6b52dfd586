// Taking over, releasing and removing a pod's folder. None of this needs the pod itself.
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import type { Machine } from "./context.ts";
import { isUid, PodPaths } from "./layout.ts";
import { removeWithMounts } from "./linux/mounts.ts";
import { bootId } from "./linux/processes.ts";
import { detach } from "./network/attachment.ts";
import { killRun, removeRun, retireRun } from "./runtime/clean-up.ts";
import { wasSupervised } from "./runtime/supervisor.ts";
import { readRecord, type PodRecord } from "./state.ts";

export type Found = Awaited<ReturnType<typeof readRecord>>;

/** Changes nothing. Rejects if a pod is of a newer version, or of the other isolation. */
export async function readPods(folder: string, isolation: PodRecord["isolation"]): Promise<Map<string, Found>> {
  const pods = new Map<string, Found>();
  for (const entry of await readdir(folder, { withFileTypes: true })) {
    if (!entry.isDirectory() || !isUid(entry.name)) continue;
    const found = await readRecord(new PodPaths(join(folder, entry.name)).state);
    if (typeof found === "object" && found.isolation !== isolation) {
      throw new Error(
        `${folder} has pods with isolation = "${found.isolation}": delete the node's pods before you change it`,
      );
    }
    pods.set(entry.name, found);
  }
  return pods;
}

/** Undoes what an agent's end left half done. Without a record, all the pod's processes are killed. */
export async function recoverPod(
  { isolation }: Machine,
  paths: PodPaths,
  record: PodRecord | undefined,
): Promise<void> {
  const containers = [...(record?.containers.values() ?? [])];
  for (const container of containers) {
    const { run } = container;
    if (run?.bootId !== bootId() || run.exit || (await wasSupervised(paths.run(run.id)))) continue;
    // It was recorded, and never began.
    Object.assign(container, { step: "Unpacked", run: container.previous, previous: undefined });
  }
  const runs = containers.flatMap(({ run, previous }) => [run, previous]);
  for (const folder of await paths.runs()) {
    const run = runs.find((each) => each?.id === folder.id);
    if (run && !run.exit) continue;
    await killRun(folder, isolation);
    await (run ? retireRun(folder) : removeRun(folder));
  }
}

/** Leaves the record and the logs. */
export async function releasePod(
  { isolation, images, config }: Machine,
  paths: PodPaths,
  signal: AbortSignal,
): Promise<void> {
  await isolation.removeMemory(paths);
  for (const run of await paths.runs()) await retireRun(run);
  await removeWithMounts(paths.volumes);
  // A full disk can stop the one, and a broken plugin the other, and neither may hold up the other.
  try {
    await images.release(paths.uid, signal);
  } finally {
    await detach(paths, config.cni, signal);
  }
  await removeWithMounts(paths.namespaces);
}

export async function removePodFolder(machine: Machine, paths: PodPaths, signal: AbortSignal): Promise<void> {
  for (const run of await paths.runs()) await killRun(run, machine.isolation);
  await releasePod(machine, paths, signal);
  await removeWithMounts(paths.dir);
}
