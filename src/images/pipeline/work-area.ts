import { mkdir, readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { PartialBlob } from "../../oci/blob/partial-blob.ts";
import type { Digest } from "../../oci/digest.ts";
import { fileSystemFlusher } from "../../linux/durable.ts";
import { fileLock, tryFileLock, type FileLock } from "../../linux/file-lock.ts";
import { unlessMissing } from "../../linux/missing.ts";
import type { WorkerPool } from "../../oci/workers/worker-pool.ts";

/** How long the work of an unfinished pull is kept for another try. */
export const keepUnfinishedMs = 24 * 3600_000;

type Folder = "ingest" | "staging";
type Lockable = Folder | "pull";

/**
 * Where unverified data lives, on the same file system as its destination: `ingest` for blobs, by digest, and
 * `staging` for layers, by chain ID. Each has a lock, which is how pulls share work, also between processes:
 * the second waits, then finds the work done or carries on with it.
 */
export class WorkArea {
  readonly directory: string;
  /** Waits until all written so far is on disk. */
  readonly flush: () => Promise<void>;
  readonly #workers: WorkerPool;

  constructor(directory: string, workers: WorkerPool) {
    this.directory = directory;
    this.flush = fileSystemFlusher(directory);
    this.#workers = workers;
  }

  async create(): Promise<void> {
    // Staged layers hold setuid programs, which no other user of this machine should reach.
    await mkdir(this.directory, { recursive: true, mode: 0o700 });
    for (const folder of ["ingest", "staging", "locks"]) await mkdir(join(this.directory, folder), { recursive: true });
  }

  path(folder: Folder, digest: Digest): string {
    return join(this.directory, folder, digest.replace(":", "-"));
  }

  tryLock(folder: Lockable, digest: Digest): FileLock | undefined {
    return tryFileLock(this.#lockPath(folder, digest.replace(":", "-")));
  }

  lock(folder: Lockable, digest: Digest, signal: AbortSignal, whileWaiting?: () => Promise<void>): Promise<FileLock> {
    return fileLock(this.#lockPath(folder, digest.replace(":", "-")), signal, whileWaiting);
  }

  /** The caller holds the lock. */
  async clearStaging(chainId: Digest): Promise<void> {
    const path = this.path("staging", chainId);
    if (await modifiedAt(path)) await this.#workers.run("remove", { path });
  }

  /** Removes a partial blob, unless another pull is at work on it. */
  async dropBlob(digest: Digest): Promise<void> {
    using lock = this.tryLock("ingest", digest);
    if (lock) await PartialBlob.remove(this.path("ingest", digest));
  }

  /** Removes what dead pulls left: all that they staged, their locks, and partial blobs that nobody came back for. */
  async sweep(now: number): Promise<void> {
    for (const name of await readdir(join(this.directory, "staging"))) {
      using lock = tryFileLock(this.#lockPath("staging", name));
      if (lock) await this.#workers.run("remove", { path: join(this.directory, "staging", name) });
    }
    const blobs = (await readdir(join(this.directory, "ingest"))).map((name) => name.replace(/\..*/, ""));
    for (const name of new Set(blobs)) {
      const path = join(this.directory, "ingest", name);
      using lock = tryFileLock(this.#lockPath("ingest", name));
      if (lock && now - ((await modifiedAt(path)) ?? 0) > keepUnfinishedMs) await PartialBlob.remove(path);
    }
    for (const name of await readdir(join(this.directory, "locks"))) {
      tryFileLock(join(this.directory, "locks", name))?.[Symbol.dispose]();
    }
  }

  #lockPath(folder: Lockable, name: string): string {
    return join(this.directory, "locks", `${folder}-${name}`);
  }
}

async function modifiedAt(path: string): Promise<number | undefined> {
  return (await unlessMissing(stat(path)))?.mtimeMs;
}
