// Paths within a layer: byte strings relative to its root, which is "".
import { lstatSync, readdirSync, readlinkSync, rmdirSync, unlinkSync, type BigIntStats } from "node:fs";
import { errorCode } from "../../linux/errno.ts";
import { displayName, fsPath, type ByteString } from "../../linux/syscalls.ts";
import { brokenArchive } from "./tar-header.ts";

const maxSymlinks = 255;

/** Removes `.`, `..` and extra slashes without looking at the disk. `..` stops at the root. */
export function cleanPath(name: ByteString): ByteString {
  const trimmed = name.slice(name.startsWith("./") ? 2 : 0, name.endsWith("/") ? -1 : undefined);
  if (!/(^|\/)(\.{1,2})?(\/|$)/.test(trimmed)) return trimmed;
  const parts: string[] = [];
  for (const part of name.split("/")) {
    if (part === "..") parts.pop();
    else if (part !== "" && part !== ".") parts.push(part);
  }
  return parts.join("/");
}

export function splitPath(path: ByteString): [parent: ByteString, base: ByteString] {
  const slash = path.lastIndexOf("/");
  return [path.slice(0, Math.max(slash, 0)), path.slice(slash + 1)];
}

export function joinPath(parent: ByteString, base: ByteString): ByteString {
  return parent === "" ? base : `${parent}/${base}`;
}

/** Also true of the directory itself. */
export function isWithin(path: ByteString, directory: ByteString): boolean {
  return path === directory || (path[directory.length] === "/" && path.startsWith(directory));
}

export function statIn(root: ByteString, path: ByteString): BigIntStats | undefined {
  try {
    return lstatSync(fsPath(`${root}/${path}`), { bigint: true, throwIfNoEntry: false });
  } catch (error) {
    if (errorCode(error) === "ENOTDIR") return undefined;
    throw error;
  }
}

/** Follows symlinks as if `root` were `/`. No part of the result is a symlink; its end need not exist. */
export function resolveIn(root: ByteString, path: ByteString): ByteString {
  const ahead = path.split("/").reverse();
  let resolved = "";
  let followed = 0;
  for (let part = ahead.pop(); part !== undefined; part = ahead.pop()) {
    if (part === "" || part === ".") continue;
    const next = part === ".." ? splitPath(resolved)[0] : joinPath(resolved, part);
    if (part === ".." || !statIn(root, next)?.isSymbolicLink()) {
      resolved = next;
      continue;
    }
    if (++followed > maxSymlinks) throw brokenArchive(`the symlinks in ${displayName(path)} form a loop`);
    const target = readlinkSync(fsPath(`${root}/${next}`), "latin1");
    if (target.startsWith("/")) resolved = "";
    ahead.push(...target.split("/").reverse());
  }
  return resolved;
}

export function listIn(root: ByteString, path: ByteString): ByteString[] {
  return readdirSync(fsPath(`${root}/${path}`), "latin1");
}

/** Unlike `fs.rm`, this copes with names that are not UTF-8. It follows no symlink, and the path need not exist. */
export function removeTree(root: ByteString, path: ByteString): void {
  const onDisk = fsPath(`${root}/${path}`);
  const stats = statIn(root, path);
  if (!stats) return;
  if (!stats.isDirectory()) return unlinkSync(onDisk);
  for (const name of listIn(root, path)) removeTree(root, joinPath(path, name));
  rmdirSync(onDisk);
}
