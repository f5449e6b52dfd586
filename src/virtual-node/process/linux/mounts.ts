import { execFile } from "node:child_process";
import { closeSync, constants, openSync, readFileSync } from "node:fs";
import { mkdir, rm } from "node:fs/promises";
import { promisify } from "node:util";
import { errorCode } from "../../../linux/errno.ts";
import { bind, systemError } from "../../../linux/syscalls.ts";

const c = {
  mount: bind<[string, string, string | null, number, string | null]>(
    "int mount(const char *, const char *, const char *, unsigned long, const char *)",
  ),
  umount: bind<[string, number]>("int umount2(const char *, int)"),
};

const MS_NOSUID = 2;
const MS_NODEV = 4;
const MS_BIND = 0x1000;
const MS_SLAVE = 0x8_0000;
const MNT_DETACH = 2;
const UMOUNT_NOFOLLOW = 8;

/** A path to what a descriptor holds, whatever has since happened to its name. */
export const descriptorPath = (fd: number) => `/proc/self/fd/${fd}`;

/** Does nothing if it is mounted already. `target` must hold no symlink. */
export async function provideTmpfs(target: string, options: string): Promise<void> {
  await mkdir(target, { recursive: true });
  if (!mountPoints().includes(target)) mount("tmpfs", target, "tmpfs", MS_NOSUID | MS_NODEV, options);
}

/** Nothing that is later done to the new mount reaches its source. */
export function mountBind(source: string, target: string): void {
  mount(source, target, null, MS_BIND, null);
  mount("none", target, null, MS_SLAVE, null);
}

/** `lower` is topmost first. */
export function mountOverlay(target: string, layers: { lower: readonly string[]; upper: string; work: string }): void {
  // By descriptor, the deepest image fits in the kernel's one page of options, and no comma or colon needs escaping.
  using open = new DisposableStack();
  const short = (path: string) => descriptorPath(open.adopt(openSync(path, constants.O_DIRECTORY), closeSync));
  const lower = layers.lower.map(short).join(":");
  const options = `lowerdir=${lower},upperdir=${short(layers.upper)},workdir=${short(layers.work)},index=off`;
  try {
    // A container's writes do not outlive it, so unmounting need not wait for the disk.
    mount("overlay", target, "overlay", 0, `${options},volatile`);
  } catch (error) {
    // Linux before 5.10.
    if (errorCode(error) !== "EINVAL") throw error;
    mount("overlay", target, "overlay", 0, options);
  }
}

/** Removes a tree, but never what is mounted in it. `path` must hold no symlink, and need not exist. */
export async function removeWithMounts(path: string): Promise<void> {
  const mounted = () => mountPoints().filter((point) => point === path || point.startsWith(`${path}/`));
  // Before Linux 5.8, the list can skip an entry while other mounts come and go.
  for (let points = mounted(); points.length > 0; points = mounted()) {
    for (const point of points.toReversed()) {
      if (c.umount(point, MNT_DETACH | UMOUNT_NOFOLLOW) < 0) throw systemError(`umount ${point}`);
    }
  }
  try {
    await rm(path, { recursive: true, force: true });
  } catch (error) {
    // A container can leave folders that are read-only, which stops all but root, or deeper than a path can name.
    if (errorCode(error) !== "EACCES" && errorCode(error) !== "ENAMETOOLONG") throw error;
    await promisify(execFile)("chmod", ["-R", "u+rwX", path]).catch(() => undefined);
    await promisify(execFile)("rm", ["-rf", path]);
  }
}

function mount(source: string, target: string, type: string | null, flags: number, options: string | null): void {
  if (c.mount(source, target, type, flags, options) < 0) throw systemError(`mount ${type ?? source} on ${target}`);
}

/** In the order of mounting. */
function mountPoints(): string[] {
  const unescape = (field = "") =>
    field.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8)));
  const lines = readFileSync("/proc/self/mounts", "utf8").split("\n");
  return lines.map((line) => unescape(line.split(" ")[1]));
}
