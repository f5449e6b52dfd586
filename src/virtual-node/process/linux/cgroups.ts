// Reading what the runtime's cgroups have counted, in either version.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { errorCode } from "../../../linux/errno.ts";

export interface Usage {
  readonly cpuNanoseconds: number;
  /** What could not be given back without harm. */
  readonly workingSetBytes: number;
}

export class Cgroups {
  readonly version: 1 | 2;
  /** A runtime skips or fails on a setting whose controller the kernel lacks, as many small boards lack `memory`. */
  readonly controllers: readonly ("cpu" | "memory")[];
  /** The file for it exists only if the kernel counts swap, and runc fails without it. */
  readonly limitsSwap: boolean;
  readonly #root: string;

  constructor(root = "/sys/fs/cgroup") {
    const has = (...path: string[]) => existsSync(join(root, ...path));
    this.#root = root;
    this.version = has("cgroup.controllers") ? 2 : 1;
    if (this.version === 2) {
      const listed = readFileSync(join(root, "cgroup.controllers"), "utf8").split(/\s/);
      this.controllers = (["cpu", "memory"] as const).filter((name) => listed.includes(name));
      // The root has neither file, so its children must tell.
      this.limitsSwap = !readdirSync(root).some((group) => has(group, "memory.max") && !has(group, "memory.swap.max"));
    } else {
      const files = { cpu: "cpu.cfs_quota_us", memory: "memory.limit_in_bytes" };
      this.controllers = (["cpu", "memory"] as const).filter((name) => has(name, files[name]));
      this.limitsSwap = has("memory", "memory.memsw.limit_in_bytes");
    }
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
    // A cgroup that is removed while its file is open answers ENODEV.
    return readFile(path, "utf8").catch((error: unknown) =>
      ["ENOENT", "ENODEV"].includes(errorCode(error) ?? "") ? "" : Promise.reject(error),
    );
  }
}

function counter(table: string, name: string): number {
  return Number(new RegExp(`^${name} (\\d+)$`, "m").exec(table)?.[1] ?? 0);
}
