// The rules for the names of an artifact's files, whether a manifest or an archive gives them.
import { posix } from "node:path";
import { displayName, type ByteString } from "../../linux/byte-string.ts";
import type { Digest } from "../digest.ts";
import { PullError } from "../pull-error.ts";

const maxNameBytes = 255;
/** Half of PATH_MAX, which leaves the rest for the folder that holds the files. */
const maxPathBytes = 2048;

export function badName(name: ByteString, why: string): PullError {
  return new PullError("InvalidImage", `the name ${displayName(name)} ${why}. Push the artifact again`);
}

/** The path below the artifact's root, which is "". */
export function pathOf(name: ByteString): ByteString {
  if (name.startsWith("/")) throw badName(name, "is absolute");
  if (name.includes("\0")) throw badName(name, "has a NUL character");
  const path = posix.normalize(name).replace(/\/$/, "");
  if (leavesRoot(path)) throw badName(name, "leaves the artifact's root");
  if (path.length > maxPathBytes || path.split("/").some(({ length }) => length > maxNameBytes)) {
    throw badName(name, "is too long");
  }
  return path === "." ? "" : path;
}

export function leavesRoot(path: ByteString): boolean {
  return /^(\/|\.\.(\/|$))/.test(posix.normalize(path));
}

/** The paths of one tree. No file replaces another, and nothing lies below a file or a symlink. */
export class Names {
  readonly #isFolder = new Map<ByteString, boolean>([["", true]]);

  /** Gives the folders that are new, outermost first. A folder may be added any number of times. */
  add(path: ByteString, kind: "folder" | "file"): ByteString[] {
    const isFolder = this.#isFolder.get(path);
    if (isFolder && kind === "folder") return [];
    if (path === "") throw badName(".", "is not a file's");
    if (isFolder !== undefined) {
      throw badName(path, isFolder || kind === "folder" ? "is both a file and a folder" : "appears twice");
    }
    const above = this.add(path.slice(0, Math.max(path.lastIndexOf("/"), 0)), "folder");
    this.#isFolder.set(path, kind === "folder");
    return kind === "folder" ? [...above, path] : above;
  }
}

/** Has the failures of `action` name the layer. */
export function inLayer<Result>(digest: Digest, action: () => Result): Result {
  try {
    return action();
  } catch (error) {
    throw error instanceof PullError ? new PullError(error.reason, `layer ${digest}: ${error.message}`) : error;
  }
}
