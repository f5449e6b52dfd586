import { spawn } from "node:child_process";
import { addAbortListener, once } from "node:events";
import { systemClock, type Clock } from "../time/clock.ts";
import { errorCode } from "./errno.ts";

const maxOutput = 1 << 20;

export interface Program {
  readonly command: string;
  readonly args: readonly string[];
  readonly env: NodeJS.ProcessEnv;
  /** Without it, the program reads our own standard input. */
  readonly input?: string;
  readonly timeoutMs?: number;
  readonly cwd?: string;
  /** Descriptors that it gets, from 3 on. */
  readonly inherits?: readonly number[];
  /** It shares our terminal and standard error. Otherwise it has its own process group, which is killed with it. */
  readonly foreground?: boolean;
}

export interface ProgramResult {
  readonly stdout: string;
  /** Completes a sentence about the program. It quotes no output, since any of it may be a password. */
  readonly failure?: string;
  /** Why it could not be started, such as ENOENT. */
  readonly code?: string;
}

/** Runs a program for its short answer, such as credentials. Rejects only with the signal's reason. */
export async function runProgram(
  program: Program,
  signal: AbortSignal,
  clock: Clock = systemClock,
): Promise<ProgramResult> {
  signal.throwIfAborted();
  const { input, timeoutMs, foreground } = program;
  const child = await start(program).catch((error: unknown) => errorCode(error) ?? "unknown error");
  if (typeof child === "string") return { stdout: "", failure: `could not be started (${child})`, code: child };
  const { promise, resolve } = Promise.withResolvers<string | undefined>();
  const kill = (why: string) => {
    resolve(`${why}, and was killed`);
    child.stdout?.destroy();
    try {
      if (foreground) child.kill("SIGKILL");
      else if (child.pid) process.kill(-child.pid, "SIGKILL");
    } catch {
      // It has just ended by itself.
    }
  };
  const cancelTimer = timeoutMs
    ? clock.after(timeoutMs, () => kill(`did not answer within ${timeoutMs / 1000} s`))
    : undefined;
  const cancellation = addAbortListener(signal, () => kill("was cancelled"));

  let stdout = "";
  child.stdout?.setEncoding("utf8").on("data", (text: string) => {
    stdout += text;
    if (stdout.length > maxOutput) kill("printed more than 1 MiB");
  });
  child.on("close", (code, killer) => resolve(code === 0 ? undefined : `ended with ${killer ?? `exit code ${code}`}`));
  child.stdin?.on("error", () => {}).end(input);

  const failure = await promise;
  cancelTimer?.();
  cancellation[Symbol.dispose]();
  signal.throwIfAborted();
  return { stdout, failure };
}

/** Node.js throws some failures to start and emits others, and a child that met EMFILE has no streams. */
async function start({ command, args, env, input, cwd, inherits = [], foreground }: Program) {
  const child = spawn(command, args, {
    env,
    cwd,
    stdio: [input === undefined ? "inherit" : "pipe", "pipe", foreground ? "inherit" : "ignore", ...inherits],
    detached: !foreground,
  });
  await once(child, "spawn");
  return child;
}
