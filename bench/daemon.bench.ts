// The daemon's own cost: the time from apply to Succeeded for a 1 MB image, and its memory at rest and with many images.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { nodeImageKind } from "../src/api/v1alpha1/index.ts";
import { connect } from "../src/kube/client.ts";
import { startCluster } from "../test/support/cluster.ts";
import { applyImages, daemonKubeconfig, nodeImagesPath, startDaemon } from "../test/support/daemon.ts";
import { image } from "../test/support/image.ts";
import { startRegistry } from "../test/support/registry.ts";
import { Scope } from "../test/support/scope.ts";
import { toolFile } from "../test/support/tools.ts";
import { until } from "../test/support/wait.ts";
import { cpuSeconds, median, memoryMiB } from "./support/measure.ts";

const runs = 5;
const restSeconds = 45;
const manyImages = 500;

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

/** Gives the daemon once it has pulled them all. */
async function pullManyImages(name) {
  const images = {};
  for (let index = 0; index < manyImages; index++) {
    await registry.push(`tiny-${index >> 1}:v${index % 2}`, image([[{ name: "file", content: String(index) }]]));
    images[`${registry.host}/tiny-${index >> 1}`] = { tags: [{ tag: "v0" }, { tag: "v1" }] };
  }
  const daemon = await startDaemon(scope, kubeconfig, name);
  await applyImages(cluster, name, images);
  const status = async () => (await cluster.api("GET", `${nodeImagesPath}/${name}`)).status;
  const ended = ({ succeeded = 0, failed = 0 } = {}) => succeeded + failed === manyImages;
  await until("all pulls to end", async () => ended(await status()), { intervalMs: 2000, timeoutMs: 600_000 });
  assert.equal((await status()).succeeded, manyImages);
  return daemon;
}

// Each run has a new daemon and an empty store, so it pays for everything that a first pull sets up.
const times = [];
let daemon;
for (let run = 0; run < runs; run++) {
  await daemon?.stop();
  daemon = await startDaemon(scope, kubeconfig, `node-${run}`);
  times.push(await secondsToSucceeded(`node-${run}`));
}
const unused = await startDaemon(scope, kubeconfig, "unused");
const full = await pullManyImages("full");
await sleep(restSeconds * 1000);

const mib = ({ pid }, field?) => Math.round(memoryMiB(pid, field));
console.table({
  [`${(small.layers[0].size / 1e6).toFixed(1)} MB image, apply to Succeeded (s, median of ${runs})`]:
    median(times).toFixed(2),
  "the slowest of those (s)": Math.max(...times).toFixed(2),
  "at rest, with no pull (MiB)": mib(unused),
  "at rest, after one pull (MiB)": mib(daemon),
  [`${manyImages} tiny images, peak (MiB)`]: mib(full, "VmHWM"),
  [`${manyImages} tiny images, at rest (MiB)`]: mib(full),
  [`${manyImages} tiny images (CPU s)`]: cpuSeconds(full.pid),
});
