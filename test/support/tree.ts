import { lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { readXattrs, toByteString } from "../../src/linux/syscalls.ts";
import { digestOf } from "../../src/oci/digest.ts";

const types = { 1: "fifo", 2: "char", 4: "dir", 6: "block", 8: "file", 10: "symlink" };

/**
 * All that can be seen of the files under `root`, by path, for comparing two trees. A directory's time is left out
 * unless `directoryTimes` is set, since tools disagree on it when a later layer fills the directory.
 */
export function describeTree(root, { directoryTimes = false } = {}) {
  const tree = {};
  const inodes = new Map();
  const visit = (directory) => {
    const onDisk = (path) => Buffer.from(`${toByteString(root)}${path}`, "latin1");
    for (const name of readdirSync(onDisk(directory), "latin1").sort()) {
      const path = `${directory}/${name}`;
      const stats = lstatSync(onDisk(path), { bigint: true, throwIfNoEntry: false });
      // Overlayfs lists the whiteouts of a directory that only one layer has.
      if (!stats) continue;
      const type = types[Number(stats.mode >> 12n)];
      const inode = `${stats.dev}:${stats.ino}`;
      const xattrs = [...readXattrs(onDisk(path).toString("latin1"))].map(([key, value]) => [
        key,
        value.toString("hex"),
      ]);
      tree[path] = {
        type,
        mode: (stats.mode & 0o7777n).toString(8),
        owner: `${stats.uid}:${stats.gid}`,
        ...((type !== "dir" || directoryTimes) && { mtime: stats.mtimeNs }),
        ...(type === "file" && { content: summary(readFileSync(onDisk(path))) }),
        ...(type === "symlink" && { target: readlinkSync(onDisk(path), "latin1") }),
        ...((type === "char" || type === "block") && { device: stats.rdev }),
        ...(xattrs.length > 0 && { xattrs: Object.fromEntries(xattrs) }),
        ...(type !== "dir" && inodes.has(inode) && { linkTo: inodes.get(inode) }),
      };
      if (!inodes.has(inode)) inodes.set(inode, path);
      if (type === "dir") visit(path);
    }
  };
  visit("");
  return tree;
}

/** Short content as it is, and other content as its digest. */
export function summary(content) {
  return content.length <= 40 ? content.toString("latin1") : digestOf(content);
}

/** Every file and folder under `root`, as relative paths. */
export function listTree(root) {
  return readdirSync(root, { recursive: true }).sort();
}
