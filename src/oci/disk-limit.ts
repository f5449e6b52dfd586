import { statfsSync } from "node:fs";
import { PullError } from "./pull-error.ts";

/** How full pulls may make the file system that holds `path`. */
export interface DiskLimit {
  readonly path: string;
  readonly maxPercent: number;
}

export interface Space {
  readonly bytes: number;
  readonly inodes: number;
}

export const noSpace: Space = { bytes: 0, inodes: 0 };

export function totalSpace(spaces: Iterable<Space>): Space {
  const add = (a: Space, b: Space) => ({ bytes: a.bytes + b.bytes, inodes: a.inodes + b.inodes });
  return Iterator.from(spaces).reduce(add, noSpace);
}

/** Its `bytes` and `inodes` are what can be written before the limit. They are negative past it. */
export interface DiskRoom extends Space {
  readonly capacity: number;
  readonly blockBytes: number;
  /** As the kubelet counts it: blocks reserved for root are used. */
  readonly usedPercent: number;
}

/** What a writer tells its meter for each inode that it makes. */
export const inodeBytes = 4096;

/** Writers check this often, so a limit of 100% still keeps a few times as much free. */
const checkEveryBytes = 4 << 20;
const alwaysFreeBytes = 4 * checkEveryBytes;

export function diskRoom({ path, maxPercent }: DiskLimit): DiskRoom {
  const { bsize, blocks, bavail, files, ffree } = statfsSync(path);
  const keepFree = 1 - maxPercent / 100;
  return {
    capacity: blocks * bsize,
    blockBytes: bsize,
    usedPercent: 100 * (1 - bavail / blocks),
    bytes: bavail * bsize - Math.max(blocks * bsize * keepFree, alwaysFreeBytes),
    // A file system that makes inodes on demand reports none.
    inodes: files === 0 ? Infinity : ffree - files * keepFree,
  };
}

export function diskPressure(limit: DiskLimit, what: string): PullError {
  return new PullError(
    "DiskPressure",
    `${what}: the limit for ${limit.path} is ${limit.maxPercent}%. Free some space, or raise --max-disk-percent`,
  );
}

/** Returns a function for a writer to call with each amount that it is about to write. It throws at the limit. */
export function diskMeter(limit: DiskLimit): (bytes: number) => void {
  let untilCheck = 0;
  return (bytes) => {
    untilCheck -= bytes;
    if (untilCheck > 0) return;
    const room = diskRoom(limit);
    if (room.bytes < bytes) throw diskPressure(limit, "the image does not fit on the disk");
    if (room.inodes < 0) throw diskPressure(limit, "the disk has too few inodes for the image");
    untilCheck = Math.min(checkEveryBytes, room.bytes - bytes, room.inodes * inodeBytes);
  };
}
