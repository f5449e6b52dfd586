import { posix } from "node:path";
import type { ByteString } from "../../linux/byte-string.ts";
import { LayerWriter } from "../layer/layer-writer.ts";
import { joinPath, splitPath } from "../layer/paths.ts";
import type { TarEntry } from "../layer/tar-header.ts";
import { badName, leavesRoot, Names, pathOf } from "./names.ts";

/**
 * Writes one of an artifact's archives. It holds data and no root file system, so it has no whiteouts, owners, devices
 * or setuid programs, and every user of a pod can read it.
 */
export class ArchiveWriter extends LayerWriter {
  protected override readonly knowsWhiteouts = false;
  readonly #folder: ByteString;
  readonly #names = new Names();

  /** `folder` is put before each name. */
  constructor(directory: string, willWrite: (bytes: number) => void, folder: ByteString) {
    super(directory, willWrite);
    this.#folder = folder;
  }

  override begin(entry: TarEntry): boolean {
    const { type } = entry;
    const name = this.#pathOf(entry.name);
    if (!["file", "dir", "link", "symlink"].includes(type)) throw badName(name, "is a device or a pipe");
    if (
      type === "symlink" &&
      (posix.isAbsolute(entry.target) || leavesRoot(joinPath(splitPath(name)[0], entry.target)))
    ) {
      throw badName(name, "is a symlink that leaves the artifact's root");
    }
    // The name before it may be another symlink, so nothing here tells where that leads.
    if (type === "symlink" && /(^|\/)(?!\.\.?\/)[^/]+\/(.*\/)?\.\.(\/|$)/s.test(entry.target)) {
      throw badName(name, `is a symlink with ".." after a name, which may leave the artifact's root`);
    }
    this.#names.add(name, type === "dir" ? "folder" : "file");
    return super.begin({
      ...entry,
      name,
      target: type === "link" ? this.#pathOf(entry.target) : entry.target,
      uid: process.geteuid?.() ?? 0,
      gid: process.getegid?.() ?? 0,
      mode: type === "dir" || entry.mode & 0o111 ? 0o755 : 0o644,
      xattrs: new Map(),
    });
  }

  #pathOf(name: ByteString): ByteString {
    return pathOf(joinPath(this.#folder, pathOf(name)));
  }
}
