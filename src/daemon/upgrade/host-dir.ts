// Where things are in a host install, and which format that is. docs/host-install.md describes it.
import { mkdir, readdir, readlink, rename } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import * as z from "zod";
import { readStored, storedText } from "../../files/stored.ts";
import { removeTree } from "../../oci/layer/paths.ts";
import { fileSystemFlusher, syncDirectory, writeDurably } from "../../linux/durable.ts";
import { exists, unlessMissing } from "../../linux/missing.ts";
import { toByteString } from "../../linux/syscalls.ts";

const installFormat = 1;

const names = {
  format: "install.json",
  launcher: "run",
  unit: "nodeimage.service",
  current: "current",
  versions: "versions",
  trial: "trial",
  backup: "saved/backup.json",
  displaced: "saved/displaced.json",
  /** What is in here is of use only to the step that is under way. */
  staging: "staging",
  trash: ".trash",
  /** Held while versions or the trial change. */
  lock: "install.lock",
};
type Part = keyof typeof names;

export class HostDir {
  readonly root: string;

  constructor(root: string) {
    this.root = resolve(root);
  }

  path(part: Part, ...below: string[]): string {
    return join(this.root, names[part], ...below);
  }

  /** False for a folder with no install, and none of its names in use. Rejects a format that we cannot read. */
  async isInstalled(): Promise<boolean> {
    if (await readInstallFile(this.path("format"), z.object({}))) return true;
    const taken = (await unlessMissing(readdir(this.root)))?.find((name) => Object.values(names).includes(name));
    if (taken) throw new Error(`${this.root} has "${taken}" but no ${names.format}: choose another --dir`);
    return false;
  }

  async currentVersion(): Promise<string | undefined> {
    const target = await unlessMissing(readlink(this.path("current")));
    return target && basename(target);
  }

  /** What `current` holds to select a version. It is relative, so that an install can be moved. */
  linkTo(version: string): string {
    return join(names.versions, version);
  }

  /** An empty folder on the install's file system. */
  async scratch(name: string): Promise<string> {
    const path = this.path("staging", name);
    this.#remove(join(names.staging, name));
    // An image that is being unpacked may hold setuid programs.
    await mkdir(this.path("staging"), { recursive: true, mode: 0o700 });
    await mkdir(path);
    return path;
  }

  /** Moves a folder from `scratch` into place, once all of it is on disk. */
  async addVersion(version: string, folder: string): Promise<void> {
    await mkdir(this.path("versions"), { recursive: true, mode: 0o755 });
    await fileSystemFlusher(folder)();
    await this.discard(this.path("versions", version));
    await rename(folder, this.path("versions", version));
    await syncDirectory(this.path("versions"));
  }

  /** Removes every version but these and the current one. */
  async keepVersions(...kept: (string | undefined)[]): Promise<void> {
    const current = await this.currentVersion();
    for (const version of await readdir(this.path("versions"))) {
      if (version !== current && !kept.includes(version)) await this.discard(this.path("versions", version));
    }
  }

  /** Removes a folder so that nobody finds a part of it. The rename needs no free space. */
  async discard(path: string): Promise<void> {
    this.#remove(names.trash);
    if (await exists(path)) await rename(path, this.path("trash"));
    this.#remove(names.trash);
  }

  clearStaging(): void {
    this.#remove(names.staging);
  }

  #remove(below: string): void {
    removeTree(toByteString(this.root), toByteString(below));
  }
}

/** Reads one of an install's own files. */
export function readInstallFile<Content>(path: string, schema: z.ZodType<Content>, maxBytes = 64 << 10) {
  return readStored(path, schema, { formatVersion: installFormat, maxBytes });
}

export function writeInstallFile(path: string, content: object = {}): Promise<void> {
  return writeDurably(path, storedText(installFormat, content));
}
