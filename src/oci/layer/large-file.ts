// Writes a large file straight from a ring, while its thread goes on with other work.
import { writev } from "node:fs";
import { promisify } from "node:util";
import { errorCode } from "../../linux/errno.ts";
import { setDirect } from "../../linux/page-cache.ts";
import { startWriteback } from "../../linux/syscalls.ts";
import type { RingReader } from "../workers/ring.ts";

/** A direct write waits for the disk, which costs a smaller file more than the copy that it saves. */
export const largeFileBytes = 4 << 20;

const step = 2 << 20;

export interface LargeFile {
  /** New, and open for writing. */
  readonly fd: number;
  readonly size: number;
}

interface Options {
  readonly direct: boolean;
  readonly willWrite: (bytes: number) => void;
  readonly afterStep: (bytes: number) => Promise<void>;
}

const pageBytes = 4096;

/**
 * Gives the bytes written: all whole pages, unless the input ends first. The rest is the caller's to append.
 * O_DIRECT needs aligned memory too, and a file starts at a multiple of 512 in an archive. That is enough for most
 * disks. The others refuse the first write, and get the file through the page cache.
 */
export async function writeLargeFile({ fd, size }: LargeFile, input: RingReader, options: Options): Promise<number> {
  const total = size - (size % pageBytes);
  let direct = options.direct && setDirect(fd, true);
  let done = 0;
  while (done < total) {
    const wanted = Math.min(step, total - done);
    const parts = await input.peek(wanted, wanted);
    if (parts.reduce((length, part) => length + part.length, 0) < wanted) break;
    options.willWrite(wanted);
    const write = () => promisify(writev)(fd, parts);
    const { bytesWritten } = await write().catch((error: unknown) => {
      if (!direct || errorCode(error) !== "EINVAL") throw error;
      direct = !setDirect(fd, false);
      return write();
    });
    if (!direct) startWriteback(fd, done, bytesWritten);
    input.release(bytesWritten);
    done += bytesWritten;
    await options.afterStep(bytesWritten);
  }
  if (direct) setDirect(fd, false);
  return done;
}
