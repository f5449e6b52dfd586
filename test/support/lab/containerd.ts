import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { stringify } from "smol-toml";
import { run, start } from "../process.ts";
import { toolFile, toolPath } from "../tools.ts";
import { untilUp } from "../wait.ts";
import { assertIsolated } from "./isolate.ts";

/** The name that CRI asks for when a pod starts. The kubelet's set-up provides it. */
export const sandboxImage = "lab.test/pause:1";

/**
 * A real containerd with CRI, in the lab. Closing the scope deletes all that it stored.
 *
 * - `version`: 1 or 2. The default is $CONTAINERD, or else 1.
 * - `binary`: another build of that version.
 * - `name`: gives /run/NAME/containerd.sock, /var/lib/NAME and /etc/NAME. The default gives the stock paths.
 * - `root`: another place for its data, such as a small volume.
 * - `config`: merged into config.toml, which has `version = 2` for 1.x and `version = 3` for 2.x.
 */
export async function startContainerd(scope, options = {}) {
  assertIsolated();
  const { version = Number(process.env.CONTAINERD ?? 1), name = "containerd", config = {} } = options;
  const { root = `/var/lib/${name}` } = options;
  const state = `/run/${name}`;
  const socket = `${state}/containerd.sock`;
  const hostsDir = `/etc/${name}/certs.d`;
  const configFile = `/etc/${name}/config.toml`;
  const bin = dirname(toolFile(`containerd-${version}/usr/bin/containerd`));
  const ctrArguments = (args) => ["--address", socket, "--namespace", "k8s.io", ...args];

  mkdirSync(dirname(state), { recursive: true });
  // Fails if another instance has this name.
  mkdirSync(state);
  mkdirSync(hostsDir, { recursive: true });
  scope.defer(async () => {
    for (const folder of [state, root, hostsDir]) await removeWithMounts(folder);
  });
  const base = { root, state, grpc: { address: socket }, ...settings(version, { hostsDir, root, state }) };
  writeFileSync(configFile, stringify(merge(base, config)));

  const containerd = {
    version,
    socket,
    root,
    state,
    hostsDir,
    configFile,
    /** The running process; its log is `program.stderr`. */
    program: undefined,
    /** Runs `ctr` in the kubelet's namespace, and returns its output. */
    ctr: (...args) => run(join(bin, "ctr"), ctrArguments(args)),
    /** Writes the hosts.toml of a registry such as `docker.io`, from text or an object. It needs no restart. */
    setHosts(registry, hosts) {
      mkdirSync(join(hostsDir, registry), { recursive: true });
      writeFileSync(join(hostsDir, registry, "hosts.toml"), typeof hosts === "string" ? hosts : stringify(hosts));
    },
    /** Sends all pulls from a registry such as `docker.io` to `origin`. 1.7 ignores a file with only `server`. */
    routeTo: (registry, origin) => containerd.setHosts(registry, { server: origin, host: { [origin]: {} } }),
    async start() {
      const env = { PATH: `${bin}${delimiter}${toolPath}` };
      const program = start(scope, options.binary ?? join(bin, "containerd"), ["--config", configFile], { env });
      containerd.program = program;
      const booted = () => program.stderr.includes("containerd successfully booted");
      await untilUp("containerd", program, booted, { intervalMs: 10 });
    },
    stop: (signal = "SIGTERM") => containerd.program.stop(signal),
    async restart(signal = "SIGTERM") {
      await containerd.stop(signal);
      await containerd.start();
    },
  };
  await containerd.start();
  return containerd;
}

function settings(version, { hostsDir, root, state }) {
  const registry = { config_path: hostsDir };
  const cniPlugins = toolFile("debian/usr/lib/cni");
  // What a machine that is itself a container may not allow.
  const relaxed = { restrict_oom_score_adj: true, disable_apparmor: true, disable_hugetlb_controller: true };
  const common = {
    "io.containerd.internal.v1.opt": { path: join(root, "opt") },
    "io.containerd.nri.v1.nri": { socket_path: join(state, "nri.sock") },
  };
  if (version === 1) {
    const cri = { ...relaxed, registry, sandbox_image: sandboxImage, cni: { bin_dir: cniPlugins } };
    return { version: 2, plugins: { ...common, "io.containerd.grpc.v1.cri": cri } };
  }
  return {
    version: 3,
    plugins: {
      ...common,
      "io.containerd.cri.v1.images": { registry, pinned_images: { sandbox: sandboxImage } },
      "io.containerd.cri.v1.runtime": { ...relaxed, cni: { bin_dirs: [cniPlugins] } },
      "io.containerd.transfer.v1.local": registry,
    },
  };
}

function merge(base, extra) {
  if (base?.constructor !== Object || extra?.constructor !== Object) return extra;
  const merged = Object.entries(extra).map(([key, value]) => [key, merge(base[key], value)]);
  return { ...base, ...Object.fromEntries(merged) };
}

/** Unmounts first, so that nothing is deleted through a bind mount. */
export async function removeWithMounts(folder) {
  const mounts = readFileSync("/proc/self/mounts", "utf8")
    .split("\n")
    .map((line) => line.split(" ")[1])
    .filter((mountPoint) => `${mountPoint}/`.startsWith(`${folder}/`));
  if (mounts.length > 0) await run("umount", ["--lazy", ...mounts.toReversed()]);
  rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
}
