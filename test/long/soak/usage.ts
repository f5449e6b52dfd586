// Measures the memory and open files of running components.
import { readdirSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../../support/wait.ts";

const probe = new URL("heap-probe.js", import.meta.url);

/** The environment of a component that can be measured. */
export const probeEnv = { NODE_OPTIONS: `${process.env.NODE_OPTIONS ?? ""} --expose-gc --import=${probe.href}` };

/** Fills `usage` with each component's samples, by name. Only those of its latest process are kept. */
export async function sampleUsage(components, usage, progress) {
  const measured = new Map();
  while (progress() < 1) {
    for (const { name, program } of components) {
      const sample = program && (await measure(program));
      if (!sample) continue;
      if (measured.get(name) !== program) usage.set(name, []);
      measured.set(name, program);
      usage.get(name).push(sample);
    }
    await sleep(10_000);
  }
}

/** Undefined if the process is killed meanwhile. */
export async function measure(program) {
  const from = program.stderr.length;
  const { child } = program;
  if (!child.kill("SIGUSR2")) return undefined;
  const answer = () => /\{"usage":(.*)\}\n/.exec(program.stderr.slice(from))?.[1];
  const ended = () => child.exitCode !== null || child.signalCode !== null;
  await until("a component to give its memory", () => ended() || answer(), { intervalMs: 200 });
  return ended() ? undefined : { ...JSON.parse(answer()), files: readdirSync(`/proc/${program.pid}/fd`).length };
}
