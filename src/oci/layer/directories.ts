import { chmodSync, lchownSync } from "node:fs";
import { fsPath, removeXattr, type ByteString } from "../../linux/syscalls.ts";
import { readAttributes, type Attributes, type AttributeWriter } from "./attributes.ts";
import { isSetgid, type UnlistedDirectory } from "./inherit.ts";
import { isWithin, splitPath, statIn } from "./paths.ts";

const defaultAcl = "system.posix_acl_default";

/**
 * The directories of a layer that is being written. An open one has yet to get its attributes, so that its children
 * neither inherit from it nor change its time, and all above it are open too. Closing them keeps memory flat, and one
 * that the archive comes back to is opened again from the disk.
 */
export class Directories {
  readonly #root: ByteString;
  readonly #attributes: AttributeWriter;
  readonly #open = new Map<ByteString, Attributes | undefined>([["", undefined]]);
  /** Those that were needed before they were listed. */
  readonly #implied = new Map<ByteString, UnlistedDirectory>();
  #hasClosedAny = false;

  constructor(root: ByteString, attributes: AttributeWriter) {
    this.#root = root;
    this.#attributes = attributes;
  }

  get openCount(): number {
    return this.#open.size;
  }

  get unlisted(): UnlistedDirectory[] {
    return [...this.#implied.values()];
  }

  isOpen(path: ByteString): boolean {
    return this.#open.has(path);
  }

  /** False if `path` is no directory. Its parent must be open. */
  open(path: ByteString): boolean {
    if (this.#open.has(path)) return true;
    const stats = this.#hasClosedAny ? statIn(this.#root, path) : undefined;
    if (!stats?.isDirectory()) return false;
    const onDisk = `${this.#root}/${path}`;
    if (this.#implied.get(path)?.listedLater === false) {
      this.#open.set(path, undefined);
      return true;
    }
    const { xattrs, ...attributes } = readAttributes(onDisk, stats);
    this.#open.set(path, { ...attributes, xattrs: new Map([...xattrs].filter(([key]) => key === defaultAcl)) });
    removeXattr(onDisk, defaultAcl);
    chmodSync(fsPath(onDisk), 0o700);
    return true;
  }

  /** For one that is new or open. If it is listed twice, it keeps the extended attributes that only the first gave it. */
  list(path: ByteString, attributes: Attributes): void {
    const earlier = this.#open.get(path)?.xattrs;
    const merged = earlier?.size ? { ...attributes, xattrs: new Map([...earlier, ...attributes.xattrs]) } : attributes;
    this.#open.set(path, merged);
    const implied = this.#implied.get(path);
    if (implied) this.#implied.set(path, { ...implied, listedLater: true });
  }

  /** For a new one. containerd leaves its group to the kernel, which takes that of a parent that is setgid by now. */
  imply(path: ByteString): void {
    const onDisk = fsPath(`${this.#root}/${path}`);
    const [parentPath] = splitPath(path);
    const parent = this.#open.get(parentPath);
    this.#open.set(path, undefined);
    this.#implied.set(path, { path, inUnlistedParent: !parent && parentPath !== "", listedLater: false });
    chmodSync(onDisk, 0o755);
    if (parent && isSetgid(parent)) this.#attributes.attempt("owners", path, () => lchownSync(onDisk, -1, parent.gid));
  }

  /** It has been removed, with all below it. */
  forget(path: ByteString): void {
    for (const known of [this.#open, this.#implied]) {
      for (const each of known.keys()) if (isWithin(each, path)) known.delete(each);
    }
  }

  closeAll(): void {
    for (const [path, attributes] of this.#open) if (attributes) this.#attributes.apply(path, "dir", attributes);
    this.#open.clear();
    this.#open.set("", undefined);
    this.#hasClosedAny = true;
  }
}
