// Keeping data out of the page cache, and advice on memory. A hint that the kernel refuses is no error.
import { constants } from "node:fs";
import { bind } from "./syscalls.ts";

const c = {
  fcntl: bind<[number, number, number]>("int fcntl(int, int, int)"),
  fadvise: bind<[number, number, number, number]>("int posix_fadvise(int, int64_t, int64_t, int)"),
  madvise: bind<[Buffer, number, number]>("int madvise(void *, size_t, int)"),
};

const F_SETFL = 4;
const POSIX_FADV_DONTNEED = 4;
const MADV_DONTNEED = 4;
const MADV_HUGEPAGE = 14;

/** Turns O_DIRECT on or off. False if the file system does not have it. */
export function setDirect(fd: number, direct: boolean): boolean {
  return c.fcntl(fd, F_SETFL, direct ? constants.O_DIRECT : 0) === 0;
}

/** Drops the cached pages of a file's first `length` bytes. Those not yet on disk stay, and their writing starts. */
export function dropCached(fd: number, length: number): void {
  if (length > 0) c.fadvise(fd, 0, length, POSIX_FADV_DONTNEED);
}

export function preferHugePages(aligned: Buffer): void {
  c.madvise(aligned, aligned.length, MADV_HUGEPAGE);
}

/** Gives the pages back to the system at once. They read as zeros afterwards. */
export function releasePages(aligned: Buffer): void {
  c.madvise(aligned, aligned.length, MADV_DONTNEED);
}
