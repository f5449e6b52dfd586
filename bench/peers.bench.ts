// Real daemons warm one image from a registry whose total rate is capped. Each node's upload has the same cap.
// NODES=16 sets their number, and PHASES=tree,blocked leaves out the other parts.
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { apiVersion } from "../src/api/v1alpha1/index.ts";
import { writeEach } from "../src/controllers/rollout/starter.ts";
import { startCluster } from "../test/support/cluster.ts";
import { controllerKubeconfig, startController } from "../test/support/controller.ts";
import { daemonKubeconfig } from "../test/support/daemon.ts";
import { startFaultProxy } from "../test/support/fault-proxy.ts";
import { image, layer } from "../test/support/image.ts";
import { applyCache, blockedPort, preloading, publishing, startPeer } from "../test/support/peer-fleet.ts";
import { startRegistry } from "../test/support/registry.ts";
import { Scope } from "../test/support/scope.ts";
import { pullsTaking, startSimulatedFleet } from "../test/support/simulated-fleet.ts";
import { toolFile } from "../test/support/tools.ts";
import { until } from "../test/support/wait.ts";
import { chosen, cpuSeconds, median, memoryMiB } from "./support/measure.ts";
import { simulateRollout } from "./support/peer-simulation.ts";

const count = Number(process.env.NODES ?? 16);
// With a larger image on faster links, the daemons would wait for the two cores and not for each other.
const bytesPerSecond = 2_500_000;
const wait = (what, probe) => until(what, probe, { timeoutMs: 900_000, intervalMs: 200 });

const programs = ["kube-scheduler", "kubectl"];
const manifest = image(
  programs.map((name) => layer([{ name, content: readFileSync(toolFile(`cluster/bin/${name}`)) }])),
);

await using scope = new Scope();
const [cluster, origin] = await Promise.all([startCluster(scope), startRegistry(scope)]);
const registry = await startFaultProxy(scope, origin.host, { uplink: { bytesPerSecond } });
const lab = { cluster, kubeconfig: await daemonKubeconfig(cluster) };
await startController(scope, await controllerKubeconfig(cluster));

const name = registry.through(await origin.push("programs:v1", manifest));
const size = manifest.layers.reduce((sum, each) => sum + each.size, 0);
const layerBytes = () => manifest.layers.reduce((sum, { digest }) => sum + registry.bytesServed({ name: digest }), 0);

/** Has a daemon serve only blobs that it has finished, and keep nobody waiting. */
const finishedBlobsOnly = preloading(`
  import { ServerResponse } from "node:http";
  import { Server } from "node:https";
  const [{ emit }, { writeHead }] = [Server.prototype, ServerResponse.prototype];
  Server.prototype.emit = function (event, ...args) {
    if (event === "request") args[0].headers["nodeimage-verified"] = "1";
    return emit.call(this, event, ...args);
  };
  ServerResponse.prototype.writeHead = function (status, ...args) {
    return writeHead.call(this, status === 204 ? 404 : status, ...args);
  };`);

async function startNodes(owner, prefix, length, options = {}) {
  const nodes = [];
  for (let n = 0; n < length; n++) {
    const flags = options.peers === false ? [] : [`--peer-max-bandwidth=${bytesPerSecond}`];
    nodes.push(await startPeer(owner, lab, `${prefix}-${String(n).padStart(2, "0")}`, { flags, ...options }));
  }
  return nodes;
}

/** When each node logged that it has the image. The log is read, since asking the API so often would cost CPU. */
async function warm(cache, nodes, spec = {}) {
  const endOf = ({ daemon }) => JSON.parse(/^.*"image is on the node".*$/m.exec(daemon.stderr)[0]).time;
  const cpu = () => nodes.reduce((sum, { daemon }) => sum + cpuSeconds(daemon.pid), 0);
  const [began, before, cpuBefore] = [Date.now(), layerBytes(), cpu()];
  await applyCache(cluster, cache, { images: [name], nodeNames: nodes.map((node) => node.name), ...spec });
  const ends = await wait("the nodes", () => nodes.map((node) => (new Date(endOf(node)) - began) / 1000));
  const peak = Math.max(...nodes.map(({ daemon }) => memoryMiB(daemon.pid, "VmHWM")));
  return { ends, seconds: Math.max(...ends), copies: (layerBytes() - before) / size, peak, cpu: cpu() - cpuBefore };
}

const figures = {};
const alone = await (async () => {
  await using own = new Scope();
  return await warm("alone", await startNodes(own, "alone", 1, { peers: false }));
})();
figures["one node alone (s)"] = alone.seconds;
figures["its CPU (s)"] = alone.cpu;
figures["its peak memory (MiB)"] = alone.peak;

async function clusterWideWatches() {
  const series = /^apiserver_longrunning_requests.*resource="(?:nodeimages|nodes)".*scope="cluster".* (\d+)$/gm;
  return (await cluster.api("GET", "/metrics")).matchAll(series).reduce((sum, [, n]) => sum + Number(n), 0);
}

const phases = {
  async tree(own) {
    const watches = await clusterWideWatches();
    const all = await startNodes(own, "on", count + 1);
    const nodes = all.slice(0, count);
    const { seconds, copies, peak, ends, cpu } = await warm("on", nodes);
    const parents = await Promise.all(nodes.map(async (node) => (await node.get()).spec.requests[0].sources?.[0]));
    const lags = parents.map((parent, at) => ends[at] - ends[nodes.findIndex((node) => node.name === parent)]);
    await wait(
      "the cache",
      async () => (await cluster.api("GET", `/apis/${apiVersion}/imagecaches/on`)).status.succeeded === count,
    );
    return {
      "peers on (s)": seconds,
      "peers on, against one node alone": seconds / alone.seconds,
      "peers on, registry copies": copies,
      "peers on, peak memory (MiB)": peak,
      "peers on, CPU of all daemons (s)": cpu,
      // The root's children are left out: they are the first to share a link, so they end well after it.
      "a hop (s)": median(lags.filter((_, at) => parents[at] && parents[at] !== nodes[0].name)),
      "a later node, registry copies": (await warm("on", all)).copies,
      "watches of the whole fleet that daemons added": (await clusterWideWatches()) - watches,
    };
  },
  async off(own) {
    const { seconds, copies } = await warm("off", await startNodes(own, "off", count, { peers: false }));
    return { "peers off (s)": seconds, "peers off, registry copies": copies };
  },
  /** A model of Spegel's approach, not Spegel. If all started at once, none would have a blob to give. */
  async finishedBlobs(own) {
    const nodes = await startNodes(own, "finished", count, { env: finishedBlobsOnly });
    const { seconds, copies } = await warm("finished", nodes, { concurrency: "25%" });
    return { "finished blobs only, 25% at a time (s)": seconds, "finished blobs only, registry copies": copies };
  },
  async blocked(own) {
    const nodes = await startNodes(own, "blocked", 2, { env: publishing(await blockedPort(own)) });
    await warm("blocked", nodes.slice(0, 1));
    await wait("its status", async () => (await nodes[0].line(name)).phase === "Succeeded");
    return { "a blocked port adds (s)": (await warm("blocked", nodes)).seconds - alone.seconds };
  },
  async thousand(own) {
    const peer = { address: "127.0.0.1:1", fingerprint: manifest.digest };
    const fleet = await startSimulatedFleet(own, lab.kubeconfig, { peer });
    const names = Array.from({ length: 1000 }, (_, n) => `worker-${n}`);
    await writeEach(names, async (each) => {
      await cluster.api("POST", "/api/v1/nodes", { metadata: { name: each, labels: { pool: "simulated" } } });
      await fleet.add(each, pullsTaking(2000));
    });
    const objects = () => names.map((each) => fleet.nodeImages.get(each));
    const generations = () => objects().reduce((sum, { metadata }) => sum + metadata.generation, 0);
    await wait("the daemons", () => objects().every(({ status }) => status.peer));
    const before = generations();
    await applyCache(cluster, "thousand", { images: [name], labelSelector: { matchLabels: { pool: "simulated" } } });
    await wait("the fleet", () => objects().every(({ status }) => status.succeeded === 1));
    const warmed = objects();
    await sleep(5000);
    return {
      "1,000 simulated nodes, spec writes each": (generations() - before) / names.length,
      "1,000 simulated nodes, without a source": warmed.filter(({ spec }) => !spec.requests[0].sources).length,
      "1,000 simulated nodes, writes at rest": objects().filter((each, at) => each !== warmed[at]).length,
    };
  },
};

const rounded = (row) => Object.fromEntries(Object.entries(row).map(([key, value]) => [key, Number(value.toFixed(2))]));
for (const phase of chosen("PHASES", phases)) {
  console.error(phase);
  await using own = new Scope();
  Object.assign(figures, await phases[phase](own));
}
console.log(`${count} nodes, an image of ${Math.round(size / 1e6)} MB, and links of ${bytesPerSecond / 1e6} MB/s.`);
console.table(rounded(figures));

if ("a hop (s)" in figures) {
  const link = { zones: 3, bytes: 1e10, bytesPerSecond: 1.25e9, hopSeconds: Math.max(0, figures["a hop (s)"]) };
  console.log("A simulation of the transfer alone: 10 GB, 10 Gbit/s links, three zones, and the hop measured above.");
  console.table(Object.fromEntries([1000, 5000].map((nodes) => [nodes, rounded(simulateRollout({ nodes, ...link }))])));
}
