// One ImageCache over a large fleet, on a real API server. NODES=100,1000, IMAGES=50 and PULL_SECONDS=2 set its size,
// and PHASES=rollOut,restAndRestart leaves out the other parts.
import { setTimeout as sleep } from "node:timers/promises";
import { findRequest, imageCacheKind, nodeImageKind } from "../src/api/v1alpha1/index.ts";
import { writeEach } from "../src/controllers/rollout/starter.ts";
import { nodes } from "../src/kube/builtin.ts";
import { connect } from "../src/kube/client.ts";
import { systemClock } from "../src/time/clock.ts";
import { startCluster } from "../test/support/cluster.ts";
import { controllerKubeconfig, startController } from "../test/support/controller.ts";
import { daemonKubeconfig } from "../test/support/daemon.ts";
import { Scope } from "../test/support/scope.ts";
import { pullsTaking, startSimulatedFleet } from "../test/support/simulated-fleet.ts";
import { until } from "../test/support/wait.ts";
import { chosen, cpuSeconds, memoryMiB } from "./support/measure.ts";

const sizes = (process.env.NODES ?? "100,1000").split(",").map(Number);
const images = Array.from(
  { length: Number(process.env.IMAGES ?? 50) },
  (_, n) => `registry.example.com/team/service-${n}:v1.2.3`,
);
const pullMs = 1000 * Number(process.env.PULL_SECONDS ?? 2);
const restMs = 5000;
/** A few nodes pull for this long by a clock that runs faster, so that the write budget is what limits them. */
const longPull = { nodes: 3, ms: 10 * 60_000, speedUp: 100 };

const fastClock = {
  now: systemClock.now,
  monotonic: () => systemClock.monotonic() * longPull.speedUp,
  after: (ms, callback) => systemClock.after(ms / longPull.speedUp, callback),
};

const wait = (what, probe) => until(what, probe, { timeoutMs: 3_600_000, intervalMs: 100 });

function sumOf(metrics, series) {
  const lines = metrics.split("\n").filter((line) => series.test(line));
  return lines.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
}

async function seconds(action) {
  const start = performance.now();
  await action();
  return (performance.now() - start) / 1000;
}

/** With a kubelet's usual labels and its list of images, which is most of a Node. */
function nodeObject(name, pool) {
  const labels = { pool, "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64" };
  const listed = Array.from({ length: images.length }, (_, n) => ({
    names: [`registry.example.com/base/image-${n}@sha256:${"0".repeat(64)}`],
    sizeBytes: 1e9,
  }));
  return { metadata: { name, labels }, status: { conditions: [{ type: "Ready", status: "True" }], images: listed } };
}

async function startBench(scope, size) {
  const cluster = await startCluster(scope);
  const client = await connect({ kubeconfig: cluster.kubeconfig });
  scope.defer(() => client.close());
  const kubeconfig = await controllerKubeconfig(cluster);
  const fleet = await startSimulatedFleet(scope, await daemonKubeconfig(cluster));
  const names = Array.from({ length: size }, (_, n) => `worker-${n}`);
  const bench = {
    client,
    fleet,
    names,
    controller: await startController(scope, kubeconfig),
    startController: async () => (bench.controller = await startController(scope, kubeconfig)),
    async addNodes(added, pool, ...pulls) {
      await writeEach(added, (name) =>
        Promise.all([client.create(nodes, nodeObject(name, pool)), fleet.add(name, ...pulls)]),
      );
      await wait("the daemons", () => added.every((name) => fleet.nodeImages.get(name)?.status.conditions));
    },
    createCache: (name, pool, spec = {}) =>
      client.create(imageCacheKind, {
        metadata: { name },
        spec: { images, labelSelector: { matchLabels: { pool } }, ...spec },
      }),
    untilStatus: (name, holds) =>
      wait(`the cache ${name}`, async () => holds((await client.get(imageCacheKind, name)).status)),
    untilHolders: (name, count) =>
      wait(`${count} requests of ${name}`, () => {
        return fleet.nodeImages.list().filter((each) => findRequest(each, `ImageCache/${name}`)).length === count;
      }),
    plans: () => bench.controller.metric('nodeimage_reconciles_total{controller="imagecache",result="success"}'),
    /** Returns a function that gives what has happened since, by the API server's and etcd's own counters. */
    async count() {
      const before = await counters();
      return async () => Object.fromEntries(Object.entries(await counters()).map(([key, n]) => [key, n - before[key]]));
    },
  };
  async function counters() {
    const api = await cluster.api("GET", "/metrics");
    const etcd = await (await fetch(`${cluster.etcd.url}/metrics`)).text();
    const writes = (labels) =>
      sumOf(api, new RegExp(`^apiserver_request_total.*${labels}.*verb="(APPLY|PATCH|PUT|POST|DELETE)"`));
    return {
      specWrites: writes('resource="nodeimages".*subresource=""'),
      statusWrites: writes('resource="nodeimages".*subresource="status"'),
      writes: writes('resource="(nodeimages|imagecaches|nodes)"'),
      etcdMiB: sumOf(etcd, /^etcd_network_client_grpc_received_bytes_total/) / 2 ** 20,
    };
  }
  await bench.addNodes(names, "main", pullsTaking(pullMs));
  return bench;
}

/** No daemon reports meanwhile, and the bare loop runs with no controller beside it. */
async function timeWrites(bench) {
  const { client, fleet, names } = bench;
  fleet.paused = true;
  const ours = await seconds(async () => {
    await bench.createCache("timed", "main", { concurrency: "100%" });
    await bench.untilHolders("timed", names.length);
  });
  const request = findRequest(fleet.nodeImages.get(names[0]), "ImageCache/timed");
  await client.delete(imageCacheKind, "timed");
  await bench.untilHolders("timed", 0);

  await bench.controller.stop();
  const bare = await seconds(async () => {
    const options = { fieldManager: "nodeimage:ImageCache/timed", force: true };
    await writeEach(names, (name) =>
      client.apply(nodeImageKind, { metadata: { name }, spec: { requests: [request] } }, options),
    );
    await bench.untilHolders("timed", names.length);
  });
  // These have no cache, so the controller sweeps them away.
  await bench.startController();
  await bench.untilHolders("timed", 0);
  return { "all entries written (s)": ours, "a bare loop of those writes (s)": bare, "ratio of the two": ours / bare };
}

async function rollOut(bench) {
  const { fleet, names, controller } = bench;
  fleet.paused = false;
  await wait("the daemons", () =>
    fleet.nodeImages.list().every(({ metadata, status }) => status.observedGeneration === metadata.generation),
  );
  const [since, cpu] = [await bench.count(), cpuSeconds(controller.pid)];
  const took = await seconds(async () => {
    await bench.createCache("main", "main");
    await bench.untilStatus("main", ({ succeeded }) => succeeded === names.length);
  });
  const { specWrites, statusWrites, etcdMiB } = await since();
  return {
    "rollout at 25% (s)": took,
    "spec writes a node": specWrites / names.length,
    "status writes a node": statusWrites / names.length,
    "written to etcd (MiB)": etcdMiB,
    "controller CPU a node (ms)": (1000 * (cpuSeconds(controller.pid) - cpu)) / names.length,
  };
}

async function restAndRestart(bench) {
  const atRest = await bench.count();
  await sleep(restMs);
  const { writes } = await atRest();
  const firstPeak = memoryMiB(bench.controller.pid, "VmHWM");

  const afterRestart = await bench.count();
  await bench.controller.stop();
  await bench.startController();
  await wait("a plan", async () => (await bench.plans()) > 0);
  await sleep(restMs);
  return {
    "writes at rest": writes,
    "writes after a restart": (await afterRestart()).writes,
    "controller's peak memory (MiB)": Math.max(firstPeak, memoryMiB(bench.controller.pid, "VmHWM")),
  };
}

/** Slow nodes join the warm fleet, and report progress for as long as the write budget lets them. */
async function pullForLong(bench) {
  const slow = Array.from({ length: longPull.nodes }, (_, n) => `slow-${n}`);
  const since = await bench.count();
  await bench.addNodes(slow, "main", pullsTaking(longPull.ms), fastClock);
  const allPast = (share) => () =>
    slow.every((name) => bench.fleet.nodeImages.get(name).status.succeeded >= share * images.length);
  await wait("the first part of the pulls", allPast(0.3));
  const plans = await bench.plans();
  await wait("the second part", allPast(0.7));
  const replans = (await bench.plans()) - plans;
  await bench.untilStatus("main", ({ succeeded }) => succeeded === bench.names.length + slow.length);
  return {
    "plans while nodes only report progress": replans,
    "written to etcd if each node pulled for 10 min (MiB, scaled up)":
      ((await since()).etcdMiB / slow.length) * bench.names.length,
  };
}

/** For 1,000 nodes. */
const targets = {
  "ratio of the two": 1.5,
  "spec writes a node": 1,
  "written to etcd (MiB)": 1024,
  "writes at rest": 0,
  "writes after a restart": 0,
  "controller's peak memory (MiB)": 300,
  "plans while nodes only report progress": 0,
  "written to etcd if each node pulled for 10 min (MiB, scaled up)": 1024,
};

const phases = { timeWrites, rollOut, restAndRestart, pullForLong };
const table = {};
for (const size of sizes) {
  await using scope = new Scope();
  const bench = await startBench(scope, size);
  for (const phase of chosen("PHASES", phases)) {
    console.error(`${size} nodes: ${phase}`);
    for (const [name, value] of Object.entries(await phases[phase](bench))) {
      const judged = size === 1000 && name in targets && { target: targets[name], met: value <= targets[name] };
      table[name] = { ...table[name], [`${size} nodes`]: Number(value.toFixed(2)), ...judged };
    }
  }
}
console.log(`An ImageCache of ${images.length} images; each node's pulls take ${pullMs / 1000} s.`);
console.table(table);
