// How long a process node's agent is away in a good upgrade between two built releases, with a pod running.
import { setTimeout as sleep } from "node:timers/promises";
import { busyboxImage } from "../test/support/lab/busybox.ts";
import { startHostFleet } from "../test/support/lab/hosts.ts";
import { isolate } from "../test/support/lab/isolate.ts";
import { podsOn } from "../test/support/lab/process-node.ts";
import { Scope } from "../test/support/scope.ts";
import { median } from "./support/measure.ts";

await isolate();

const runs = Number(process.env.RUNS ?? 5);
const targetSeconds = 5;

await using scope = new Scope();
const fleet = await startHostFleet(scope);
const host = await fleet.addHost(scope, { pods: true, fresh: true });
const pods = await podsOn(fleet.cluster, host.name, await fleet.registry.push("busybox:1", busyboxImage()), scope);
await pods.run("idle");

/** Away is the longest time between two good answers of /readyz, which needs the API server's watches. */
async function measure(version) {
  const start = performance.now();
  const finished = new AbortController();
  const job = await fleet.upgrade(host, { version });
  const ending = job.finished().finally(() => finished.abort());
  let [lastReady, away] = [start, 0];
  while (!finished.signal.aborted) {
    if (await host.isReady()) {
      away = Math.max(away, performance.now() - lastReady);
      lastReady = performance.now();
    }
    await sleep(20);
  }
  const { state, nodes } = await ending;
  if (state !== "Successful") throw new Error(`the upgrade failed: ${nodes[host.name].reason}`);
  return { away: away / 1000, whole: (performance.now() - start) / 1000 };
}

const results = [];
for (let run = 0; run < runs; run++) results.push(await measure(run % 2 === 0 ? "v2.0.0" : "v1.0.0"));
const { phase } = (await pods.get("idle")).status;
if (phase !== "Running") throw new Error(`the pod is ${phase}`);

const away = results.map((result) => result.away);
const row = (value, target?) => ({ value: Number(value.toFixed(2)), ...(target && { target, met: value < target }) });
console.table({
  [`agent away (s, median of ${runs})`]: row(median(away), targetSeconds),
  "the longest of those (s)": row(Math.max(...away), targetSeconds),
  "job created to Successful, with 1 s of proof (s, median)": row(median(results.map(({ whole }) => whole))),
});
