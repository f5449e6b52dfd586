import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { until } from "../wait.ts";

/** Makes a cgroup in every hierarchy. The lab sees them as the roots, so all that it creates lies below them. */
export function createCgroups(name) {
  const groups = hierarchies().map(({ mountPoint, parent }) => ({ mountPoint, path: join(mountPoint, parent, name) }));
  for (const { path } of groups) {
    mkdirSync(path);
    // A version 1 cpuset takes no process until it has both.
    for (const file of ["cpuset.cpus", "cpuset.mems"]) {
      const inherited = join(dirname(path), file);
      if (existsSync(inherited)) writeFileSync(join(path, file), readFileSync(inherited));
    }
  }
  return {
    /** A line of `MOUNT_POINT PATH` for each. */
    list: groups.map(({ mountPoint, path }) => `${mountPoint} ${path}`).join("\n"),
    /** A cgroup is busy until its last process has gone, so this also waits for the lab's end. */
    remove: () => until("the lab's processes to end", () => groups.every(({ path }) => removeTree(path))),
  };
}

function hierarchies() {
  const memberships = fields("/proc/self/cgroup", ":");
  return fields("/proc/self/mounts", " ")
    .filter(([, mountPoint, type]) => type.startsWith("cgroup") && mountPoint.startsWith("/sys/fs/cgroup"))
    .map(([, mountPoint, type, options]) => {
      // Version 1 nests under our own cgroup, whose limits then hold. In version 2, one with processes cannot delegate.
      const own = memberships.find(([, controllers]) => options.split(",").includes(controllers.split(",")[0]))?.[2];
      return { mountPoint, parent: type === "cgroup" && own && existsSync(join(mountPoint, own)) ? own : "/" };
    });
}

function fields(file, separator) {
  const lines = readFileSync(file, "utf8").trim().split("\n");
  return lines.map((line) => line.split(separator));
}

function removeTree(path) {
  if (!existsSync(path)) return true;
  for (const entry of readdirSync(path, { withFileTypes: true })) {
    if (entry.isDirectory()) removeTree(join(path, entry.name));
  }
  rmdirSync(path);
  return true;
}
