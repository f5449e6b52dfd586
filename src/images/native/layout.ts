// Where things are in the native store, and which format that is. docs/store.md describes it.
import { mkdir, readFile, stat } from "node:fs/promises";
import { join, resolve } from "node:path";
import { z } from "zod";
import { splitDigest, type Digest } from "../../oci/digest.ts";
import { writeDurably } from "../../linux/durable.ts";
import { fileLock, type FileLock } from "../../linux/file-lock.ts";
import { exists, unlessMissing } from "../../linux/missing.ts";
import { PullError } from "../../oci/pull-error.ts";
import { messageOf } from "../../telemetry/logger.ts";

export const storeFormatVersion = 1;

export class Layout {
  readonly root: string;

  constructor(root: string) {
    this.root = resolve(root);
  }

  path(...parts: string[]): string {
    return join(this.root, ...parts);
  }

  blob(digest: Digest): string {
    const { algorithm, hex } = splitDigest(digest);
    return this.path("blobs", algorithm, hex);
  }

  /** Holds the files in `fs`, and `layer.json`. */
  layer(chainId: Digest): string {
    const { algorithm, hex } = splitDigest(chainId);
    return this.path("layers", algorithm, hex);
  }

  /** Held while the index or the holds change, and while garbage is chosen. */
  lock(signal: AbortSignal): Promise<FileLock> {
    return fileLock(this.path("work", "store.lock"), signal);
  }

  write(path: string, content: string | Buffer): Promise<void> {
    return writeDurably(path, content, this.path("work", "scratch"));
  }

  /** Undefined if the file is not there. One that is damaged is an error, and is left as it is. */
  async readJson<Value>(path: string, schema: z.ZodType<Value>): Promise<Value | undefined> {
    const text = await unlessMissing(readFile(path, "utf8"));
    if (text === undefined) return undefined;
    try {
      return schema.parse(JSON.parse(text));
    } catch (error) {
      const why = error instanceof z.ZodError ? z.prettifyError(error).replaceAll("\n", " ") : messageOf(error);
      throw unusable(`${path} is damaged (${why}). Restore it, or remove it to start afresh`);
    }
  }

  /** Makes whatever is missing. A store that is newer, another user's or not ours is refused untouched. */
  async create(): Promise<void> {
    const format = await this.readJson(this.path("store.json"), z.object({ formatVersion: z.int() }));
    if (format && format.formatVersion > storeFormatVersion) {
      const versions = `format ${format.formatVersion}, and this release reads up to ${storeFormatVersion}`;
      throw unusable(`the store in ${this.root} has ${versions}. Upgrade nodeimage, or choose another --data-dir`);
    }
    const work = await unlessMissing(stat(this.path("work")));
    if (work && work.uid !== process.geteuid?.()) {
      throw unusable(
        `the store in ${this.root} belongs to user ${work.uid}. Run as that user, or choose another --data-dir`,
      );
    }
    if (!format) await this.#takeOver();

    // Images can be private, and layers hold setuid programs: no other user may enter.
    for (const folder of ["work/scratch", "work/trash", "holds", "blobs/sha256", "layers/sha256"]) {
      await mkdir(this.path(folder), { recursive: true, mode: 0o700 });
    }
    if (!(await exists(this.path("oci-layout")))) {
      await this.write(this.path("oci-layout"), '{"imageLayoutVersion":"1.0.0"}\n');
    }
  }

  /** The store's collection would take another's files in these places for garbage. */
  async #takeOver(): Promise<void> {
    for (const name of ["index.json", "blobs", "layers", "holds", "work"]) {
      // Another process may be making the store, and it writes store.json first.
      if ((await exists(this.path(name))) && !(await exists(this.path("store.json")))) {
        throw unusable(
          `${this.root} has "${name}" but no store.json, so it is not a store. Choose an empty --data-dir`,
        );
      }
    }
    await mkdir(this.root, { recursive: true });
    await writeDurably(this.path("store.json"), `{"formatVersion":${storeFormatVersion}}\n`);
  }
}

function unusable(message: string): PullError {
  return new PullError("RuntimeUnavailable", message);
}
