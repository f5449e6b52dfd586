// Each of these is safe to repeat, and needs nothing but a run's folder.
import { rm } from "node:fs/promises";
import { exists } from "../../../linux/missing.ts";
import type { RunPaths } from "../layout.ts";
import { removeWithMounts } from "../linux/mounts.ts";
import type { Isolation } from "./isolation.ts";
import { killSupervised } from "./supervisor.ts";

export async function killRun(run: RunPaths, isolation: Isolation): Promise<void> {
  await killSupervised(run);
  await isolation.destroy(run);
}

export async function removeBundle(run: RunPaths): Promise<void> {
  if (await exists(run.pidNamespace)) await removeWithMounts(run.pidNamespace);
  await removeWithMounts(run.bundle);
}

export const removeScratch = (run: RunPaths) => removeWithMounts(run.scratch);

/** Leaves only the log, and what the supervisor wrote. */
export async function retireRun(run: RunPaths): Promise<void> {
  await removeBundle(run);
  await removeScratch(run);
  // Its message is in the record, and a container can make it any size.
  await rm(run.terminationLog, { force: true });
}

export async function removeRun(run: RunPaths): Promise<void> {
  await removeBundle(run);
  await removeWithMounts(run.dir);
}
