// Decides which images go so that a pull fits.
import type { Shortfall } from "../../images/pipeline/disk-guard.ts";
import type { Footprint, Part } from "../../images/store.ts";
import { totalSpace, type Space } from "../../oci/disk-limit.ts";

export interface Disk {
  /** Of every image on the node, by ID. */
  readonly footprints: ReadonlyMap<string, Footprint>;
  /** The parts that pulls hold. */
  readonly held: ReadonlySet<string>;
  readonly shortfalls: readonly Shortfall[];
}

/** What removing these images frees on a volume: the parts that nothing else has. */
export function freedBy(ids: readonly string[], { footprints, held }: Disk, { holds }: Shortfall): Space {
  const going = new Set(ids);
  const parts = new Map<string, Part>(ids.flatMap((id) => [...(footprints.get(id) ?? [])]));
  for (const [id, footprint] of footprints) if (!going.has(id)) for (const key of footprint.keys()) parts.delete(key);
  for (const key of held) parts.delete(key);
  return totalSpace(parts.values().filter(({ kind }) => holds.includes(kind)));
}

export function isEnough(ids: readonly string[], disk: Disk): boolean {
  return disk.shortfalls.every((shortfall) => {
    const { bytes, inodes } = freedBy(ids, disk, shortfall);
    return bytes >= shortfall.bytes && inodes >= shortfall.inodes;
  });
}

/** The oldest of `candidates` that make the pull fit, without any that it can do without. None if all are too few. */
export function planRoom(candidates: readonly string[], disk: Disk): string[] {
  if (!isEnough(candidates, disk)) return [];
  const last = candidates.findIndex((_, at) => isEnough(candidates.slice(0, at + 1), disk));
  let going = candidates.slice(0, last + 1);
  for (const id of going.toReversed()) {
    const without = going.filter((other) => other !== id);
    if (isEnough(without, disk)) going = without;
  }
  return going;
}
