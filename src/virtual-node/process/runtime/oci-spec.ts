// A container's config.json, for runc or crun.
import { posix } from "node:path";
import { parseQuantity } from "../../../kube/quantity.ts";
import type { User } from "../image-config.ts";
import type { Cgroups } from "../linux/cgroups.ts";
import { securityOf, type Container } from "../spec.ts";
import { capabilitiesOf } from "./capabilities.ts";
import type { Launch, Mount } from "./isolation.ts";
import { defaultSeccomp } from "./seccomp.ts";

export interface Sandboxing {
  readonly root: string;
  readonly user: User;
  readonly hostname: string;
  readonly cgroup: string;
  readonly cgroups: Pick<Cgroups, "version" | "controllers" | "limitsSwap">;
  /** The agent's bounding set of capabilities. */
  readonly available: bigint;
  readonly memoryBytes: number;
  /** Another container's, to join. */
  readonly pidNamespace?: string;
}

const maskedPaths = [
  ...[
    "acpi",
    "asound",
    "interrupts",
    "kcore",
    "keys",
    "latency_stats",
    "sched_debug",
    "scsi",
    "timer_list",
    "timer_stats",
  ].map((name) => `/proc/${name}`),
  "/sys/firmware",
  "/sys/devices/virtual/powercap",
];
const readonlyPaths = ["bus", "fs", "irq", "sys", "sysrq-trigger"].map((name) => `/proc/${name}`);

/** The sources of `launch.mounts` already have their `subPath` applied. */
export function ociSpec(launch: Launch, sandboxing: Sandboxing) {
  const { pod, container, image, network } = launch;
  const security = securityOf(pod, container);
  const { privileged = false } = security;
  const capabilities = capabilitiesOf(container.securityContext, sandboxing.available, network.namespace !== undefined);
  const seccomp = security.seccompProfile?.type === "RuntimeDefault" ? defaultSeccomp(capabilities) : undefined;
  const namespaces = ["mount", "uts", ...(pod.spec.hostPID ? [] : ["pid"]), ...(pod.spec.hostIPC ? [] : ["ipc"])];
  if (sandboxing.cgroups.version === 2 && !privileged) namespaces.push("cgroup");
  if (network.namespace) namespaces.push("network");
  const joined: Record<string, string | undefined> = { network: network.namespace, pid: sandboxing.pidNamespace };
  return {
    ociVersion: "1.0.2",
    hostname: sandboxing.hostname,
    root: { path: sandboxing.root, readonly: security.readOnlyRootFilesystem ?? false },
    process: {
      terminal: container.tty ?? false,
      user: sandboxing.user,
      args: launch.args,
      env: [...launch.env].map(([name, value]) => `${name}=${value}`),
      cwd: posix.join("/", container.workingDir || image.WorkingDir || ""),
      capabilities: { bounding: capabilities, effective: capabilities, permitted: capabilities },
      noNewPrivileges: security.allowPrivilegeEscalation === false,
      oomScoreAdj: oomScore(launch, sandboxing.memoryBytes),
    },
    mounts: mountsOf(launch.mounts, privileged),
    linux: {
      namespaces: namespaces.map((type) => ({ type, path: joined[type] })),
      cgroupsPath: sandboxing.cgroup,
      resources: { devices: [{ allow: privileged, access: "rwm" }], ...limitsOf(container, sandboxing.cgroups) },
      rootfsPropagation: launch.mounts.some(({ followsHost }) => followsHost) ? "rslave" : undefined,
      ...(privileged ? {} : { maskedPaths, readonlyPaths, seccomp }),
    },
  };
}

export type OciSpec = ReturnType<typeof ociSpec>;

function mountsOf(mounts: readonly Mount[], privileged: boolean) {
  const safe = ["nosuid", "noexec", "nodev"];
  const access = privileged ? "rw" : "ro";
  const system = (destination: string, type: string, options: string[]) => ({
    destination,
    type,
    source: type,
    options,
  });
  const binds = mounts.map(({ source, destination, readOnly, followsHost }) => ({
    destination: posix.resolve("/", destination),
    type: "bind",
    source,
    options: ["rbind", followsHost ? "rslave" : "rprivate", readOnly ? "ro" : "rw"],
  }));
  const all = [
    system("/proc", "proc", safe),
    system("/dev", "tmpfs", ["nosuid", "strictatime", "mode=755", "size=65536k"]),
    system("/dev/pts", "devpts", ["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"]),
    system("/dev/mqueue", "mqueue", safe),
    system("/sys", "sysfs", [...safe, access]),
    system("/sys/fs/cgroup", "cgroup", [...safe, "relatime", access]),
    ...binds,
  ];
  // The last mount on a path wins, and a parent comes before what lies in it.
  const depth = ({ destination }: { destination: string }) => destination.split("/").length;
  return [...new Map(all.map((mount) => [mount.destination, mount])).values()].sort((a, b) => depth(a) - depth(b));
}

const amount = (quantity: string | undefined) => parseQuantity(quantity ?? "0") ?? 0;

function limitsOf({ resources: { limits, requests } = {} }: Container, cgroups: Sandboxing["cgroups"]) {
  const { version, controllers, limitsSwap } = cgroups;
  const period = 100_000;
  const [cpu, memory] = [amount(limits?.cpu), Math.ceil(amount(limits?.memory))];
  const shares = Math.min(Math.max(Math.floor(amount(requests?.cpu) * 1024), 2), 262_144);
  return {
    ...(controllers.includes("cpu") && {
      cpu: { shares, ...(cpu > 0 && { period, quota: Math.max(Math.round(cpu * period), 1000) }) },
    }),
    ...(memory > 0 && {
      memory: { limit: memory, swap: limitsSwap ? memory : undefined },
      unified: version === 2 ? { "memory.oom.group": "1" } : undefined,
    }),
  };
}

/** When the machine runs short, those that reserved the least go first, and all go before the agent. */
export function oomScore(
  { pod, container }: Pick<Launch, "pod" | "container">,
  machineBytes: number,
): number | undefined {
  if (pod.status?.qosClass === "Guaranteed") return undefined;
  return Math.max(3, 1000 - Math.ceil((1000 * amount(container.resources?.requests?.memory)) / machineBytes));
}
