import { chmodSync, lchownSync, readFileSync, type BigIntStats } from "node:fs";
import { errorCode } from "../../linux/errno.ts";
import { displayName, fsPath, mknod, readXattrs, setTimes, setXattr, type ByteString } from "../../linux/syscalls.ts";
import { PullError } from "../pull-error.ts";

export interface Attributes {
  readonly uid: number;
  readonly gid: number;
  readonly mode: number;
  /** Nanoseconds since the epoch. */
  readonly atime: bigint;
  readonly mtime: bigint;
  readonly xattrs: ReadonlyMap<ByteString, Buffer>;
}

export type SkippedKind = "owners" | "modes" | "xattrs" | "devices";

/** What a user other than root could not reproduce. */
export type Skipped = Partial<Record<SkippedKind, { count: number; example: string }>>;

export function readAttributes(path: ByteString, stats: BigIntStats): Attributes {
  return {
    uid: Number(stats.uid),
    gid: Number(stats.gid),
    mode: Number(stats.mode) & 0o7777,
    atime: stats.atimeNs,
    mtime: stats.mtimeNs,
    xattrs: readXattrs(path),
  };
}

/** Root of a user namespace is not: it can make no devices, and has only some owners to give. */
export function isPrivileged(): boolean {
  if (process.geteuid?.() !== 0) return false;
  try {
    return /^\s*0\s+0\s+4294967295\s*$/.test(readFileSync("/proc/self/uid_map", "utf8"));
  } catch (error) {
    if (errorCode(error) === "ENOENT") return true;
    throw error;
  }
}

/**
 * Does what needs privileges, for files under `root`. Root must succeed, since a tree with a wrong owner is
 * a wrong image. Another user does what it may, and the rest is listed in `skipped`.
 */
export class AttributeWriter {
  readonly skipped: Skipped = {};
  readonly privileged = isPrivileged();
  readonly #root: ByteString;

  constructor(root: ByteString) {
    this.#root = root;
  }

  /** The order matters: a change of owner clears setuid bits and file capabilities. */
  apply(name: ByteString, kind: "dir" | "symlink" | "other", attributes: Attributes): void {
    const path = `${this.#root}/${name}`;
    const owned = this.attempt("owners", name, () => lchownSync(fsPath(path), attributes.uid, attributes.gid));

    // Setting a user xattr takes write permission, unless one is root.
    if (!this.privileged && kind !== "symlink" && attributes.xattrs.size > 0) chmodSync(fsPath(path), 0o700);
    for (const [key, value] of attributes.xattrs) {
      // Overlayfs obeys trusted.* attributes, so an image must not be able to set them.
      if (key.startsWith("trusted.")) continue;
      try {
        this.attempt("xattrs", name, () => setXattrIfSupported(path, key, value, kind));
      } catch (error) {
        throw blameAttribute(error, `the attribute ${displayName(key)} of ${displayName(`/${name}`)}`, attributes);
      }
    }

    if (kind !== "symlink") {
      const mode = this.privileged ? attributes.mode : usableMode(attributes.mode, kind, owned);
      if (mode !== attributes.mode) this.#skip("modes", name);
      chmodSync(fsPath(path), mode);
    }
    setTimes(path, attributes.atime, attributes.mtime);
  }

  /** Makes a device or a FIFO. False if that was skipped. */
  makeNode(name: ByteString, mode: number, device: bigint): boolean {
    return this.attempt("devices", name, () => mknod(`${this.#root}/${name}`, mode, device));
  }

  /** False if `action` was not permitted, and we are not root. */
  attempt(kind: SkippedKind | undefined, name: ByteString, action: () => void): boolean {
    try {
      action();
      return true;
    } catch (error) {
      if (this.privileged || !["EPERM", "EACCES", "EINVAL"].includes(errorCode(error) ?? "")) throw error;
      if (kind) this.#skip(kind, name);
      return false;
    }
  }

  #skip(kind: SkippedKind, name: ByteString): void {
    (this.skipped[kind] ??= { count: 0, example: displayName(`/${name}`) }).count++;
  }
}

export function describeSkipped(all: readonly Skipped[]): string | undefined {
  const totals = new Map<string, { count: number; example: string }>();
  for (const [kind, { count, example }] of all.flatMap((skipped) => Object.entries(skipped))) {
    totals.set(kind, { example, count: count + (totals.get(kind)?.count ?? 0) });
  }
  if (totals.size === 0) return undefined;
  return [...totals].map(([kind, { count, example }]) => `${kind} (${count}, such as ${example})`).join(", ");
}

/** A user must be able to read and remove the tree, and must not get setuid programs of their own. */
function usableMode(mode: number, kind: "dir" | "other", owned: boolean): number {
  if (kind === "dir") return mode | 0o700;
  return (owned ? mode : mode & ~0o6000) | 0o400;
}

/** Like containerd, this drops an attribute that the file system, or the kind of file, cannot hold. */
function setXattrIfSupported(path: ByteString, key: ByteString, value: Buffer, kind: string): void {
  try {
    setXattr(path, key, value);
  } catch (error) {
    const code = errorCode(error);
    if (code !== "ENOTSUP" && !(code === "EPERM" && key.startsWith("user.") && kind !== "dir")) throw error;
  }
}

/** Some failures to set an extended attribute are the image's, and would come back with each try. */
function blameAttribute(error: unknown, what: string, { xattrs }: Attributes): unknown {
  const code = errorCode(error) ?? "";
  if (["EINVAL", "ERANGE", "E2BIG"].includes(code)) {
    return new PullError("InvalidImage", `Linux does not accept ${what} (${code})`);
  }
  // ext4 keeps all of a file's attributes in one block, of 1 KiB or more, and says that the disk is full past that.
  const size = xattrs.entries().reduce((total, [key, value]) => total + key.length + value.length, 0);
  if (code !== "ENOSPC" || size < 1024) return error;
  return new PullError("UnsupportedImage", `${what} is too large for this file system`);
}
