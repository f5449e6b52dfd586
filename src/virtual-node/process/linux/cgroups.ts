// Reading what the runtime's cgroups have counted, in either version.
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { unlessMissing } from "../../../oci/linux/missing.ts";

export interface Usage {
  readonly cpuNanoseconds: number;
  /** What could not be given back without harm. */
  readonly workingSetBytes: number;
}

export class Cgroups {
  readonly version: 1 | 2;
  /** Version 1 has the file only if the kernel counts swap, and the runtime fails without it. */
  readonly limitsSwap: boolean;
  readonly #root: string;

  constructor(root = "/sys/fs/cgroup") {
    this.#root = root;
    this.version = existsSync(join(root, "cgroup.controllers")) ? 2 : 1;
    this.limitsSwap = this.version === 2 || existsSync(join(root, "memory/memory.memsw.limit_in_bytes"));
  }

  /** A runtime may skip a limit whose controller the kernel lacks, as many small boards lack `memory`. */
  async canLimit(controller: "cpu" | "memory"): Promise<boolean> {
    if (this.version === 2) return (await this.#read("", "", "cgroup.controllers")).split(/\s/).includes(controller);
    return existsSync(
      join(this.#root, controller, controller === "cpu" ? "cpu.cfs_quota_us" : "memory.limit_in_bytes"),
    );
  }

  /** Undefined once the cgroup has gone. */
  async usage(group: string): Promise<Usage | undefined> {
    const v2 = this.version === 2;
    const [cpu, memory, stat] = await Promise.all([
      this.#read("cpuacct", group, v2 ? "cpu.stat" : "cpuacct.usage"),
      this.#read("memory", group, v2 ? "memory.current" : "memory.usage_in_bytes"),
      this.#read("memory", group, "memory.stat"),
    ]);
    if (!cpu) return undefined;
    const inactive = counter(stat, v2 ? "inactive_file" : "total_inactive_file");
    return {
      cpuNanoseconds: v2 ? counter(cpu, "usage_usec") * 1000 : Number(cpu),
      workingSetBytes: Math.max(0, Number(memory) - inactive),
    };
  }

  async ranOutOfMemory(group: string): Promise<boolean> {
    const events = await this.#read("memory", group, this.version === 2 ? "memory.events" : "memory.oom_control");
    return counter(events, "oom_kill") > 0;
  }

  async #read(hierarchy: string, group: string, file: string): Promise<string> {
    const path = join(this.#root, this.version === 2 ? "" : hierarchy, group, file);
    return (await unlessMissing(readFile(path, "utf8"))) ?? "";
  }
}

function counter(table: string, name: string): number {
  return Number(new RegExp(`^${name} (\\d+)$`, "m").exec(table)?.[1] ?? 0);
}
