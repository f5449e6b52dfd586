// Exec and attach.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync } from "node:fs";
import { constants } from "node:os";
import type { Readable, Writable } from "node:stream";
import { type Streams, type TerminalSize } from "../provider.ts";
import type { RunPaths } from "./layout.ts";
import { openPipe, openTerminal, type Ends } from "./linux/descriptors.ts";
import { killTree } from "./linux/processes.ts";
import type { ExecCommand } from "./runtime/isolation.ts";
import { connectConsole, resizeConsole } from "./runtime/supervisor.ts";

/** Resolves with the exit code once all output is written. If `signal` aborts, the command and its children die. */
export async function runCommand(
  { file, args, options }: ExecCommand,
  streams: Streams,
  signal: AbortSignal,
): Promise<number> {
  signal.throwIfAborted();
  using open = new DisposableStack();
  using programSide = new DisposableStack();
  function keep<Opened extends Ends>(ends: Opened): Opened {
    programSide.adopt(ends.programFd, closeSync);
    open.defer(() => void ends.stream.destroy());
    return ends;
  }
  const terminal = streams.tty ? keep(openTerminal()) : undefined;
  const input = terminal ?? (streams.stdin && keep(openPipe("input")));
  const output = terminal ?? (streams.stdout && keep(openPipe("output")));
  const errors = terminal ? undefined : streams.stderr && keep(openPipe("output"));
  const stdio = [input, output, terminal ?? errors].map((ends) => ends?.programFd ?? "ignore");
  const child = spawn(file, args, { ...options, stdio });
  programSide.dispose();
  open.defer(() => {
    // Until it has been waited for, its PID is still its own.
    const isAlive = child.pid !== undefined && child.exitCode === null && child.signalCode === null;
    if (isAlive) killTree(({ pid, session }) => pid === child.pid || session === child.pid);
  });

  if (input) streams.stdin?.pipe(input.stream, { end: !terminal }).on("error", () => undefined);
  followSizes(streams, (size) => {
    terminal?.resize(size);
    // The runtime has the terminal open, but not as its controlling one.
    if (terminal && options.detached) child.kill("SIGWINCH");
  });
  await Promise.all([
    once(child, "exit", { signal }).then(() => terminal?.endOutput()),
    copy(output?.stream, streams.stdout, signal),
    copy(errors?.stream, streams.stderr, signal),
  ]);
  return child.exitCode ?? 128 + constants.signals[child.signalCode ?? "SIGKILL"];
}

async function copy(from: Readable | undefined, to: Writable | undefined, signal: AbortSignal): Promise<void> {
  if (!from) return;
  if (to) from.pipe(to, { end: false });
  else from.resume();
  await once(from, "end", { signal });
}

function followSizes({ resizes }: Streams, resize: (size: TerminalSize) => Promise<void> | void): void {
  // A size that cannot be set any more belongs to a session that is ending.
  void (async () => {
    for await (const size of resizes ?? []) await resize(size);
  })().catch(() => undefined);
}

const STDERR_PACKET = 3;

/** Resolves when the container ends. */
export async function attachTo(run: RunPaths, streams: Streams, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  const console = connectConsole(run);
  const leave = () => console.destroy();
  signal.addEventListener("abort", leave);
  try {
    streams.stdin?.pipe(console);
    followSizes(streams, (size) => resizeConsole(run, size));
    for await (const packet of console as AsyncIterable<Buffer>) {
      const output = packet[0] === STDERR_PACKET && !streams.tty ? streams.stderr : streams.stdout;
      if (output?.write(packet.subarray(1)) === false) await once(output, "drain", { signal });
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    signal.removeEventListener("abort", leave);
    leave();
  }
}
