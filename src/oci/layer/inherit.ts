import { lchownSync, type BigIntStats } from "node:fs";
import { fsPath, toByteString, type ByteString } from "../../linux/syscalls.ts";
import { AttributeWriter, readAttributes, type Attributes } from "./attributes.ts";
import { joinPath, resolveIn, splitPath, statIn } from "./paths.ts";

/** A directory that an archive puts something into without having listed it. */
export interface UnlistedDirectory {
  readonly path: ByteString;
  /** Its entry comes further on, and decides all but the extended attributes that it does not name. */
  readonly listedLater: boolean;
  /** Its parent had not been listed by then either. */
  readonly inUnlistedParent: boolean;
}

export interface InheritJob {
  readonly directory: string;
  readonly unlisted: readonly UnlistedDirectory[];
  /** The layers below, topmost first. */
  readonly lower: readonly string[];
}

/**
 * Overlayfs shows a directory's attributes from the topmost layer that has it. So one that an archive only implies
 * must copy them from below, or a file put in /tmp would cost /tmp its sticky bit. The rules are containerd's.
 */
export function inheritAttributes({ directory, unlisted, lower }: InheritJob): void {
  const root = toByteString(directory);
  const writer = new AttributeWriter(root);
  const below = lower.map((layer) => new Tree(toByteString(layer)));
  for (const { path, listedLater, inUnlistedParent } of unlisted) {
    const inherited = findDirectory(below, path);
    if (listedLater) {
      const own = inherited?.xattrs.size ? findDirectory([new Tree(root)], path) : undefined;
      if (own && inherited)
        writer.apply(path, "dir", { ...own, xattrs: new Map([...inherited.xattrs, ...own.xattrs]) });
    } else if (inherited) {
      writer.apply(path, "dir", inherited);
    } else if (inUnlistedParent) {
      const parent = findDirectory(below, splitPath(path)[0]);
      if (parent && isSetgid(parent))
        writer.attempt("owners", path, () => lchownSync(fsPath(`${root}/${path}`), -1, parent.gid));
    }
  }
}

export function isSetgid({ mode }: Attributes): boolean {
  return (mode & 0o2000) !== 0;
}

/** The first layer that has anything at `path` decides. */
function findDirectory(trees: readonly Tree[], path: ByteString): Attributes | undefined {
  for (const tree of trees) {
    const found = tree.find(path);
    if (!found) continue;
    return found.stats.isDirectory() ? readAttributes(`${tree.root}/${found.path}`, found.stats) : undefined;
  }
  return undefined;
}

interface Found {
  readonly path: ByteString;
  readonly stats: BigIntStats;
}

/** Looks paths up in one layer, through its symlinks. Paths come in an archive's order, so each shares most of the last. */
class Tree {
  readonly root: ByteString;
  /** What each part of the last path led to. */
  readonly #trail: { part: ByteString; found: Found | undefined }[] = [];

  constructor(root: ByteString) {
    this.root = root;
  }

  find(path: ByteString): Found | undefined {
    let found: Found | undefined;
    for (const [depth, part] of path.split("/").entries()) {
      if (this.#trail[depth]?.part !== part) {
        this.#trail.splice(depth, Infinity, { part, found: this.#follow(joinPath(found?.path ?? "", part)) });
      }
      found = this.#trail[depth]?.found;
      if (!found) break;
    }
    return found;
  }

  #follow(path: ByteString): Found | undefined {
    const stats = statIn(this.root, path);
    return stats?.isSymbolicLink() ? this.#follow(resolveIn(this.root, path)) : stats && { path, stats };
  }
}
