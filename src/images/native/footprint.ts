import { lstat, opendir } from "node:fs/promises";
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
    const blocks = new Map<number, number>();
    await walk(layout.layer(chainId), blocks, signal);
    for (const inode of blocks.keys()) {
      if (counted.has(inode)) blocks.delete(inode);
      counted.add(inode);
    }
    const bytes = bytesPerBlock * blocks.values().reduce((sum, each) => sum + each, 0);
    parts.set(`layer ${chainId}`, { kind: "layer", bytes, inodes: blocks.size });
  }
  return parts;
}

/** Notes the blocks of each inode. What cannot be read, as without root, goes uncounted. */
async function walk(path: string, blocks: Map<number, number>, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  const stats = await lstat(path).catch(() => undefined);
  if (stats) blocks.set(stats.ino, stats.blocks);
  const entries = stats?.isDirectory() ? await opendir(path).catch(() => undefined) : undefined;
  for await (const { name } of entries ?? []) await walk(join(path, name), blocks, signal);
}
