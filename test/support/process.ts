import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { existsSync } from "node:fs";
import { createServer } from "node:net";
import { toolPath } from "./tools.ts";

const running = new Set();
process.on("exit", () => running.forEach((child) => child.kill("SIGKILL")));

/** Has the kernel end a child with us, for a crash or a SIGKILL that runs no exit handler. */
const setpriv = "/usr/bin/setpriv";
const hasSetpriv = existsSync(setpriv);

const keptOutput = 16 << 20;

function launch(command, args, { env = {}, input, ...options } = {}) {
  const child = spawn(command, args, {
    stdio: [input === undefined ? "ignore" : "pipe", "pipe", "pipe"],
    env: { ...process.env, PATH: toolPath, ...env },
    ...options,
  });
  running.add(child);
  child.stdin?.on("error", () => {});
  if (input !== undefined) child.stdin.end(input);
  const program = {
    child,
    pid: child.pid,
    stdout: "",
    stderr: "",
    /** Resolves to the exit code, or the name of the signal. */
    exited: new Promise((resolve) => {
      child.on("error", (error) => (program.stderr += error.message));
      child.on("close", (code, signal) => {
        running.delete(child);
        resolve(signal ?? code);
      });
    }),
    stop(signal = "SIGTERM") {
      child.kill(signal);
      return program.exited;
    },
  };
  for (const name of ["stdout", "stderr"]) {
    child[name]?.setEncoding("utf8").on("data", (text) => {
      program[name] += text;
      if (program[name].length > 2 * keptOutput) program[name] = program[name].slice(-keptOutput);
    });
  }
  return program;
}

/** Starts a program that lives until it is stopped or its scope closes. Options are spawn's, plus `input`. */
export function start(scope, command, args, options = {}) {
  const program = hasSetpriv
    ? launch(setpriv, ["--pdeathsig=KILL", "--", command, ...args], options)
    : launch(command, args, options);
  scope.defer(() => program.stop("SIGKILL"));
  return program;
}

/** Runs a program to its end, whatever its exit code. */
export async function attempt(command, args, options = {}) {
  const program = launch(command, args, options);
  const code = await program.exited;
  return { code, stdout: program.stdout, stderr: program.stderr };
}

/** Runs a program that must succeed, and returns its standard output. */
export async function run(command, args, options = {}) {
  const { code, stdout, stderr } = await attempt(command, args, options);
  if (code !== 0) throw new Error(`${command} ${args.join(" ")} ended with ${code}: ${stderr}`);
  return stdout;
}

/**
 * A loopback port for a server that starts later. It is below the range from which the kernel hands out ports, and an
 * abstract socket of its number keeps other test processes from choosing it while this one lives.
 */
export async function freePort() {
  for (;;) {
    const port = randomInt(11_000, 30_000);
    const claim = await listening(`\0nodeimage-port-${port}`);
    const probe = claim && (await listening(port));
    if (!probe) continue;
    await new Promise((resolve) => probe.close(resolve));
    return port;
  }
}

function listening(address) {
  const server = createServer().unref();
  return new Promise((resolve, reject) => {
    server.on("error", (error) => (error.code === "EADDRINUSE" ? resolve(undefined) : reject(error)));
    server.listen(typeof address === "number" ? { host: "127.0.0.1", port: address } : address, () => resolve(server));
  });
}
