// Sandbox isolation: an overlay of the store's layers, run by runc or crun.
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { chmod, chown, mkdir, readFile, readlink, rm, stat, symlink, writeFile } from "node:fs/promises";
import { hostname, totalmem } from "node:os";
import { basename, dirname, join } from "node:path";
import type { StoredImage } from "../../../images/native/catalog.ts";
import { isPrivileged } from "../../../oci/layer/attributes.ts";
import { exists, unlessMissing } from "../../../linux/missing.ts";
import type { Abilities } from "../admission.ts";
import type { ProcessConfig } from "../config.ts";
import { readAccounts, resolveUser } from "../image-config.ts";
import type { PodPaths, RunPaths } from "../layout.ts";
import { Cgroups } from "../linux/cgroups.ts";
import { descriptorPath, mountBind, mountOverlay, provideTmpfs, removeWithMounts } from "../linux/mounts.ts";
import { isAlive, readProcessFile, type ProcessIdentity } from "../linux/processes.ts";
import { hostnameOf, hostsFile, readHostFiles, resolvConf } from "../network-files.ts";
import { configError, securityOf } from "../spec.ts";
import { openSubPath } from "../volumes/sub-path.ts";
import {
  findProgram,
  helperEnv,
  isProgram,
  type ExecCommand,
  type Isolation,
  type Launch,
  type Mount,
} from "./isolation.ts";
import { ociSpec, type OciSpec } from "./oci-spec.ts";
import { sawOutOfMemory } from "./supervisor.ts";

const cgroupOf = (run: RunPaths) => `/nodeimage/${run.id}`;
/** The runtime's own state is in the pod's memory, so it goes with the pod, and with a reboot. */
const runtimeRoot = (run: RunPaths) => join(run.pod.memory, "runtime");
/** A link to the runtime that created the container. No other can read its state. */
const runtimeLink = (run: RunPaths) => join(run.bundle, "runtime");

export class Sandbox implements Isolation {
  readonly abilities: Abilities;
  readonly #runtime: string;
  readonly #cgroups = new Cgroups();
  readonly #config: ProcessConfig;

  static async open(config: ProcessConfig): Promise<Sandbox> {
    if (!isPrivileged()) {
      throw new Error(
        'sandbox isolation needs root; to run pods as plain processes of this user, set isolation = "host" in --config',
      );
    }
    const names = config.runtime ? [config.runtime] : ["runc", "crun"];
    const runtime = findProgram(names);
    if (!runtime) throw new Error(`cannot find ${names.join(" or ")}: install it, or set "runtime" in --config`);
    return new Sandbox(runtime, config);
  }

  private constructor(runtime: string, config: ProcessConfig) {
    this.abilities = { isolation: "sandbox", limits: this.#cgroups.controllers };
    this.#runtime = runtime;
    this.#config = config;
  }

  async preparePod(pod: PodPaths): Promise<void> {
    await provideTmpfs(pod.memory, "mode=700");
    await provideTmpfs(join(pod.memory, "shm"), "mode=1777,size=64m");
  }

  removeMemory(pod: PodPaths): Promise<void> {
    return removeWithMounts(pod.memory);
  }

  async unpack(run: RunPaths, { layers }: StoredImage): Promise<void> {
    const [upper, work, empty] = [join(run.scratch, "upper"), join(run.scratch, "work"), join(run.scratch, "empty")];
    await mkdir(run.root, { recursive: true });
    await Promise.all([upper, work, empty].map((folder) => mkdir(folder)));
    // The container's / shows the upper folder's owner and mode.
    const top = layers[0] ? await stat(layers[0].directory) : { uid: 0, gid: 0, mode: 0o755 };
    await chown(upper, top.uid, top.gid);
    await chmod(upper, top.mode & 0o7777);
    mountOverlay(run.root, {
      lower: layers.length > 0 ? layers.map(({ directory }) => directory) : [empty],
      upper,
      work,
    });
  }

  async configure(run: RunPaths, launch: Launch): Promise<[string, string]> {
    const { pod, container, image } = launch;
    const security = securityOf(pod, container);
    const user = resolveUser(image.User ?? "", security, readAccounts(run.root));
    const ownNetwork = launch.network.namespace !== undefined;
    const host = {
      ...this.#config,
      ...(await readHostFiles(ownNetwork)),
      ownNetwork,
      addresses: launch.network.addresses,
      hostname: hostname(),
    };
    const name = hostnameOf(pod, host.hostname);
    const files = { hostname: `${name}\n`, hosts: hostsFile(pod, host), "resolv.conf": resolvConf(pod, host) };
    const mounts: Mount[] = [
      { source: pod.spec.hostIPC ? "/dev/shm" : join(run.pod.memory, "shm"), destination: "/dev/shm", readOnly: false },
    ];
    for (const [file, content] of Object.entries(files)) {
      const source = join(run.bundle, file);
      await writeFile(source, content);
      await chmod(source, 0o644);
      mounts.push({ source, destination: `/etc/${file}`, readOnly: security.readOnlyRootFilesystem ?? false });
    }
    for (const [at, mount] of launch.mounts.entries())
      mounts.push(await pinned(mount, join(run.bundle, `sub-path-${at}`)));

    const available = BigInt(`0x${/^CapBnd:\s*(\w+)/m.exec(readProcessFile(process.pid, "status") ?? "")?.[1]}`);
    const place = { root: run.root, cgroup: cgroupOf(run), cgroups: this.#cgroups };
    const pidNamespace = launch.target && (await pinnedPidNamespace(launch.target, run.pidNamespace));
    const spec = ociSpec(
      { ...launch, mounts },
      { ...place, pidNamespace, user, hostname: name, available, memoryBytes: totalmem() },
    );
    await writeFile(join(run.bundle, "config.json"), JSON.stringify(spec));
    await symlink(this.#runtime, runtimeLink(run));
    return [this.#runtime, `--root=${runtimeRoot(run)}`];
  }

  async start(run: RunPaths): Promise<void> {
    // Both runtimes hold a created container at this FIFO.
    if (await exists(join(runtimeRoot(run), run.id, "exec.fifo"))) await this.#call(run, "start");
  }

  async exec(run: RunPaths, command: readonly string[], tty: boolean): Promise<ExecCommand> {
    const spec = JSON.parse(await readFile(join(run.bundle, "config.json"), "utf8")) as OciSpec;
    const processFile = join(run.bundle, `exec-${randomUUID()}.json`);
    const env = tty && !spec.process.env.some((entry) => entry.startsWith("TERM=")) ? ["TERM=xterm"] : [];
    await writeFile(
      processFile,
      JSON.stringify({ ...spec.process, env: [...spec.process.env, ...env], args: command, terminal: tty }),
    );
    const flags = [`--process=${processFile}`, ...(tty ? ["--tty"] : [])];
    return {
      file: await this.#runtimeOf(run),
      args: [`--root=${runtimeRoot(run)}`, "exec", ...flags, run.id],
      options: { env: helperEnv, detached: true },
      [Symbol.asyncDispose]: () => rm(processFile, { force: true }),
    };
  }

  contains(run: RunPaths, pid: number): boolean {
    return readProcessFile(pid, "cgroup")?.includes(run.id) === true;
  }

  usage(run: RunPaths) {
    return this.#cgroups.usage(cgroupOf(run));
  }

  /** The supervisor can miss the event when the exit follows at once, and the counter goes with a reboot. */
  async ranOutOfMemory(run: RunPaths): Promise<boolean> {
    return (await this.#cgroups.ranOutOfMemory(cgroupOf(run))) || sawOutOfMemory(run);
  }

  async destroy(run: RunPaths): Promise<void> {
    if (await exists(join(runtimeRoot(run), run.id))) await this.#call(run, "delete", "--force");
  }

  /** The agent's choice can change under a running pod: by its config, or because runc was installed beside crun. */
  async #runtimeOf(run: RunPaths): Promise<string> {
    const own = await unlessMissing(readlink(runtimeLink(run)));
    return own && isProgram(own) ? own : this.#runtime;
  }

  async #call(run: RunPaths, ...args: string[]): Promise<void> {
    const runtime = await this.#runtimeOf(run);
    return new Promise((resolve, reject) => {
      const options = { env: helperEnv, timeout: 60_000 };
      execFile(runtime, [`--root=${runtimeRoot(run)}`, ...args, run.id], options, (error, _, stderr) => {
        if (error) reject(new Error(`${basename(runtime)} ${args[0]} failed: ${stderr.trim() || error.message}`));
        else resolve();
      });
    });
  }
}

/** Mounts a `subPath` at a place of ours, since another container could swap a link in before the runtime reads it. */
async function pinned(mount: Mount, place: string): Promise<Mount> {
  if (!mount.subPath) return mount;
  await using target = await openSubPath(mount.source, mount.subPath);
  await ((await target.stat()).isDirectory() ? mkdir(place) : writeFile(place, ""));
  mountBind(descriptorPath(target.fd), place);
  return { ...mount, source: place };
}

/** Mounted at a place of ours, since the PID could be a host's process by the time that the runtime reads it. */
async function pinnedPidNamespace(target: ProcessIdentity, place: string): Promise<string> {
  await mkdir(dirname(place), { recursive: true });
  await writeFile(place, "");
  if (isAlive(target)) mountBind(`/proc/${target.pid}/ns/pid`, place);
  if (!isAlive(target)) throw configError("the target container has ended");
  return place;
}
