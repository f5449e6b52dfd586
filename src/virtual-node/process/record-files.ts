import { readdir } from "node:fs/promises";
import { join, resolve } from "node:path";
import { unlessMissing } from "../../linux/missing.ts";
import { PodPaths } from "./layout.ts";
import { readRecord } from "./state.ts";

/** Each pod's record, for a backup. `read` rejects if this version cannot use the file. */
export async function podRecords(workDir: string): Promise<{ path: string; read: () => Promise<void> }[]> {
  const folder = resolve(workDir, "pods");
  const entries = (await unlessMissing(readdir(folder, { withFileTypes: true }))) ?? [];
  return entries
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => new PodPaths(join(folder, name)).state)
    .map((path) => ({ path, read: () => requireUsable(path) }));
}

async function requireUsable(path: string): Promise<void> {
  if ((await readRecord(path)) === "corrupt") throw new Error(`${path} is damaged`);
}
