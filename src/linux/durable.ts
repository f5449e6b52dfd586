// Making writes outlast a power cut.
import { randomUUID } from "node:crypto";
import { open, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { oneAtATime } from "../time/one-at-a-time.ts";
import { syncFileSystem } from "./syscalls.ts";

/** Readers see the old content or the new. `scratchDir` must be on the same file system. */
export function writeDurably(path: string, content: string | Buffer, scratchDir = dirname(path)): Promise<void> {
  return replaceFile(path, content, scratchDir, 0o666);
}

/** The same, for a credential: only its owner can ever read it. */
export function writePrivately(path: string, content: string | Buffer): Promise<void> {
  return replaceFile(path, content, dirname(path), 0o600);
}

async function replaceFile(path: string, content: string | Buffer, scratchDir: string, mode: number): Promise<void> {
  const scratch = join(scratchDir, `.${randomUUID()}.tmp`);
  try {
    await using file = await open(scratch, "wx", mode);
    await file.writeFile(content);
    await file.sync();
    await rename(scratch, path);
  } catch (error) {
    await rm(scratch, { force: true });
    throw error;
  }
  await syncDirectory(dirname(path));
}

export async function syncDirectory(path: string): Promise<void> {
  await using directory = await open(path, "r");
  await directory.sync();
}

/**
 * Returns a function that waits until all written so far to the file system of `path` is on disk.
 * One syncfs is far cheaper than an fsync for each file of a layer. Callers that wait together share one.
 */
export function fileSystemFlusher(path: string): () => Promise<void> {
  return oneAtATime(async () => {
    await using directory = await open(path, "r");
    await syncFileSystem(directory.fd);
  });
}
