// conmon, one for each container. It outlives the agent, writes the log, keeps the exit code, and holds stdin and
// the terminal. All that it reports goes into files, so an agent that adopts a container reads what its starter would.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:fs";
import { mkdir, open, readFile, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import * as z from "zod";
import { exists, unlessMissing } from "../../../linux/missing.ts";
import { FolderWatch } from "../wakeup.ts";
import type { RunPaths } from "../layout.ts";
import { connectPackets } from "../linux/descriptors.ts";
import { identify, isAlive, killTree, processIdentity, processInfo, readProcessFile } from "../linux/processes.ts";
import { currentLog } from "../logs.ts";
import type { Container } from "../spec.ts";
import { helperEnv } from "./isolation.ts";

/** Either is missing if it had ended before anyone looked. */
const processes = z.object({ supervisor: processIdentity.optional(), main: processIdentity.optional() });
export type Processes = z.infer<typeof processes>;

const creation = z.object({ pid: z.int(), message: z.string().optional() });

const longestCreationMs = 120_000;

export interface SupervisorOptions {
  readonly conmon: string;
  readonly logBytes: number;
}

/** Returns once the supervisor has left the agent. `runtime` is the program that creates the container. */
export async function startSupervisor(
  { conmon, logBytes }: SupervisorOptions,
  run: RunPaths,
  [runtime, ...runtimeArgs]: readonly [string, ...string[]],
  { stdin, stdinOnce, tty }: Container,
): Promise<void> {
  await mkdir(run.logs, { recursive: true });
  const args = [
    ...["cid", "cuuid", "name"].map((flag) => `--${flag}=${run.id}`),
    `--runtime=${runtime}`,
    ...runtimeArgs.map((arg) => `--runtime-arg=${arg}`),
    `--bundle=${run.bundle}`,
    `--persist-dir=${run.dir}`,
    `--conmon-pidfile=${join(run.dir, "supervisor.pid")}`,
    `--container-pidfile=${join(run.dir, "main.pid")}`,
    `--log-path=k8s-file:${currentLog(run.logs)}`,
    `--log-size-max=${logBytes}`,
    "--no-sync-log",
    "--full-attach",
    // With an exit command, conmon stays until every process that it has inherited has gone, so they can be found.
    "--exit-command=/bin/true",
    ...(tty ? ["--terminal"] : []),
    ...(stdin ? ["--stdin"] : []),
    ...(stdin && !stdinOnce ? ["--leave-stdin-open"] : []),
  ];
  await using report = await open(join(run.dir, "created.json"), "w");
  // GLib takes paths that are not ASCII only in a UTF-8 locale.
  const env = { ...helperEnv, _OCI_SYNCPIPE: "3", LC_ALL: "C.UTF-8", TZ: "UTC" };
  const child = spawn(conmon, args, {
    cwd: run.dir,
    env,
    detached: true,
    stdio: ["ignore", "ignore", "pipe", report.fd],
  });
  let complaint = "";
  child.stderr?.on("data", (chunk: Buffer) => (complaint += chunk.toString()));
  await once(child, "close");
  if (child.exitCode !== 0) throw new Error(`conmon failed: ${complaint.trim()}`);
}

export const wasSupervised = (run: RunPaths) => exists(join(run.dir, "supervisor.pid"));

/** Waits until the container exists. Rejects with the runtime's complaint if it never will. */
export async function untilCreated(run: RunPaths, signal: AbortSignal): Promise<Processes> {
  const known = await knownProcesses(run);
  if (known) return known;
  using changes = new FolderWatch(run.dir);
  const deadline = performance.now() + longestCreationMs;
  while (performance.now() < deadline) {
    const supervisor = await findSupervisor(run);
    const created = await readJson(join(run.dir, "created.json"), creation);
    if (created && created.pid > 0) {
      const isOurs = supervisor && processInfo(created.pid)?.parent === supervisor.pid;
      const found = { supervisor, main: isOurs ? identify(created.pid) : undefined };
      await writeFile(join(run.dir, "processes.json"), JSON.stringify(found));
      return found;
    }
    if (created || !supervisor) throw new Error(created?.message?.trim() || "the supervisor ended without a container");
    await changes.next(100, signal);
  }
  throw new Error(`the runtime did not create the container within ${longestCreationMs / 1000} s`);
}

function knownProcesses(run: RunPaths): Promise<Processes | undefined> {
  return readJson(join(run.dir, "processes.json"), processes);
}

/** The PID in the file counts only while that process has this run's ID among its arguments. */
async function findSupervisor(run: RunPaths) {
  const pid = Number(await unlessMissing(readFile(join(run.dir, "supervisor.pid"), "utf8")));
  return readProcessFile(pid, "cmdline")?.split("\0").includes(`--cid=${run.id}`) ? identify(pid) : undefined;
}

export interface Ending {
  readonly code: number;
  readonly at: number;
}

/** Undefined if the supervisor left no exit code. `meanwhile` runs about once a second. */
export async function untilEnded(
  run: RunPaths,
  { supervisor }: Processes,
  meanwhile: () => void,
  signal: AbortSignal,
): Promise<Ending | undefined> {
  using changes = new FolderWatch(run.dir);
  for (;;) {
    const wasAlive = isAlive(supervisor);
    const ending = await readEnding(run);
    meanwhile();
    if (ending || !wasAlive) return ending;
    await changes.next(1000, signal);
  }
}

export async function readEnding(run: RunPaths): Promise<Ending | undefined> {
  const path = join(run.dir, "exit");
  const code = await readJson(path, z.int());
  if (code === undefined) return undefined;
  return { code, at: (await stat(path)).mtimeMs };
}

export const sawOutOfMemory = (run: RunPaths) => exists(join(run.dir, "oom"));

/** Kills the supervisor and every process below it, or below the container's if the supervisor has gone. */
export async function killSupervised(run: RunPaths): Promise<void> {
  const known = await knownProcesses(run);
  const [supervisor, main] = [known?.supervisor ?? (await findSupervisor(run)), known?.main].map((identity) =>
    isAlive(identity) ? identity.pid : undefined,
  );
  if (supervisor || main) killTree(({ pid, session }) => pid === supervisor || pid === main || session === main);
}

/** What is written reaches stdin. Each chunk that is read has its stream's number first: 2 stdout, 3 stderr. */
export function connectConsole(run: RunPaths): Duplex {
  return connectPackets(run.bundle, "attach");
}

export async function resizeConsole(run: RunPaths, { width, height }: { width: number; height: number }) {
  await writeFile(join(run.bundle, "ctl"), `1 ${height} ${width}\n`, {
    flag: constants.O_WRONLY | constants.O_NONBLOCK,
  });
}

/** Undefined if the file is missing, or not whole. */
async function readJson<Content>(path: string, schema: z.ZodType<Content>): Promise<Content | undefined> {
  const text = await unlessMissing(readFile(path, "utf8"));
  try {
    return text ? schema.parse(JSON.parse(text)) : undefined;
  } catch {
    return undefined;
  }
}
