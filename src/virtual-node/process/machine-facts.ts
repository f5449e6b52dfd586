// This machine's system and size, and how much of it is in use.
import { readFile, statfs } from "node:fs/promises";
import { availableParallelism, totalmem, uptime } from "node:os";
import { parseEnv } from "node:util";
import type { NodeFacts, Stats } from "../provider.ts";
import { parseQuantity } from "../../kube/quantity.ts";
import { nanosecondsPerTick } from "./linux/processes.ts";

/** The kubelet's default thresholds. */
const leastMemoryBytes = 100 << 20;
const leastDiskShare = 0.1;

/** `configured` replaces what is allocatable. Capacity is never less. */
export async function resourcesOf(workDir: string, configured: Record<string, string> = {}) {
  const { blocks, bsize } = await statfs(workDir);
  const capacity: Record<string, string> = {
    cpu: String(availableParallelism()),
    memory: `${Math.floor(totalmem() / 1024)}Ki`,
    "ephemeral-storage": `${Math.floor((blocks * bsize) / 1024)}Ki`,
    pods: "110",
  };
  const allocatable = { ...capacity, ...configured };
  for (const [name, quantity] of Object.entries(configured)) {
    if ((parseQuantity(quantity) ?? 0) > (parseQuantity(capacity[name] ?? "") ?? -1)) capacity[name] = quantity;
  }
  return { capacity, allocatable };
}

/** The distribution's name, as `kubectl get nodes -o wide` shows it. */
export async function osImage(): Promise<string> {
  const release = await readFile("/etc/os-release", "utf8").catch(() => "");
  return parseEnv(release).PRETTY_NAME ?? "";
}

export async function nodeUsage(workDir: string, now: number) {
  const [stat, memory, disk] = await Promise.all([
    readFile("/proc/stat", "utf8"),
    readFile("/proc/meminfo", "utf8"),
    statfs(workDir),
  ]);
  const [user = 0, nice = 0, system = 0, , , irq = 0, softIrq = 0] = stat.split(/\s+/, 8).slice(1).map(Number);
  const availableBytes = 1024 * Number(/^MemAvailable:\s*(\d+)/m.exec(memory)?.[1] ?? 0);
  return {
    startedAt: now - uptime() * 1000,
    cpuNanoseconds: (user + nice + system + irq + softIrq) * nanosecondsPerTick,
    workingSetBytes: totalmem() - availableBytes,
    availableBytes,
    fs: {
      capacityBytes: disk.blocks * disk.bsize,
      availableBytes: disk.bavail * disk.bsize,
      usedBytes: (disk.blocks - disk.bfree) * disk.bsize,
    },
  } satisfies Stats["node"];
}

/** `maxDiskPercent` is the disk guard's: 100 turns the disk's condition off. */
export function pressureOf(
  { availableBytes, fs }: Awaited<ReturnType<typeof nodeUsage>>,
  maxDiskPercent: number,
): NodeFacts["pressure"] {
  const diskIsFull = fs.availableBytes < fs.capacityBytes * Math.min(leastDiskShare, 1 - maxDiskPercent / 100);
  return [
    ...(availableBytes < leastMemoryBytes ? (["MemoryPressure"] as const) : []),
    ...(diskIsFull ? (["DiskPressure"] as const) : []),
  ];
}
