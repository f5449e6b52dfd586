import { constants, copyFileSync, linkSync, mkdirSync, readlinkSync, symlinkSync, type BigIntStats } from "node:fs";
import { fsPath, toByteString, type ByteString } from "../../linux/syscalls.ts";
import { diskMeter, inodeBytes } from "../disk-limit.ts";
import { AttributeWriter, readAttributes, type Skipped } from "./attributes.ts";
import type { LayerNotes } from "./layer-writer.ts";
import { joinPath, listIn, statIn } from "./paths.ts";

export interface FlattenJob {
  /** Topmost first. */
  readonly layers: readonly ({ readonly directory: string } & Pick<LayerNotes, "whiteouts" | "opaque">)[];
  /** An empty directory. */
  readonly destination: string;
  /** How full it may make the destination's file system. */
  readonly maxPercent: number;
}

interface Source {
  readonly root: ByteString;
  readonly whiteouts: ReadonlySet<ByteString>;
  readonly opaque: ReadonlySet<ByteString>;
}

/** Copies the tree that an overlay mount of the layers would show. `pause` is awaited before each file. */
export async function flatten(job: FlattenJob, pause: () => Promise<void>): Promise<Skipped> {
  const { layers, destination, maxPercent } = job;
  const willWrite = diskMeter({ path: destination, maxPercent });
  const root = toByteString(destination);
  const attributes = new AttributeWriter(root);
  const copiedInodes = new Map<bigint, ByteString>();

  async function copyDirectory(path: ByteString, candidates: readonly Source[]): Promise<void> {
    const firstOpaque = candidates.findIndex(({ opaque }) => opaque.has(path));
    const sources = firstOpaque < 0 ? candidates : candidates.slice(0, firstOpaque + 1);
    for (const name of new Set(sources.flatMap((source) => listIn(source.root, path)))) {
      await pause();
      const child = joinPath(path, name);
      const stack = visibleStack(child, sources);
      const [top] = stack;
      if (!top) continue;
      willWrite(inodeBytes + (copiedInodes.has(top.stats.ino) ? 0 : Number(top.stats.size)));
      const from = `${top.root}/${child}`;
      const kept = readAttributes(from, top.stats);
      if (top.stats.isDirectory()) {
        mkdirSync(fsPath(`${root}/${child}`), 0o700);
        await copyDirectory(child, stack);
        attributes.apply(child, "dir", kept);
      } else if (copyFile(from, child, top.stats)) {
        attributes.apply(child, top.stats.isSymbolicLink() ? "symlink" : "other", kept);
      }
    }
  }

  /** True if it made a new inode, which still needs its attributes. */
  function copyFile(from: ByteString, path: ByteString, stats: BigIntStats): boolean {
    const to = fsPath(`${root}/${path}`);
    const twin = copiedInodes.get(stats.ino);
    if (twin !== undefined) {
      linkSync(fsPath(`${root}/${twin}`), to);
      return false;
    }
    if (stats.isFile()) copyFileSync(fsPath(from), to, constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE);
    else if (stats.isSymbolicLink()) symlinkSync(readlinkSync(fsPath(from), "buffer"), to);
    else if (!attributes.makeNode(path, Number(stats.mode), stats.rdev)) return false;
    if (stats.nlink > 1n) copiedInodes.set(stats.ino, path);
    return true;
  }

  await copyDirectory(
    "",
    layers.map(({ directory, whiteouts, opaque }) => ({
      root: toByteString(directory),
      whiteouts: new Set(whiteouts),
      opaque: new Set(opaque),
    })),
  );
  return attributes.skipped;
}

/** The layers that show at `path`: one file, or the directories above the first thing that is not one. */
function visibleStack(path: ByteString, sources: readonly Source[]): (Source & { stats: BigIntStats })[] {
  const stack = [];
  for (const source of sources) {
    if (source.whiteouts.has(path)) break;
    const stats = statIn(source.root, path);
    if (!stats) continue;
    if (stats.isDirectory() || stack.length === 0) stack.push({ ...source, stats });
    if (!stats.isDirectory()) break;
  }
  return stack;
}
