// The agent's state is its records: small files that it must be able to read in order to start. Layers, volumes and
// logs are not: the first never change, and pods go on writing the others.
import { mkdir, readFile, rm } from "node:fs/promises";
import { dirname } from "node:path";
import * as z from "zod";
import { writeDurably } from "../../linux/durable.ts";
import { exists, unlessMissing } from "../../linux/missing.ts";
import { readInstallFile, writeInstallFile, type HostDir } from "./host-dir.ts";

export interface StateRecord {
  /** Absolute. The file need not exist. */
  readonly path: string;
  /** Rejects if this version cannot use the file. */
  readonly read: () => Promise<unknown>;
}

export type ListRecords = () => Promise<StateRecord[]>;

/** Each file's bytes in base64, by its path. */
const savedFiles = z.object({ files: z.record(z.string(), z.base64()) });

export async function backUpState(host: HostDir, list: ListRecords): Promise<void> {
  const paths = (await list()).map(({ path }) => path);
  await save(host.path("backup"), paths);
}

/**
 * Undoes what another version did that this one cannot live with, and returns the paths that changed. A record that we
 * can read stays, since it knows of containers that have started or ended since the backup. Safe to repeat.
 */
export async function restoreState(host: HostDir, list: ListRecords): Promise<string[]> {
  const backup = await readInstallFile(host.path("backup"), savedFiles, 256 << 20);
  if (!backup) return [];
  const unusable: string[] = [];
  for (const { path, read } of await list()) await read().catch(() => unusable.push(path));
  // On a full disk, a working agent matters more than this copy.
  if (unusable.length > 0) await save(host.path("displaced"), unusable).catch(() => undefined);

  const changed = new Set(unusable);
  // If its folder has gone too, so has the pod or the layer that a record was about.
  for (const path of Object.keys(backup.files)) {
    if (!(await exists(path)) && (await exists(dirname(path)))) changed.add(path);
  }
  for (const path of changed) {
    await rm(path, { force: true });
    const content = backup.files[path];
    if (content !== undefined) await writeDurably(path, Buffer.from(content, "base64"));
  }
  await rm(host.path("backup"));
  return [...changed];
}

async function save(file: string, paths: readonly string[]): Promise<void> {
  const files: Record<string, string> = {};
  for (const path of paths) {
    const content = await unlessMissing(readFile(path, "base64"));
    if (content !== undefined) files[path] = content;
  }
  await mkdir(dirname(file), { recursive: true, mode: 0o700 });
  await writeInstallFile(file, { files });
}
