// Knowing a process again after the agent has restarted, and finding all that it started.
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import * as z from "zod";
import { errorCode } from "../../../linux/errno.ts";

/** A PID alone is used again, within one boot and after the next. */
export const processIdentity = z.object({ pid: z.int().min(2), startTicks: z.number(), bootId: z.string() });
export type ProcessIdentity = z.infer<typeof processIdentity>;

export interface ProcessInfo {
  readonly pid: number;
  readonly parent: number;
  readonly session: number;
  readonly startTicks: number;
  /** Its own, and that of the children it has waited for. */
  readonly cpuTicks: number;
}

/** The ticks of /proc are hundredths of a second on every platform. */
export const nanosecondsPerTick = 10_000_000;

let thisBoot: string | undefined;

export function bootId(): string {
  return (thisBoot ??= readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim());
}

/** Undefined once the process has gone. */
export function readProcessFile(pid: number, name: string): string | undefined {
  return unlessGone(() => readFileSync(`/proc/${pid}/${name}`, "utf8"));
}

/** Undefined for a process that has ended, even if nobody has waited for it yet. */
export function processInfo(pid: number): ProcessInfo | undefined {
  const stat = readProcessFile(pid, "stat");
  // The second field is the program's name, which may hold anything.
  const fields = stat?.slice(stat.lastIndexOf(")") + 2).split(" ");
  if (!fields) return undefined;
  const field = (number: number) => Number(fields[number - 3]);
  const threads = field(20);
  if (fields[0] === "X" || (fields[0] === "Z" && threads <= 1)) return undefined;
  const cpuTicks = field(14) + field(15) + field(16) + field(17);
  return { pid, parent: field(4), session: field(6), startTicks: field(22), cpuTicks };
}

export function identify(pid: number): ProcessIdentity | undefined {
  const info = processInfo(pid);
  return info && { pid, startTicks: info.startTicks, bootId: bootId() };
}

export function isAlive(identity: ProcessIdentity | undefined): identity is ProcessIdentity {
  return identity?.bootId === bootId() && processInfo(identity.pid)?.startTicks === identity.startTicks;
}

/** A process that has just ended is no failure, nor is one that has become another user's. */
export function sendSignal(pid: number, signal: NodeJS.Signals | number): void {
  try {
    process.kill(pid, signal);
  } catch (error) {
    if (errorCode(error) !== "ESRCH" && errorCode(error) !== "EPERM") throw error;
  }
}

function listProcesses(): ProcessInfo[] {
  const pids = readdirSync("/proc").filter((name) => /^\d+$/.test(name));
  return pids.flatMap((pid) => processInfo(Number(pid)) ?? []);
}

/** The processes that `isRoot` picks, and all their descendants. */
export function processTree(isRoot: (info: ProcessInfo) => boolean): ProcessInfo[] {
  const all = listProcesses();
  const children = Map.groupBy(all, ({ parent }) => parent);
  const tree = new Set(all.filter(isRoot));
  for (const { pid } of tree) for (const child of children.get(pid) ?? []) tree.add(child);
  return [...tree];
}

/** Stops every member before it kills any, so that none escapes by forking or by losing its parent. */
export function killTree(isRoot: (info: ProcessInfo) => boolean): void {
  const stopped = new Set<number>();
  for (let before = -1; stopped.size > before;) {
    before = stopped.size;
    for (const { pid } of processTree(isRoot)) {
      sendSignal(pid, "SIGSTOP");
      stopped.add(pid);
    }
  }
  for (const pid of stopped) sendSignal(pid, "SIGKILL");
}

/** The inodes of the sockets that these processes have open. */
export function socketsOf(processes: readonly Pick<ProcessInfo, "pid">[]): Set<string> {
  const targets = processes.flatMap(({ pid }) =>
    (unlessGone(() => readdirSync(`/proc/${pid}/fd`)) ?? []).map((fd) =>
      unlessGone(() => readlinkSync(`/proc/${pid}/fd/${fd}`)),
    ),
  );
  return new Set(targets.flatMap((target) => /^socket:\[(\d+)\]$/.exec(target ?? "")?.[1] ?? []));
}

function unlessGone<Result>(read: () => Result): Result | undefined {
  try {
    return read();
  } catch (error) {
    if (["ENOENT", "ESRCH", "EACCES", "EPERM"].includes(errorCode(error) ?? "")) return undefined;
    throw error;
  }
}
