// A Deployment on a real kubelet moves to a new large image over the slow link: with no cache, warmed first, and with a
// cache that follows it. docs/performance.md gives the method.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { apiVersion } from "../src/api/v1alpha1/index.ts";
import { controllerKubeconfig, startController } from "../test/support/controller.ts";
import { daemonKubeconfig } from "../test/support/daemon.ts";
import { startDistribution } from "../test/support/distribution.ts";
import { slowLink, startFaultProxy } from "../test/support/fault-proxy.ts";
import { busyboxImage } from "../test/support/lab/busybox.ts";
import { isolate } from "../test/support/lab/isolate.ts";
import { startLab } from "../test/support/lab/lab.ts";
import { lookInto } from "../test/support/lab/runtime.ts";
import { run } from "../test/support/process.ts";
import { never } from "../test/support/pulling.ts";
import { Scope } from "../test/support/scope.ts";
import { startService } from "../test/support/service.ts";
import { nodeimage } from "../test/support/tools.ts";
import { until } from "../test/support/wait.ts";
import { benchImage, serveImage } from "./support/images.ts";
import { chosen, median } from "./support/measure.ts";

await isolate();

await using scope = new Scope();
const [large] = (await benchImage("large")).manifest.layers;
const [{ cluster, containerd, nodeName }, registry] = await Promise.all([startLab(scope), startDistribution(scope)]);
const link = await startFaultProxy(scope, registry.host, slowLink);
const node = await lookInto(scope, containerd);
const flags = ["--node-name", nodeName, "--data-dir", scope.tempDir(), "--max-disk-percent", "100"];
await startController(scope, await controllerKubeconfig(cluster));
await startService(scope, "daemon", await daemonKubeconfig(cluster), flags);

await registry.push("web:v0", busyboxImage());
await serveImage(registry, "web", busyboxImage({ layers: [large] }));
const file = join(scope.tempDir(), "web.json");
const wait = (what, probe) => until(what, probe, { timeoutMs: 600_000, intervalMs: 100 });
const cli = (...args) => run(process.execPath, [nodeimage, ...args, "--kubeconfig", cluster.kubeconfig]);
const pods = async () => (await cluster.api("GET", "/api/v1/namespaces/default/pods")).items;

/** Writes the manifest, and gives the function that applies it and waits for a Ready pod. */
function release(tag) {
  const [labels, image] = [{ app: "web" }, `${link.host}/web:${tag}`];
  const pod = { terminationGracePeriodSeconds: 0, containers: [{ name: "web", image }] };
  const spec = { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: pod } };
  writeFileSync(file, JSON.stringify({ apiVersion: "apps/v1", kind: "Deployment", metadata: { name: "web" }, spec }));
  const isReady = (each) => each.spec.containers[0].image === image && each.status.containerStatuses?.[0].ready;
  return async () => {
    await cluster.kubectl("apply", "-f", file);
    await wait(`a pod of ${tag}`, async () => (await pods()).some(isReady));
  };
}

/** Each may prepare, and gives what must happen between the new manifest and its apply. */
const ways = {
  "no-cache": async () => async () => {},
  warm: async () => () => cli("warm", "-f", file),
  async following(owner) {
    const spec = { workloads: [{ kind: "Deployment", namespace: "default", name: "web" }] };
    await cluster.apply({ apiVersion, kind: "ImageCache", metadata: { name: "web" }, spec });
    owner.defer(() => cluster.kubectl("delete", "imagecache/web"));
    await cli("wait", "imagecache/web");
    return async () => {};
  },
};

async function startFromOldRelease() {
  await release("v0")();
  await wait("the new release's containers to go", async () => (await node.cri.listContainers(never)).length === 1);
  await wait("its requests to go", async () => {
    const { spec, status } = await cluster.api("GET", `/apis/${apiVersion}/nodeimages/${nodeName}`);
    return !spec?.requests?.length && !status.desired;
  });
  const image = await node.cri.imageStatus(`${link.host}/web:v1`, never);
  if (image) await node.cri.removeImage(image.id, never);
  await wait(
    "its layer to go",
    async () => (await node.collectGarbage(), !(await node.blobs()).includes(large.digest)),
  );
  await run("sync");
}

const results = Object.fromEntries(chosen("WAYS", ways).map((way) => [way, []]));
for (let round = 0; round < Number(process.env.RUNS ?? 3); round++) {
  for (const [way, runs] of Object.entries(results)) {
    await startFromOldRelease();
    await using owner = new Scope();
    const beforeApply = await ways[way](owner);
    const served = () => link.bytesServed({ name: large.digest });
    const [apply, before, start] = [release("v1"), served(), performance.now()];
    await beforeApply();
    const applied = performance.now();
    await apply();
    const [all, rollout] = [start, applied].map((since) => (performance.now() - since) / 1000);
    await wait("all downloads to end", () => link.requests.every(({ open }) => !open));
    runs.push({ all, rollout, downloads: (served() - before) / large.size });
  }
}

const of = (way, key) => median((results[way] ?? []).map((result) => result[key]));
const row = (way) => ({
  "in all (s)": of(way, "all").toFixed(1),
  runs: results[way].map(({ all }) => all.toFixed(1)).join(" "),
  "apply to Ready (s)": of(way, "rollout").toFixed(1),
  "most downloads": Math.max(...results[way].map(({ downloads }) => downloads)).toFixed(2),
  "x no cache": (of("no-cache", "all") / of(way, "all")).toFixed(2),
});
console.table(Object.fromEntries(Object.keys(results).map((way) => [way, row(way)])));
