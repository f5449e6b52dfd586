import { randomUUID } from "node:crypto";
import { readdir, rename, rm, stat } from "node:fs/promises";
import { tryFileLock } from "../../linux/file-lock.ts";
import { unlessMissing } from "../../linux/missing.ts";
import type { WorkerPool } from "../../oci/workers/worker-pool.ts";
import type { Layout } from "./layout.ts";
import { readHolds, readIndex, readParts, removeHold } from "./records.ts";

const scratchLifeMs = 3600_000;

/** Frees the blobs and layers that no name and no hold refers to. */
export async function collectGarbage(
  layout: Layout,
  workers: WorkerPool,
  now: number,
  signal: AbortSignal,
): Promise<void> {
  await moveGarbageToTrash(layout, now, signal);

  using emptying = tryFileLock(layout.path("work", "trash.lock"));
  if (!emptying) return;
  for (const name of await readdir(layout.path("work", "trash"))) {
    await workers.run("remove", { path: layout.path("work", "trash", name) }, { signal });
  }
  for (const name of await readdir(layout.path("work", "scratch"))) {
    const path = layout.path("work", "scratch", name);
    if (now - ((await unlessMissing(stat(path)))?.mtimeMs ?? now) > scratchLifeMs) await rm(path, { force: true });
  }
}

/** A rename takes a layer away whole, and keeps the lock short. */
async function moveGarbageToTrash(layout: Layout, now: number, signal: AbortSignal): Promise<void> {
  using _lock = await layout.lock(signal);
  const live = { blobs: new Set<string>(), layers: new Set<string>() };
  const keep = (parts: { blobs: readonly string[]; layers: readonly string[] } | undefined) => {
    for (const blob of parts?.blobs ?? []) live.blobs.add(blob);
    for (const layer of parts?.layers ?? []) live.layers.add(layer);
  };
  for (const entry of await readIndex(layout)) {
    keep(await readParts(layout, entry));
    live.blobs.add(entry.annotations["dev.nodeimage.digest"]);
  }
  for (const hold of await readHolds(layout)) {
    if (hold.expires !== undefined && hold.expires < now) await removeHold(layout, hold.owner);
    else keep(hold);
  }

  for (const folder of ["blobs", "layers"] as const) {
    for (const algorithm of await readdir(layout.path(folder))) {
      for (const hex of await readdir(layout.path(folder, algorithm))) {
        if (live[folder].has(`${algorithm}:${hex}`)) continue;
        await rename(layout.path(folder, algorithm, hex), layout.path("work", "trash", randomUUID()));
      }
    }
  }
}
