// Host isolation: a plain process of the agent's user, in its own copy of the image.
import { lstat, mkdir, readdir, readFile, readlink, realpath, rm, statfs, symlink, writeFile } from "node:fs/promises";
import { totalmem } from "node:os";
import { basename, dirname, extname, join, posix } from "node:path";
import { fileURLToPath } from "node:url";
import type { StoredImage } from "../../../images/native/catalog.ts";
import type { NativeStore } from "../../../images/native/native-store.ts";
import { resolveIn } from "../../../oci/layer/paths.ts";
import { unlessMissing } from "../../../linux/missing.ts";
import { toByteString } from "../../../linux/syscalls.ts";
import type { Logger } from "../../../telemetry/logger.ts";
import type { Abilities } from "../admission.ts";
import { defaultPath } from "../environment.ts";
import { readAccounts, resolveUser } from "../image-config.ts";
import { imageVolumePaths, imageVolumesFolder, type PodPaths, type RunPaths } from "../layout.ts";
import type { Usage } from "../linux/cgroups.ts";
import { diskUsage } from "../linux/disk-usage.ts";
import { removeWithMounts } from "../linux/mounts.ts";
import { isAlive, killTree, nanosecondsPerTick, processTree, readProcessFile } from "../linux/processes.ts";
import { configError, securityOf } from "../spec.ts";
import { openSubPath } from "../volumes/sub-path.ts";
import { findProgram, isProgram, type ExecCommand, type Isolation, type Launch, type Mount } from "./isolation.ts";
import { oomScore } from "./oci-spec.ts";
import type { Processes } from "./supervisor.ts";

/** The bundle's process.json. */
export interface HostProcess {
  readonly file: string;
  readonly args: readonly string[];
  readonly cwd: string;
  readonly env: Record<string, string>;
  readonly oomScore?: number;
}

/** The bundle keeps it beside this code, as the source tree does. It is needed only while a container starts. */
const launcher = fileURLToPath(new URL(`./host-launcher${extname(import.meta.url)}`, import.meta.url));

const TMPFS_MAGIC = 0x0102_1994;

export class Host implements Isolation {
  readonly abilities: Abilities & { isolation: "host" };
  readonly #backend: NativeStore;
  readonly #memoryRoot: string | undefined;

  static async open(backend: NativeStore, log: Logger): Promise<Host> {
    // Not XDG_RUNTIME_DIR first: that goes when the user logs out.
    for (const folder of ["/dev/shm", process.env.XDG_RUNTIME_DIR ?? ""]) {
      if ((await statfs(folder).catch(() => undefined))?.type === TMPFS_MAGIC) return new Host(backend, folder);
    }
    log.warn("found no memory-backed folder, so pods' Secrets will be on disk while they run");
    return new Host(backend, undefined);
  }

  private constructor(backend: NativeStore, memoryRoot: string | undefined) {
    const [uid, gid] = [process.geteuid?.() ?? 0, process.getegid?.() ?? 0];
    this.abilities = { isolation: "host", uid, gid, groups: process.getgroups?.() ?? [gid] };
    this.#backend = backend;
    this.#memoryRoot = memoryRoot;
  }

  /** Without root we cannot mount, so `pod.memory` is a link to a private folder in shared memory. */
  async preparePod(pod: PodPaths): Promise<void> {
    if (await this.#memoryOf(pod)) return;
    await rm(pod.memory, { force: true });
    const folder = join(this.#memoryRoot ?? pod.dir, `nodeimage-${crypto.randomUUID()}`);
    await symlink(folder, pod.memory);
    await mkdir(folder, { mode: 0o700 });
  }

  async removeMemory(pod: PodPaths): Promise<void> {
    const folder = await this.#memoryOf(pod);
    if (folder) await removeWithMounts(folder);
    await rm(pod.memory, { force: true });
  }

  /** After a reboot, another user could have taken the folder's name. */
  async #memoryOf(pod: PodPaths): Promise<string | undefined> {
    const folder = await unlessMissing(readlink(pod.memory));
    const stats = folder ? await unlessMissing(lstat(folder)) : undefined;
    return stats?.isDirectory() && stats.uid === this.abilities.uid ? folder : undefined;
  }

  async unpack(run: RunPaths, image: StoredImage, signal: AbortSignal): Promise<void> {
    // A container must be able to restart past the limit for pulls. Eviction guards the disk against pods.
    await this.#backend.flatten(image, run.root, signal, 100);
    const [bytes = 0] = (await diskUsage(run.root, ["."], "bytes", signal)).values();
    await writeFile(imageSizeFile(run), String(bytes));
  }

  async configure(run: RunPaths, { pod, container, image, args, env, mounts }: Launch): Promise<[string, string]> {
    const asksForUser = securityOf(pod, container).runAsUser !== undefined;
    if (
      this.abilities.uid === 0 &&
      !asksForUser &&
      resolveUser(image.User ?? "", {}, readAccounts(run.root)).uid !== 0
    ) {
      throw configError(`the image's User is ${image.User}, but host isolation would run it as root, like the agent`);
    }
    const links = mounts.map((mount) => ({ ...mount, place: placeOf(run.root, mount.destination) }));
    await clearPlaces(links);
    // Before the links exist, since `within` would take their targets for paths of the image.
    const cwd = within(run.root, container.workingDir || image.WorkingDir || "");
    const inImage = (env.get("PATH") ?? "").split(":").map((folder) => within(run.root, folder));
    for (const link of links) await linkVolume(link);
    await mkdir(cwd, { recursive: true });

    const PATH = [...new Set([run.root, ...inImage]), defaultPath].join(":");
    const place = { cwd, env: { HOME: run.root, ...Object.fromEntries(env), PATH } };
    const file = await findCommand(run.root, args[0] ?? "", place);
    const content: HostProcess = { ...place, args, file, oomScore: oomScore({ pod, container }, totalmem()) };
    await writeFile(join(run.bundle, "process.json"), JSON.stringify(content));
    return [process.execPath, launcher];
  }

  async start(): Promise<void> {}

  async exec(run: RunPaths, [name = "", ...args]: readonly string[], tty: boolean): Promise<ExecCommand> {
    const { cwd, env } = JSON.parse(await readFile(join(run.bundle, "process.json"), "utf8")) as HostProcess;
    const file = await findCommand(run.root, name, { cwd, env });
    const nothing = { [Symbol.asyncDispose]: async () => {} };
    if (!tty) return { ...nothing, file, args, options: { argv0: name, cwd, env, detached: true } };
    // Node.js cannot give a child a controlling terminal, without which Ctrl-C does nothing.
    const setsid = findProgram(["setsid"]) ?? "setsid";
    return {
      ...nothing,
      file: setsid,
      args: ["-c", file, ...args],
      options: { cwd, env: { TERM: "xterm", ...env }, detached: false },
    };
  }

  async usage(_run: RunPaths, { supervisor }: Processes): Promise<Usage | undefined> {
    if (!isAlive(supervisor)) return undefined;
    const usage = { cpuNanoseconds: 0, workingSetBytes: 0 };
    for (const { pid, cpuTicks } of processTree(({ parent }) => parent === supervisor.pid)) {
      usage.cpuNanoseconds += cpuTicks * nanosecondsPerTick;
      usage.workingSetBytes += 1024 * Number(/^VmRSS:\s*(\d+)/m.exec(readProcessFile(pid, "status") ?? "")?.[1] ?? 0);
    }
    return usage;
  }

  async ranOutOfMemory(): Promise<boolean> {
    return false;
  }

  /** What a hook or an exec left behind still has the container's PATH. */
  contains(run: RunPaths, pid: number): boolean {
    return readProcessFile(pid, "environ")?.includes(`PATH=${run.root}:`) === true;
  }

  async destroy(run: RunPaths): Promise<void> {
    killTree(({ pid }) => this.contains(run, pid));
  }
}

const imageSizeFile = (run: RunPaths) => join(run.scratch, "image-bytes");

/** The part of a run's folder that is its copies of images, and so none of the container's writes. A sandbox has none. */
export async function copiedImageBytes(run: RunPaths): Promise<number> {
  const volumes = (await unlessMissing(readdir(imageVolumesFolder(run)))) ?? [];
  let bytes = 0;
  for (const tree of [run, ...volumes.map((name) => imageVolumePaths(run, name))]) {
    bytes += Number(await unlessMissing(readFile(imageSizeFile(tree), "utf8"))) || 0;
  }
  return bytes;
}

/** Where a path of the image is on the host. The image's symlinks cannot lead out of it. */
function within(root: string, path: string): string {
  return join(root, Buffer.from(resolveIn(toByteString(root), toByteString(path)), "latin1").toString());
}

/** Like `within`, but a link at the path's end is not followed. */
function placeOf(root: string, path: string): string {
  const clean = posix.resolve("/", path);
  return join(within(root, dirname(clean)), basename(clean));
}

type Link = Mount & { readonly place: string };

async function clearPlaces(links: readonly Link[]): Promise<void> {
  for (const { place, destination } of links) {
    // Through the other volume's link, we would remove and create files in that volume.
    if (links.some((other) => place.startsWith(`${other.place}/`)) || posix.resolve("/", destination) === "/") {
      throw configError(`host isolation cannot put a volume at ${destination}, within another or at the root`);
    }
    await rm(place, { recursive: true, force: true });
  }
}

async function linkVolume({ source, subPath, place }: Link): Promise<void> {
  if (subPath) await (await openSubPath(source, subPath)).close();
  await mkdir(dirname(place), { recursive: true });
  // Of two mounts on one path, the last wins.
  await rm(place, { force: true });
  await symlink(join(source, subPath ?? ""), place);
}

/** The image's program if it has one, else the host's. What is not found is left for the start to fail on. */
async function findCommand(
  root: string,
  name: string,
  { cwd, env }: Pick<HostProcess, "cwd" | "env">,
): Promise<string> {
  const folders = name.startsWith("/") ? [root, "/"] : name.includes("/") ? [cwd] : (env.PATH ?? "").split(":");
  for (const folder of folders) {
    const path = join(folder, name);
    // An absolute link in the image means a file of the image. Otherwise the name stays, as busybox needs.
    const inImage = path.startsWith(`${root}/`) ? within(root, path.slice(root.length)) : path;
    if (isProgram(inImage)) return (await realpath(path).catch(() => undefined)) === inImage ? path : inImage;
    if (isProgram(path)) return path;
  }
  return name;
}
