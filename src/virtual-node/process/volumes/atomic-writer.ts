// Changes all of a volume's files at once, in the layout that programs know from the kubelet: each name at the top is
// a link through `..data`, which is a link to the folder of the current version.
import { createHash } from "node:crypto";
import { chmod, chown, mkdir, readdir, readlink, rename, rm, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { unlessMissing } from "../../../linux/missing.ts";
import type { Files } from "./content.ts";

export async function hasContent(volume: string): Promise<boolean> {
  return (await unlessMissing(readlink(join(volume, "..data")))) !== undefined;
}

/** The name of the folder that holds exactly these files. */
export function versionOf(files: Files): string {
  const hash = createHash("sha256");
  for (const [path, { bytes, mode }] of files) hash.update(JSON.stringify([path, mode, bytes.length])).update(bytes);
  return `..${hash.digest("hex").slice(0, 32)}`;
}

/** Safe to repeat after a crash at any point. `group` is the pod's fsGroup. */
export async function writeAtomically(volume: string, files: Files, group?: number): Promise<void> {
  const version = versionOf(files);
  if ((await unlessMissing(readlink(join(volume, "..data")))) !== version) {
    await writeVersion(join(volume, version), files, group);
    await rm(join(volume, "..data_tmp"), { force: true });
    await symlink(version, join(volume, "..data_tmp"));
    await rename(join(volume, "..data_tmp"), join(volume, "..data"));
  }
  const tops = new Set(files.keys().map((path) => path.split("/")[0] ?? ""));
  const present = await readdir(volume, { withFileTypes: true });
  for (const entry of present) {
    // What is neither a link nor a version is the mount point of another volume.
    const isOurs = entry.isSymbolicLink() || entry.name.startsWith("..");
    const isCurrent = tops.has(entry.name) || entry.name === version || entry.name === "..data";
    if (isOurs && !isCurrent) await rm(join(volume, entry.name), { recursive: true, force: true });
  }
  for (const top of tops) {
    if (!present.some(({ name }) => name === top)) await symlink(`..data/${top}`, join(volume, top));
  }
}

async function writeVersion(folder: string, files: Files, group: number | undefined): Promise<void> {
  await rm(folder, { recursive: true, force: true });
  await mkdir(folder);
  await chmod(folder, 0o755);
  for (const [path, { bytes, mode, owner }] of files) {
    const file = join(folder, path);
    await mkdir(dirname(file), { recursive: true });
    for (let parent = dirname(file); parent.startsWith(`${folder}/`); parent = dirname(parent)) {
      await chmod(parent, 0o755);
    }
    await writeFile(file, bytes, { mode: 0o600, flag: "wx" });
    if (owner !== undefined || group !== undefined) await chown(file, owner ?? -1, group ?? -1);
    await chmod(file, group === undefined ? mode : mode | 0o440);
  }
}
