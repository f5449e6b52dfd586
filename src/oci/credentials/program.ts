import { spawn } from "node:child_process";
import { once } from "node:events";
import { errorCode } from "../../linux/errno.ts";

const maxOutput = 1 << 20;

export interface Program {
  readonly command: string;
  readonly args: readonly string[];
  readonly env: NodeJS.ProcessEnv;
  readonly input: string;
  readonly timeoutMs: number;
}

/** `failure` completes a sentence about the program. It quotes no output, since any of it may be a password. */
export type ProgramResult = { readonly stdout: string; readonly failure?: string };

/** Runs a program that gives out credentials. When its time is up, it is killed with all its children. */
export async function runProgram(program: Program, signal: AbortSignal): Promise<ProgramResult> {
  signal.throwIfAborted();
  const { input, timeoutMs } = program;
  const child = await start(program).catch((error: unknown) => `could not be started (${errorCode(error)})`);
  if (typeof child === "string") return { stdout: "", failure: child };
  const { promise, resolve } = Promise.withResolvers<string | undefined>();
  const kill = (why: string) => {
    resolve(why);
    child.stdout.destroy();
    try {
      if (child.pid) process.kill(-child.pid, "SIGKILL");
    } catch {
      // It has just ended by itself.
    }
  };
  const cancel = () => kill("was cancelled");
  const timer = setTimeout(kill, timeoutMs, `did not answer within ${timeoutMs / 1000} s, and was killed`);
  signal.addEventListener("abort", cancel);
  if (signal.aborted) cancel();

  let stdout = "";
  child.stdout.setEncoding("utf8").on("data", (text: string) => {
    stdout += text;
    if (stdout.length > maxOutput) kill("printed more than 1 MiB, and was killed");
  });
  child.on("close", (code, killer) => resolve(code === 0 ? undefined : `ended with ${killer ?? `exit code ${code}`}`));
  child.stdin.on("error", () => {}).end(input);

  const failure = await promise;
  clearTimeout(timer);
  signal.removeEventListener("abort", cancel);
  signal.throwIfAborted();
  return { stdout, failure };
}

/** Node.js throws some failures to start and emits others, and a child that met EMFILE has no streams. */
async function start({ command, args, env }: Program) {
  const child = spawn(command, args, { env, stdio: ["pipe", "pipe", "ignore"], detached: true });
  await once(child, "spawn");
  return child;
}
