// This machine's system and size, and how much of it is in use.
import { readFile, statfs } from "node:fs/promises";
import { availableParallelism, totalmem, uptime } from "node:os";
import { parseEnv } from "node:util";
import type { Stats } from "../provider.ts";
import { parseQuantity } from "../../kube/quantity.ts";
import { amountOf, type Threshold } from "./eviction/decisions.ts";
import type { Thresholds } from "./eviction/settings.ts";
import { nanosecondsPerTick } from "./linux/processes.ts";

/** Pods may have all but the eviction thresholds, unless `configured` says otherwise. Capacity is never less. */
export async function resourcesOf(workDir: string, thresholds: Thresholds, configured: Record<string, string> = {}) {
  const { blocks, bsize } = await statfs(workDir);
  const above = (threshold: Threshold, bytes: number) =>
    `${Math.max(0, Math.floor((bytes - amountOf(threshold, bytes)) / 1024))}Ki`;
  const capacity: Record<string, string> = {
    cpu: String(availableParallelism()),
    memory: `${Math.floor(totalmem() / 1024)}Ki`,
    "ephemeral-storage": `${Math.floor((blocks * bsize) / 1024)}Ki`,
    pods: "110",
  };
  const usable = {
    memory: above(thresholds.memory, totalmem()),
    "ephemeral-storage": above(thresholds.disk, blocks * bsize),
  };
  const allocatable: Record<string, string> = { ...capacity, ...usable, ...configured };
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
  const [stat, availableBytes, disk] = await Promise.all([
    readFile("/proc/stat", "utf8"),
    availableMemory(),
    statfs(workDir),
  ]);
  const [user = 0, nice = 0, system = 0, , , irq = 0, softIrq = 0] = stat.split(/\s+/, 8).slice(1).map(Number);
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

export async function availableMemory(): Promise<number> {
  return 1024 * Number(/^MemAvailable:\s*(\d+)/m.exec(await readFile("/proc/meminfo", "utf8"))?.[1] ?? Infinity);
}
