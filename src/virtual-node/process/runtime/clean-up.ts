// Each of these is safe to repeat, and needs nothing but a run's folder.
import type { RunPaths } from "../layout.ts";
import { removeWithMounts } from "../linux/mounts.ts";
import type { Isolation } from "./isolation.ts";
import { killSupervised } from "./supervisor.ts";

export async function killRun(run: RunPaths, isolation: Isolation): Promise<void> {
  await killSupervised(run);
  await isolation.destroy(run);
}

export const removeBundle = (run: RunPaths) => removeWithMounts(run.bundle);
export const removeScratch = (run: RunPaths) => removeWithMounts(run.scratch);

/** Leaves only the log, and what the supervisor wrote. */
export async function retireRun(run: RunPaths): Promise<void> {
  await removeBundle(run);
  await removeScratch(run);
}

export async function removeRun(run: RunPaths): Promise<void> {
  await removeBundle(run);
  await removeWithMounts(run.dir);
}
