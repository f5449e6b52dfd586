import { chmodSync, constants, lchownSync, linkSync, mkdirSync, symlinkSync, unlinkSync } from "node:fs";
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
import { FileQueue, type SharedFiles, type SmallFile } from "../workers/file-queue.ts";
import { AttributeWriter, type Skipped } from "./attributes.ts";
import { Directories } from "./directories.ts";
import { FileWriter } from "./file-writer.ts";
import type { UnlistedDirectory } from "./inherit.ts";
import { largeFileBytes, type LargeFile } from "./large-file.ts";
import { cleanPath, isWithin, joinPath, removeTree, resolveIn, splitPath, statIn } from "./paths.ts";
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

/**
 * Writes one archive into a new directory, in overlay format. Nobody else may write there meanwhile: an open directory
 * is trusted to be a real one, so that most entries need no look at the disk. Other threads may be writing the files in
 * `#queue`, so it is drained before anything is looked up or removed.
 */
export class LayerWriter implements TarVisitor, Disposable {
  protected readonly knowsWhiteouts: boolean = true;
  protected readonly mostOpenDirectories: number = 4096;
  readonly #root: ByteString;
  readonly #attributes: AttributeWriter;
  readonly #willWrite: (bytes: number) => void;
  readonly #directories: Directories;
  readonly #files: FileWriter;
  readonly #queue: FileQueue | undefined;
  readonly #whiteouts = new Set<ByteString>();
  readonly #opaque = new Set<ByteString>();
  readonly #skippedNodes = new Set<ByteString>();
  #unlikeContainerd: string | undefined;
  #file: { path: ByteString; entry: TarEntry } | "queued" | undefined;
  #largeFile: LargeFile | undefined;

  constructor(directory: string, willWrite: (bytes: number) => void, shared?: SharedFiles) {
    this.#root = toByteString(directory);
    this.#attributes = new AttributeWriter(this.#root);
    this.#directories = new Directories(this.#root, this.#attributes);
    this.#files = new FileWriter(this.#root);
    this.#queue = shared && new FileQueue(shared, (file, content) => this.#writeQueued(file, content));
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
    if (this.#directories.openCount > this.mostOpenDirectories) this.#closeDirectories();
    try {
      const parent = this.#parent(parentName);
      if (!this.knowsWhiteouts || !base.startsWith(whiteoutPrefix)) this.#entry(parent, base, entry);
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
    if (!this.#file) return;
    this.#willWrite(chunk.length);
    if (this.#file === "queued") this.#queue?.data(chunk);
    else this.#files.write(chunk);
  }

  end(): void {
    const file = this.#file;
    this.#file = undefined;
    if (!file || file === "queued") return;
    if (this.#isPlain(file.entry)) return this.#files.close(file.entry);
    this.#files.close();
    this.#attributes.apply(file.path, "other", file.entry);
  }

  finish(): LayerNotes {
    this.#queue?.drain();
    if (this.#opaque.has("")) this.#unlikeContainerd ??= "its root directory is opaque";
    for (const path of this.#opaque) {
      const mark = () => setXattr(`${this.#root}/${path}`, "trusted.overlay.opaque", Buffer.from("y"));
      this.#attributes.attempt(undefined, path, mark);
    }
    this.#closeDirectories();
    return {
      whiteouts: [...this.#whiteouts],
      opaque: [...this.#opaque],
      unlisted: this.#directories.unlisted,
      skipped: this.#attributes.skipped,
      unlikeContainerd: this.#unlikeContainerd,
    };
  }

  [Symbol.dispose](): void {
    this.#files[Symbol.dispose]();
  }

  #closeDirectories(): void {
    this.#queue?.drain();
    this.#files[Symbol.dispose]();
    this.#directories.closeAll();
  }

  /** The real directory that `name` leads to, made if need be. */
  #parent(name: ByteString): ByteString {
    if (this.#directories.isOpen(name)) return name;
    const isNew = this.#branchesOff(name);
    if (!isNew) this.#queue?.drain();
    let path = "";
    for (const part of (isNew ? name : resolveIn(this.#root, name)).split("/")) {
      path = joinPath(path, part);
      if (this.#directories.open(path)) continue;
      if (!this.#whiteouts.has(path) && statIn(this.#root, path)) {
        throw brokenArchive(`it puts files inside ${displayName(path)}, which is not a directory`);
      }
      this.#willWrite(inodeBytes);
      this.#makeDirectory(path);
      this.#directories.imply(path);
    }
    return path;
  }

  /** Nothing of `name` exists past its open directories, so no symlink or queued file is in its way. */
  #branchesOff(name: ByteString): boolean {
    const [parent] = splitPath(name);
    if (!this.#directories.isOpen(parent)) return this.#branchesOff(parent);
    return !this.#queue?.has(name) && !statIn(this.#root, name);
  }

  #entry(parent: ByteString, base: ByteString, entry: TarEntry): void {
    const path = joinPath(parent, base);
    if (this.#queue?.has(path)) this.#queue.drain();
    switch (entry.type) {
      case "dir":
        if (!this.#directories.open(path)) this.#makeDirectory(path);
        return this.#directories.list(path, entry);
      case "file":
        return this.#beginFile(parent, base, path, entry);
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

  /** Its attributes can be set by its descriptor, which spares the kernel three path walks. */
  #isPlain({ xattrs }: TarEntry): boolean {
    return this.#attributes.privileged && xattrs.size === 0;
  }

  #beginFile(parent: ByteString, base: ByteString, path: ByteString, entry: TarEntry): void {
    const isPlain = this.#isPlain(entry);
    const replacesKnown = this.#directories.isOpen(path) || this.#whiteouts.has(path);
    if (isPlain && !replacesKnown && this.#queue?.offer(parent, base, entry)) return void (this.#file = "queued");
    const fd = this.#create(path, () => this.#files.create(parent, base, isPlain ? entry.mode : 0o600));
    this.#file = { path, entry };
    if (entry.size >= largeFileBytes) this.#largeFile = { fd, size: entry.size };
  }

  /** What it may replace is a file or a closed directory, in which no queued file is. */
  #writeQueued(file: SmallFile, content: Buffer): void {
    const path = joinPath(file.parent, file.base);
    const create = () => this.#files.create(file.parent, file.base, file.mode);
    try {
      create();
    } catch (error) {
      if (errorCode(error) === "ENAMETOOLONG") throw brokenArchive(`${displayName(path)} is too long a name`);
      if (errorCode(error) !== "EEXIST") throw error;
      this.#removeNow(path);
      create();
    }
    this.#files.write(content);
    this.#files.close(file);
  }

  #makeDirectory(path: ByteString): void {
    if (this.#whiteouts.has(path)) this.#hideLowerDirectory(path);
    this.#create(
      path,
      () => mkdirSync(this.#onDisk(path), 0o700),
      () => this.#hideLowerDirectory(path),
    );
  }

  #hardLink(path: ByteString, entry: TarEntry): void {
    const [parent, base] = splitPath(cleanPath(entry.target));
    this.#queue?.drain();
    const target = joinPath(this.#directories.isOpen(parent) ? parent : resolveIn(this.#root, parent), base);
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
    this.#queue?.drain();
    if (this.#directories.open(path)) return this.#hideLowerDirectory(path);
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
    this.#queue?.drain();
    this.#removeNow(path);
  }

  #removeNow(path: ByteString): void {
    this.#whiteouts.delete(path);
    const stats = statIn(this.#root, path);
    if (!stats) return;
    if (!stats.isDirectory()) return unlinkSync(this.#onDisk(path));
    this.#files[Symbol.dispose]();
    removeTree(this.#root, path);
    this.#directories.forget(path);
    for (const known of [this.#whiteouts, this.#opaque]) {
      for (const each of known) if (isWithin(each, path)) known.delete(each);
    }
  }

  #onDisk(path: ByteString): string | Buffer {
    return fsPath(`${this.#root}/${path}`);
  }
}
