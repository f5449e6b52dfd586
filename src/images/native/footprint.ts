import type { Stats } from "node:fs";
import { lstat, readdir } from "node:fs/promises";
import { join } from "node:path";
import { unlessMissing } from "../../linux/missing.ts";
import type { Digest } from "../../oci/digest.ts";
import type { Footprint, Part } from "../store.ts";
import type { Layout } from "./layout.ts";

const bytesPerBlock = 512;

/** Walks each layer, so the caller should remember the result. */
export async function footprintOf(
  layout: Layout,
  { blobs, layers }: { blobs: readonly Digest[]; layers: readonly Digest[] },
  signal: AbortSignal,
): Promise<Footprint> {
  const parts = new Map<string, Part>();
  // An artifact's tree is made of links to its blobs and to the layers before it.
  const counted = new Set<number>();
  for (const digest of blobs) {
    const stats = await unlessMissing(lstat(layout.blob(digest)));
    if (stats) counted.add(stats.ino);
    if (stats) parts.set(`blob ${digest}`, { kind: "blob", bytes: stats.blocks * bytesPerBlock, inodes: 1 });
  }
  for (const chainId of layers) {
    const part = { kind: "layer" as const, bytes: 0, inodes: 0 };
    await walk(layout.layer(chainId), signal, (stats) => {
      if (counted.has(stats.ino)) return;
      if (stats.nlink > 1 && !stats.isDirectory()) counted.add(stats.ino);
      part.bytes += stats.blocks * bytesPerBlock;
      part.inodes++;
    });
    parts.set(`layer ${chainId}`, part);
  }
  return parts;
}

/** What cannot be read, as without root, goes uncounted. */
async function walk(path: string, signal: AbortSignal, count: (stats: Stats) => void): Promise<void> {
  signal.throwIfAborted();
  const stats = await lstat(path).catch(() => undefined);
  if (stats) count(stats);
  const names = stats?.isDirectory() ? await readdir(path).catch(() => []) : [];
  for (const name of names) await walk(join(path, name), signal, count);
}
