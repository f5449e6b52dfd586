// Reads the manifests that a command is given, as kubectl's `-f` finds them.
import { createReadStream } from "node:fs";
import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { parseManifests, type Manifest } from "../files/manifests.ts";
import { readText } from "../files/text.ts";

/** `-` is standard input. The command that feeds it may take its time, so this read has no deadline. */
export async function readManifests(file: string, options?: { uniqueKeys: boolean }): Promise<Manifest[]> {
  const name = file === "-" ? "standard input" : file;
  const text = await readText(name, file === "-" ? process.stdin : createReadStream(file));
  return parseManifests(name, text, options);
}

/** A folder stands for its YAML and JSON files, and its `Kustomization`. `skipped` are the subfolders that were not entered. */
export async function expandFolder(path: string, recursive: boolean): Promise<{ files: string[]; skipped: string[] }> {
  if (path === "-" || !(await isFolder(path))) return { files: [path], skipped: [] };
  const found = { files: [] as string[], skipped: [] as string[] };
  // A mounted ConfigMap keeps a second copy of each file under `..data`.
  for (const name of (await readdir(path)).filter((each) => !each.startsWith(".")).sort()) {
    const inner = join(path, name);
    if (!(await isFolder(inner))) found.files.push(...(/\.(ya?ml|json)$|^Kustomization$/.test(name) ? [inner] : []));
    else if (recursive) found.files.push(...(await expandFolder(inner, true)).files);
    else found.skipped.push(inner);
  }
  return found;
}

/** Reading a path that cannot be looked at names the cause. */
async function isFolder(path: string): Promise<boolean> {
  return (await stat(path).catch(() => undefined))?.isDirectory() ?? false;
}
