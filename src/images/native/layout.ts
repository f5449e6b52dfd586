// Where things are in the native store, and which format that is. docs/store.md describes it.
import { mkdir, stat } from "node:fs/promises";
import { join, resolve } from "node:path";
import { z } from "zod";
import { DamagedFile, NewerFormat, readStored, storedText, type StoredOptions } from "../../files/stored.ts";
import { splitDigest, type Digest } from "../../oci/digest.ts";
import { writeDurably } from "../../linux/durable.ts";
import { fileLock, type FileLock } from "../../linux/file-lock.ts";
import { exists, unlessMissing } from "../../linux/missing.ts";
import { PullError } from "../../oci/pull-error.ts";

const storeFormatVersion = 1;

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

  /** Undefined if the file is not there. One that is damaged or newer is an error, and is left as it is. */
  async readJson<Value>(path: string, schema: z.ZodType<Value>, options?: StoredOptions): Promise<Value | undefined> {
    try {
      return await readStored(path, schema, { advice: "Restore it, or remove it to start afresh", ...options });
    } catch (error) {
      if (error instanceof NewerFormat) throw unusable(`${error.message}, or choose another --data-dir`);
      throw error instanceof DamagedFile ? unusable(error.message) : error;
    }
  }

  /** Whether there is a store here. Rejects one that this release cannot read. */
  async hasFormat(): Promise<boolean> {
    // Removing this file is no cure: without it, the folder is taken for somebody else's.
    const options = { formatVersion: storeFormatVersion, advice: "Restore it, or choose an empty --data-dir" };
    return (await this.readJson(this.path("store.json"), z.object({}), options)) !== undefined;
  }

  /** Makes whatever is missing. A store that is newer, another user's or not ours is refused untouched. */
  async create(): Promise<void> {
    const isStore = await this.hasFormat();
    const work = await unlessMissing(stat(this.path("work")));
    if (work && work.uid !== process.geteuid?.()) {
      throw unusable(
        `the store in ${this.root} belongs to user ${work.uid}. Run as that user, or choose another --data-dir`,
      );
    }
    if (!isStore) await this.#takeOver();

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
    await writeDurably(this.path("store.json"), storedText(storeFormatVersion));
  }
}

function unusable(message: string): PullError {
  return new PullError("RuntimeUnavailable", message);
}
