import { lchownSync } from "node:fs";
import { fsPath, toByteString, type ByteString } from "../../linux/syscalls.ts";
import { AttributeWriter, readAttributes, type Attributes } from "./attributes.ts";
import { resolveIn, splitPath, statIn } from "./paths.ts";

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
  const below = lower.map(toByteString);
  for (const { path, listedLater, inUnlistedParent } of unlisted) {
    const inherited = findDirectory(below, path);
    if (listedLater) {
      const own = inherited?.xattrs.size ? findDirectory([root], path) : undefined;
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
function findDirectory(roots: readonly ByteString[], path: ByteString): Attributes | undefined {
  for (const root of roots) {
    const source = resolveIn(root, path);
    const stats = statIn(root, source);
    if (stats) return stats.isDirectory() ? readAttributes(`${root}/${source}`, stats) : undefined;
  }
  return undefined;
}
