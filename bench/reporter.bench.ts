// The reporter's first sync beside a bare loop of the same writes, its memory, a restart, and what a pod costs a hub.
import assert from "node:assert/strict";
import { reportedObjectKind } from "../src/api/v1alpha1/index.ts";
import { pods } from "../src/kube/builtin.ts";
import { connect } from "../src/kube/client.ts";
import { copyOf } from "../src/reporter/copy.ts";
import { reportedObject } from "../src/reporter/hub/objects.ts";
import { reportedKinds } from "../src/reporter/kinds.ts";
import { startCluster } from "../test/support/cluster.ts";
import { hubPath, joinHub, reporterKubeconfig, startEdge, untilState } from "../test/support/fleet.ts";
import { Scope } from "../test/support/scope.ts";
import { startService } from "../test/support/service.ts";
import { until } from "../test/support/wait.ts";
import { cpuSeconds, memoryMiB } from "./support/measure.ts";

const podCount = Number(process.env.PODS ?? 5000);
const targets = { ratio: 1.5, peakMiB: 250 };
/** The reporter's own number of writes in flight. */
const concurrency = 8;

await using scope = new Scope();
const [edge, hub] = await Promise.all([
  startEdge(scope),
  startCluster(scope, { controllerManager: ["resourcequota"] }),
]);

async function clientOf(kubeconfig) {
  const client = await connect({ kubeconfig });
  scope.defer(() => client.close());
  return client;
}

async function inParallel(items, action) {
  const rest = items.values();
  await Promise.all(
    Array.from({ length: concurrency }, async () => {
      for (const item of rest) await action(item);
    }),
  );
}

async function seconds(action) {
  const start = performance.now();
  await action();
  return (performance.now() - start) / 1000;
}

/** With the quota in force, as in any real hub. */
async function joined(name) {
  const kubeconfig = await joinHub(hub, name);
  const quota = `/api/v1/namespaces/${name}/resourcequotas/nodeimage-reporter`;
  await until("the quota to be counted", async () => Object.keys((await hub.api("GET", quota)).status.used).length > 0);
  return kubeconfig;
}

/** A running pod with a sidecar. */
async function addPod(client, index) {
  const containers = ["app", "proxy"].map((name) => ({
    name,
    image: `registry.example.com/team/${name}:v3`,
    env: Array.from({ length: 8 }, (_, each) => ({ name: `SETTING_${each}`, value: "a literal value" })),
    ports: [{ containerPort: 8080 }],
    resources: { requests: { cpu: "100m", memory: "128Mi" }, limits: { memory: "256Mi" } },
    readinessProbe: { httpGet: { path: "/readyz", port: 8080 } },
    volumeMounts: [{ name: "config", mountPath: "/etc/app" }],
  }));
  const pod = await client.create(pods, {
    metadata: { name: `web-${index}`, namespace: "default", labels: { app: "web", shard: `s${index % 50}` } },
    spec: { nodeName: `node-${index % 100}`, containers, volumes: [{ name: "config", configMap: { name: "web" } }] },
  });
  const startedAt = pod.metadata.creationTimestamp;
  const types = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
  const status = {
    ...pod.status,
    phase: "Running",
    conditions: types.map((type) => ({ type, status: "True", lastTransitionTime: startedAt })),
    containerStatuses: containers.map(({ name, image }) => ({
      name,
      image,
      imageID: `${image}@sha256:${"a".repeat(64)}`,
      containerID: `containerd://${"b".repeat(64)}`,
      ready: true,
      restartCount: 0,
      state: { running: { startedAt } },
    })),
  };
  return client.replace(pods, { ...pod, status }, { subresource: "status" });
}

const admin = await clientOf(edge.kubeconfig);
const podKind = reportedKinds.find(({ resource }) => resource === pods);
const drafts = [];
await inParallel([...Array(podCount).keys()], async (index) => {
  drafts.push(reportedObject("bare", podKind, copyOf(podKind, await addPod(admin, index))));
});

// Half of the bare loop runs before the reporter and half after it, so neither has the warmer or the emptier hub.
const bare = await clientOf(await joined("bare"));
const bareLoop = (some) => seconds(() => inParallel(some, (draft) => bare.create(reportedObjectKind, draft)));
const flags = ["--cluster-name", "edge", "--hub-kubeconfig", await joined("edge")];
const kubeconfig = await reporterKubeconfig(edge);
let reporter;
const sync = () =>
  seconds(async () => {
    reporter = await startService(scope, "reporter", kubeconfig, flags);
    await untilState(hub, "edge", "Online", { timeoutMs: 600_000, intervalMs: 250 });
  });
const writes = async () => {
  const lines = (await (await reporter.get("/metrics")).text()).match(/^nodeimage_reporter_hub_writes_total.*/gm) ?? [];
  return lines.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
};
async function hubBytes() {
  const metrics = await (await fetch(`${hub.etcd.url}/metrics`)).text();
  const etcd = Number(/^etcd_mvcc_db_total_size_in_use_in_bytes (.*)/m.exec(metrics)[1]);
  return { etcd, apiServer: memoryMiB(hub.apiServer.pid) * 2 ** 20 };
}

const empty = await hubBytes();
let bareSeconds = await bareLoop(drafts.slice(0, podCount / 2));
const syncSeconds = await sync();
assert.ok((await writes()) >= podCount);
const [peakMiB, reporterCpu] = [memoryMiB(reporter.pid, "VmHWM"), cpuSeconds(reporter.pid)];
await reporter.stop();
bareSeconds += await bareLoop(drafts.slice(podCount / 2));
const full = await hubBytes();

await hub.api("PATCH", `${hubPath("edge", "edgeclusters")}/edge/status`, { status: { state: "Offline" } });
const restartSeconds = await sync();

const row = (value, target?) => ({
  value: Number(value.toFixed(2)),
  ...(target !== undefined && { target, met: value <= target }),
});
const perPod = (field) => (full[field] - empty[field]) / (2 * podCount) / 1024;
console.table({
  [`bare loop of ${podCount} writes (s)`]: row(bareSeconds),
  "first sync, from the reporter's start to Online (s)": row(syncSeconds),
  "first sync over bare loop": row(syncSeconds / bareSeconds, targets.ratio),
  "the reporter's CPU in that (s)": row(reporterCpu),
  "its peak memory (MiB)": row(peakMiB, targets.peakMiB),
  "restart, to Online (s)": row(restartSeconds),
  "its peak memory then (MiB)": row(memoryMiB(reporter.pid, "VmHWM"), targets.peakMiB),
  "objects written after the restart": row(await writes(), 0),
  "a pod's copy (KiB)": row(drafts[0].spec.object.length / 1024),
  "the hub's etcd for each pod (KiB)": row(perPod("etcd")),
  "the hub's API server memory for each pod (KiB)": row(perPod("apiServer")),
});
