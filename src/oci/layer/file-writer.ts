import { closeSync, constants, existsSync, fstatSync, openSync, readFileSync } from "node:fs";
import { close, createIn, setFileTimes, setMode, setOwner, writeAll } from "../../linux/file-calls.ts";
import { displayName, fsPath, type ByteString } from "../../linux/syscalls.ts";
import type { Attributes } from "./attributes.ts";
import { brokenArchive } from "./tar-header.ts";

export type FileAttributes = Omit<Attributes, "xattrs">;

const PATH_MAX = 4096;

/**
 * Makes a layer's regular files, one at a time, with as few system calls as each needs. Their directories must be real
 * ones with no default ACL. Disposing of it lets go of the open file and directory, and it can then be used again.
 */
export class FileWriter implements Disposable {
  readonly #root: ByteString;
  readonly #uid = process.geteuid?.();
  readonly #gid = process.getegid?.();
  readonly #umask = readUmask();
  #directory: { path: ByteString; fd: number; hasOurGroup: boolean } | undefined;
  #fd: number | undefined;
  #mode = 0;

  constructor(root: ByteString) {
    this.#root = root;
  }

  /** Fails with EEXIST if the name is taken. */
  create(parent: ByteString, base: ByteString, mode: number): number {
    // The kernel would take it, and nothing could then remove the file by its path.
    if (this.#root.length + parent.length + base.length + 2 >= PATH_MAX) {
      throw brokenArchive(`${displayName(`${parent}/${base}`)} is too long a name`);
    }
    if (this.#directory?.path !== parent) {
      this[Symbol.dispose]();
      const fd = openSync(fsPath(`${this.#root}/${parent}`), constants.O_DIRECTORY);
      this.#directory = { path: parent, fd, hasOurGroup: fstatSync(fd).gid === this.#gid };
    }
    this.#mode = mode & 0o777 & ~this.#umask;
    return (this.#fd = createIn(this.#directory.fd, base, this.#mode));
  }

  write(chunk: Buffer): void {
    if (this.#fd !== undefined) writeAll(this.#fd, chunk);
  }

  /** Only root may give `attributes`. The owner goes first, since changing it clears setuid bits. */
  close(attributes?: FileAttributes): void {
    const fd = this.#fd;
    if (fd === undefined) return;
    if (attributes) {
      const { uid, gid, mode, atime, mtime } = attributes;
      // On a `grpid` mount, a new file has its directory's group.
      if (uid !== this.#uid || gid !== this.#gid || !this.#directory?.hasOurGroup) setOwner(fd, uid, gid);
      if (mode !== this.#mode) setMode(fd, mode);
      setFileTimes(fd, atime, mtime);
    }
    this.#fd = undefined;
    close(fd);
  }

  [Symbol.dispose](): void {
    if (this.#directory) closeSync(this.#directory.fd);
    this.#directory = undefined;
    this.close();
  }
}

/** `process.umask()` reads it by changing it, which other threads would feel. */
function readUmask(): number {
  const status = existsSync("/proc/self/status") ? readFileSync("/proc/self/status", "latin1") : "";
  return Number.parseInt(/^Umask:\s*(\d+)/m.exec(status)?.[1] ?? "777", 8);
}
