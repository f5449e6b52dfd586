// Counts what a layer would take on the disk, and writes nothing.
import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";
import type { ByteString } from "../../linux/syscalls.ts";
import { diskRoom, type DiskLimit, type Space } from "../disk-limit.ts";
import { compressionOf, decompress, type Libraries } from "./decompress.ts";
import { cleanPath, splitPath } from "./paths.ts";
import type { TarEntry } from "./tar-header.ts";
import { TarReader, type TarVisitor } from "./tar-reader.ts";

export interface MeasureJob {
  /** A whole blob. */
  readonly path: string;
  readonly diskLimit: DiskLimit;
}

const step = 1 << 20;
/** For a name in its directory, and an inode on a file system that makes them on demand. */
const entryBytes = 512;
/** A longer target does not fit in the inode. */
const inlineSymlinkBytes = 59;

/** Gives the count so far where the archive is broken, and once it is past the size of the disk. */
export async function measure(job: MeasureJob, libraries: Libraries, pause: () => Promise<void>): Promise<Space> {
  const { blockBytes, capacity } = diskRoom(job.diskLimit);
  const tally = new Tally(blockBytes);
  const archive = new TarReader(tally);
  const take = async (chunk: Buffer) => {
    archive.write(chunk);
    if (tally.bytes > capacity) throw new Error("it can never fit");
    await pause();
  };
  const isPlain = compressionOf(await buffer(createReadStream(job.path, { end: 3 }))) === "none";
  await using file = createReadStream(job.path, { highWaterMark: step });
  const chunks = file[Symbol.asyncIterator]() as AsyncGenerator<Buffer>;
  const space = Buffer.allocUnsafe(step);
  const output = { space: async () => space, commit: (length: number) => take(space.subarray(0, length)) };
  try {
    if (isPlain) for await (const chunk of chunks) await take(chunk);
    else await decompress(chunks, output, libraries);
  } catch {
    // Only a cancelled job fails.
    await pause();
  }
  return { bytes: tally.bytes, inodes: tally.inodes };
}

class Tally implements TarVisitor {
  bytes = 0;
  inodes = 0;
  readonly #blockBytes: number;
  readonly #directories = new Set<ByteString>();

  constructor(blockBytes: number) {
    this.#blockBytes = blockBytes;
  }

  begin({ name, type, size, target, xattrs }: TarEntry): boolean {
    const path = cleanPath(name);
    let directory = type === "dir" ? path : splitPath(path)[0];
    // An archive need not list a file's directories.
    for (; !this.#directories.has(directory); [directory] = splitPath(directory)) {
      this.#directories.add(directory);
      this.#add(1, 1);
    }
    if (type === "link") this.#add(0, 0);
    else if (type === "symlink") this.#add(1, target.length > inlineSymlinkBytes ? target.length : 0);
    else if (type !== "dir") this.#add(1, size);
    this.bytes += this.#inBlocks(xattrs.values().reduce((total, { length }) => total + length, 0));
    return false;
  }

  data(): void {}

  end(): void {}

  #add(inodes: number, contentBytes: number): void {
    this.inodes += inodes;
    this.bytes += entryBytes + this.#inBlocks(contentBytes);
  }

  #inBlocks(bytes: number): number {
    return Math.ceil(bytes / this.#blockBytes) * this.#blockBytes;
  }
}
