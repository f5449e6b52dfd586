import {
  chmodSync,
  closeSync,
  constants,
  fchmodSync,
  fchownSync,
  futimesSync,
  lchownSync,
  linkSync,
  mkdirSync,
  openSync,
  symlinkSync,
  unlinkSync,
  writeSync,
} from "node:fs";
import { errorCode } from "../../linux/errno.ts";
import {
  deviceNumber,
  displayName,
  fsPath,
  mknod,
  removeXattr,
  setXattr,
  toByteString,
  type ByteString,
} from "../../linux/syscalls.ts";
import { inodeBytes } from "../disk-limit.ts";
import { PullError } from "../pull-error.ts";
import { AttributeWriter, type Attributes, type Skipped } from "./attributes.ts";
import { isSetgid, type UnlistedDirectory } from "./inherit.ts";
import { largeFileBytes, type LargeFile } from "./large-file.ts";
import { cleanPath, joinPath, removeTree, resolveIn, splitPath, statIn } from "./paths.ts";
import { brokenArchive, type TarEntry } from "./tar-header.ts";
import type { TarVisitor } from "./tar-reader.ts";

/** What a layer's directory does not say by itself. */
export interface LayerNotes {
  /** Also marked on disk for overlayfs, where we may do that. */
  readonly whiteouts: ByteString[];
  readonly opaque: ByteString[];
  readonly unlisted: UnlistedDirectory[];
  readonly skipped: Skipped;
  /** Set where we follow the OCI specification and containerd would make another tree, or fail. */
  readonly unlikeContainerd?: string | undefined;
}

const whiteoutPrefix = ".wh.";
const opaqueMarker = ".wh..wh..opq";
const nodeModes = { char: constants.S_IFCHR, block: constants.S_IFBLK, fifo: constants.S_IFIFO };
const second = 1_000_000_000n;

/**
 * Writes one archive into a new directory, in overlay format. Nobody else may write there meanwhile:
 * `#directories` is trusted to list the real directories, so that most entries need no look at the disk.
 */
export class LayerWriter implements TarVisitor, Disposable {
  protected readonly knowsWhiteouts: boolean = true;
  readonly #root: ByteString;
  readonly #attributes: AttributeWriter;
  readonly #willWrite: (bytes: number) => void;
  /** Attributes are applied last, so that children neither inherit from a directory nor change its time. */
  readonly #directories = new Map<ByteString, Attributes | undefined>([["", undefined]]);
  /** The directories that were needed before they were listed, each with whether the same held for its parent then. */
  readonly #implied = new Map<ByteString, boolean>();
  readonly #whiteouts = new Set<ByteString>();
  readonly #opaque = new Set<ByteString>();
  readonly #skippedNodes = new Set<ByteString>();
  #unlikeContainerd: string | undefined;
  #file: { fd: number; path: ByteString; entry: TarEntry } | undefined;
  #largeFile: LargeFile | undefined;

  constructor(directory: string, willWrite: (bytes: number) => void) {
    this.#root = toByteString(directory);
    this.#attributes = new AttributeWriter(this.#root);
    this.#willWrite = willWrite;
    mkdirSync(directory);
    // Shed whatever the parent hands down: its group, its setgid bit and its ACLs.
    lchownSync(directory, -1, process.getegid?.() ?? -1);
    for (const acl of ["default", "access"]) removeXattr(this.#root, `system.posix_acl_${acl}`);
    chmodSync(directory, 0o755);
  }

  /** Stops the reader at a large file. */
  begin(entry: TarEntry): boolean {
    const [parentName, base] = splitPath(cleanPath(entry.name));
    if (base === "") return false;
    this.#willWrite(inodeBytes);
    for (const { length } of entry.xattrs.values()) this.#willWrite(length);
    try {
      const parent = this.#parent(parentName);
      if (!this.knowsWhiteouts || !base.startsWith(whiteoutPrefix)) this.#entry(joinPath(parent, base), entry);
      else if (base === opaqueMarker) this.#opaque.add(parent);
      else this.#whiteout(parent, base.slice(whiteoutPrefix.length), entry);
    } catch (error) {
      if (errorCode(error) === "ENAMETOOLONG") throw brokenArchive(`${displayName(entry.name)} is too long a name`);
      throw error;
    }
    return this.#largeFile !== undefined;
  }

  /** The large file that has just begun, if any. The caller may write the start of its content. */
  takeLargeFile(): LargeFile | undefined {
    const file = this.#largeFile;
    this.#largeFile = undefined;
    return file;
  }

  data(chunk: Buffer): void {
    const file = this.#file;
    if (!file) return;
    this.#willWrite(chunk.length);
    for (let done = 0; done < chunk.length;) done += writeSync(file.fd, chunk, done);
  }

  end(): void {
    if (!this.#file) return;
    const { fd, path, entry } = this.#file;
    if (
      this.#attributes.privileged &&
      entry.xattrs.size === 0 &&
      (entry.mtime % second) + (entry.atime % second) === 0n
    ) {
      // The usual case, by descriptor, which spares the kernel three path walks.
      fchownSync(fd, entry.uid, entry.gid);
      fchmodSync(fd, entry.mode);
      futimesSync(fd, Number(entry.atime / second), Number(entry.mtime / second));
    } else {
      this.#attributes.apply(path, "other", entry);
    }
    this[Symbol.dispose]();
  }

  finish(): LayerNotes {
    if (this.#opaque.has("")) this.#unlikeContainerd ??= "its root directory is opaque";
    for (const path of this.#opaque) {
      const mark = () => setXattr(`${this.#root}/${path}`, "trusted.overlay.opaque", Buffer.from("y"));
      this.#attributes.attempt(undefined, path, mark);
    }
    for (const [path, attributes] of this.#directories) {
      if (attributes) this.#attributes.apply(path, "dir", attributes);
    }
    const unlisted = Array.from(this.#implied, ([path, inUnlistedParent]) => {
      return { path, inUnlistedParent, listedLater: this.#directories.get(path) !== undefined };
    });
    return {
      whiteouts: [...this.#whiteouts],
      opaque: [...this.#opaque],
      unlisted,
      skipped: this.#attributes.skipped,
      unlikeContainerd: this.#unlikeContainerd,
    };
  }

  [Symbol.dispose](): void {
    const file = this.#file;
    this.#file = undefined;
    if (file) closeSync(file.fd);
  }

  /** The real directory that `name` leads to, made if need be. */
  #parent(name: ByteString): ByteString {
    if (this.#directories.has(name)) return name;
    let path = "";
    for (const part of resolveIn(this.#root, name).split("/")) {
      path = joinPath(path, part);
      if (this.#directories.has(path)) continue;
      if (!this.#whiteouts.has(path) && statIn(this.#root, path)) {
        throw brokenArchive(`it puts files inside ${displayName(path)}, which is not a directory`);
      }
      this.#imply(path);
    }
    return path;
  }

  /** containerd leaves the group to the kernel, which takes that of a parent that is setgid at this point. */
  #imply(path: ByteString): void {
    this.#willWrite(inodeBytes);
    this.#directory(path, undefined);
    chmodSync(this.#onDisk(path), 0o755);
    const [parentPath] = splitPath(path);
    const parent = this.#directories.get(parentPath);
    this.#implied.set(path, !parent && parentPath !== "");
    if (!parent || !isSetgid(parent)) return;
    this.#attributes.attempt("owners", path, () => lchownSync(this.#onDisk(path), -1, parent.gid));
  }

  #entry(path: ByteString, entry: TarEntry): void {
    switch (entry.type) {
      case "dir":
        return this.#directory(path, entry);
      case "file": {
        const fd = this.#create(path, () => openSync(this.#onDisk(path), "wx", 0o600));
        this.#file = { fd, path, entry };
        if (entry.size >= largeFileBytes) this.#largeFile = { fd, size: entry.size };
        return;
      }
      case "symlink":
        if (entry.target === "") throw brokenArchive(`the symlink ${displayName(path)} has no target`);
        this.#create(path, () => symlinkSync(fsPath(entry.target), this.#onDisk(path)));
        return this.#attributes.apply(path, "symlink", entry);
      case "link":
        return this.#hardLink(path, entry);
      default:
        return this.#node(path, nodeModes[entry.type], entry);
    }
  }

  #directory(path: ByteString, attributes: Attributes | undefined): void {
    if (!this.#directories.has(path)) {
      if (this.#whiteouts.has(path)) this.#hideLowerDirectory(path);
      this.#create(
        path,
        () => mkdirSync(this.#onDisk(path), 0o700),
        () => this.#hideLowerDirectory(path),
      );
    }
    // A directory that is listed twice keeps the extended attributes that only the first gave it.
    const earlier = this.#directories.get(path)?.xattrs;
    const merges = attributes && earlier?.size;
    this.#directories.set(
      path,
      merges ? { ...attributes, xattrs: new Map([...earlier, ...attributes.xattrs]) } : attributes,
    );
  }

  #hardLink(path: ByteString, entry: TarEntry): void {
    const [parent, base] = splitPath(cleanPath(entry.target));
    const target = joinPath(this.#directories.has(parent) ? parent : resolveIn(this.#root, parent), base);
    const stats = statIn(this.#root, target);
    if (!stats && this.#skippedNodes.has(target)) return;
    if (!stats || this.#whiteouts.has(target)) {
      const why = `the hard link ${displayName(path)} points at ${displayName(target)}, which is not in the same layer`;
      throw new PullError("UnsupportedImage", why);
    }
    if (stats.isDirectory() || `${target}/`.startsWith(`${path}/`)) {
      throw brokenArchive(`the hard link ${displayName(path)} points at a directory, or at what it replaces`);
    }
    this.#create(path, () => linkSync(this.#onDisk(target), this.#onDisk(path)));
    this.#attributes.apply(path, stats.isSymbolicLink() ? "symlink" : "other", entry);
  }

  #node(path: ByteString, mode: number, entry: TarEntry): void {
    if (entry.major >= 2 ** 12 || entry.minor >= 2 ** 20) {
      throw new PullError("UnsupportedImage", `${displayName(entry.name)} has a device number too large for Linux`);
    }
    this.#remove(path);
    const device = deviceNumber(entry.major, entry.minor);
    if (this.#attributes.makeNode(path, mode | 0o600, device)) this.#attributes.apply(path, "other", entry);
    else this.#skippedNodes.add(path);
    // Overlayfs cannot tell this device from a whiteout.
    if (entry.type === "char" && device === 0n) this.#whiteouts.add(path);
  }

  /** A whiteout hides only what lower layers have, wherever it stands in the archive. */
  #whiteout(parent: ByteString, base: ByteString, { uid, gid, name }: TarEntry): void {
    if (base === "" || base === "." || base === "..") throw brokenArchive(`${displayName(name)} is not a whiteout`);
    const path = joinPath(parent, base);
    if (this.#directories.has(path)) return this.#hideLowerDirectory(path);
    if (statIn(this.#root, path)) return;
    this.#whiteouts.add(path);
    this.#attributes.attempt(undefined, path, () => {
      mknod(`${this.#root}/${path}`, constants.S_IFCHR, 0n);
      lchownSync(this.#onDisk(path), uid, gid);
    });
  }

  #hideLowerDirectory(path: ByteString): void {
    this.#opaque.add(path);
    this.#unlikeContainerd ??= `it both removes and makes the directory ${displayName(path)}`;
  }

  /** `make` must fail on an existing name. What is there is then removed, and never written through. */
  #create<Result>(path: ByteString, make: () => Result, onReplace?: () => void): Result {
    this.#whiteouts.delete(path);
    try {
      return make();
    } catch (error) {
      if (errorCode(error) !== "EEXIST") throw error;
      this.#remove(path);
      onReplace?.();
      return make();
    }
  }

  #remove(path: ByteString): void {
    this.#whiteouts.delete(path);
    if (!statIn(this.#root, path)) return;
    if (!this.#directories.has(path)) return unlinkSync(this.#onDisk(path));
    removeTree(this.#root, path);
    for (const known of [this.#directories, this.#implied, this.#whiteouts, this.#opaque]) {
      for (const each of known.keys()) if (`${each}/`.startsWith(`${path}/`)) known.delete(each);
    }
  }

  #onDisk(path: ByteString): string | Buffer {
    return fsPath(`${this.#root}/${path}`);
  }
}
