// The daemon's own cost: the time from apply to Succeeded for a 1 MB image, and its memory at rest.
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { nodeImageKind } from "../src/api/v1alpha1/index.ts";
import { connect } from "../src/kube/client.ts";
import { startCluster } from "../test/support/cluster.ts";
import { applyImages, daemonKubeconfig, startDaemon } from "../test/support/daemon.ts";
import { image } from "../test/support/image.ts";
import { startRegistry } from "../test/support/registry.ts";
import { Scope } from "../test/support/scope.ts";
import { toolFile } from "../test/support/tools.ts";
import { median } from "./support/measure.ts";

const runs = 5;
const restSeconds = 45;
const targets = { seconds: 0.4, idleMiB: 110 };

await using scope = new Scope();
const [cluster, registry] = await Promise.all([startCluster(scope), startRegistry(scope)]);
const kubeconfig = await daemonKubeconfig(cluster);
const client = await connect({ kubeconfig: cluster.kubeconfig });
scope.defer(() => client.close());

// This much of a real program compresses to about 1 MB.
const content = readFileSync(toolFile("cluster/bin/kubectl")).subarray(0, 2_250_000);
const small = image([[{ name: "program", content }]]);
await registry.push("small:v1", small);

async function secondsToSucceeded(name) {
  const { metadata } = await applyImages(cluster, name, {});
  const selection = { fieldSelector: `metadata.name=${name}`, resourceVersion: metadata.resourceVersion };
  const events = await client.watch(nodeImageKind, { ...selection, signal: AbortSignal.timeout(30_000) });
  await sleep(1000);
  const start = performance.now();
  await applyImages(cluster, name, { [`${registry.host}/small`]: { tags: [{ tag: "v1" }] } });
  for await (const { object } of events) {
    if (object.status?.succeeded === 1) return (performance.now() - start) / 1000;
  }
  throw new Error("the watch ended before the pull");
}

const residentMiB = async (daemon) => (await daemon.metric("process_resident_memory_bytes")) / 2 ** 20;

// Each run has a new daemon and an empty store, so it pays for everything that a first pull sets up.
const times = [];
let daemon;
for (let run = 0; run < runs; run++) {
  await daemon?.stop();
  daemon = await startDaemon(scope, kubeconfig, `node-${run}`);
  times.push(await secondsToSucceeded(`node-${run}`));
}
const unused = await startDaemon(scope, kubeconfig, "unused");
await sleep(restSeconds * 1000);

const row = (value, target, digits) => ({ value: Number(value.toFixed(digits)), target, met: value <= target });
console.table({
  [`${(small.layers[0].size / 1e6).toFixed(1)} MB image, apply to Succeeded (s, median of ${runs})`]: row(
    median(times),
    targets.seconds,
    3,
  ),
  "the slowest of those (s)": row(Math.max(...times), targets.seconds, 3),
  [`resident, ${restSeconds} s after the start (MiB)`]: row(await residentMiB(unused), targets.idleMiB, 0),
  [`resident, ${restSeconds} s after a pull (MiB)`]: row(await residentMiB(daemon), targets.idleMiB, 0),
});
