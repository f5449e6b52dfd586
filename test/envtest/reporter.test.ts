import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { describe, test } from "node:test";
import { parse } from "yaml";
import { apiVersion, maxReportedBytes, requestHash, trimmedAnnotation } from "../../src/api/v1alpha1/index.ts";
import { connect } from "../../src/kube/client.ts";
import { postTo } from "../../src/reporter/json-lines.ts";
import { timestamp } from "../../src/time/clock.ts";
import { startApiProxy } from "../support/api-proxy.ts";
import { startCluster } from "../support/cluster.ts";
import { controllerKubeconfig, startController } from "../support/controller.ts";
import { playHistory } from "../support/fleet-history.ts";
import {
  admit,
  copies,
  fleet,
  hubPath,
  joinHub,
  podSpec,
  reportedObjects,
  reporterKubeconfig,
  startEdge,
  untilState,
} from "../support/fleet.ts";
import { renderChart } from "../support/helm.ts";
import { attempt } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { startService } from "../support/service.ts";
import { nodeimage } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
// Like a hosted cluster, this hub issues no lasting token on request. The histories use a hub that does.
async function startHub() {
  const cluster = await startCluster(scope, {
    apiServerFlags: ["--service-account-max-token-expiration=24h"],
    controllerManager: ["resourcequota", "serviceaccount-token"],
  });
  await startController(scope, await controllerKubeconfig(cluster));
  return cluster;
}
const [hub, east, west] = await Promise.all([startHub(), startEdge(scope), startEdge(scope)]);
const eastProxy = await startApiProxy(scope, east);
const [eastKubeconfig, westKubeconfig] = await Promise.all([
  reporterKubeconfig(east, { server: eastProxy.server }),
  reporterKubeconfig(west),
]);

const pods = (namespace) => `/api/v1/namespaces/${namespace}/pods`;
const addPod = (edge, namespace, name, metadata = {}, spec = podSpec()) =>
  edge.api("POST", pods(namespace), { metadata: { name, ...metadata }, spec });
const reporterFlags = (name, hubKubeconfig) => ["--cluster-name", name, "--hub-kubeconfig", hubKubeconfig];
const runReporter = (kubeconfig, ...flags) =>
  attempt(process.execPath, [nodeimage, "reporter", "--kubeconfig", kubeconfig, ...flags]);
const rows = ({ stdout }) =>
  stdout
    .trimEnd()
    .split("\n")
    .map((line) => line.split(/ {3,}/));
const readyReason = ({ conditions }) => conditions.find(({ type }) => type === "Ready").reason;

function untilKeys(name, kind, keys) {
  return until(
    `${name} to hold ${keys.join(", ") || "nothing"}`,
    async () => {
      const held = await copies(hub, name, kind);
      assert.deepEqual(Object.keys(held).sort(), keys);
      return held;
    },
    { intervalMs: 200 },
  );
}

/** One namespace of `east`, which reports its pods through a proxy as a cluster of that name. */
async function site(t, name, joinOptions = {}) {
  const own = testScope(t);
  const link = await startApiProxy(own, hub);
  await east.api("POST", "/api/v1/namespaces", { metadata: { name } });
  const kubeconfig = await admit(hub, name, { server: link.server, ...joinOptions });
  const flags = [...reporterFlags(name, kubeconfig), "--namespaces", name];
  return {
    link,
    kubeconfig,
    flags,
    start: (kinds = "pods", ...more) =>
      startService(own, "reporter", eastKubeconfig, [...flags, "--kinds", kinds, ...more]),
    writes: () => link.requests.filter(({ method, path }) => method !== "GET" && path.includes("/reportedobjects")),
  };
}

async function asUser(t, kubeconfig) {
  const client = await connect({ kubeconfig });
  t.after(() => client.close());
  return (method, path, body?) =>
    client.request(method, path, { body }).then(
      () => 200,
      ({ status }) => status,
    );
}

async function addNode(edge, name, { ready = true, unschedulable = false, images = [] } = {}) {
  const status = {
    capacity: { cpu: "4", memory: "8Gi" },
    allocatable: { cpu: "3750m", memory: "7680Mi" },
    conditions: [{ type: "Ready", status: ready ? "True" : "False" }],
    images: images.map((image) => ({ names: [image] })),
  };
  await edge.api("POST", "/api/v1/nodes", {
    metadata: { name, labels: { node: name } },
    spec: { unschedulable },
    status,
  });
}

/** With the status that a daemon would write. */
async function addNodeImage(edge, name, spec, line) {
  const path = `/apis/${apiVersion}/nodeimages`;
  const made = await edge.api("POST", path, { apiVersion, kind: "NodeImage", metadata: { name }, spec });
  const requests = made.spec.requests?.map((request) => ({ owner: request.owner, hash: requestHash(request) }));
  const imageStatuses = { "registry.example.com/model": { tags: [{ tag: "v3", version: 0, ...line }] } };
  await edge.api("PATCH", `${path}/${name}/status`, { status: { requests, imageStatuses } });
}

describe("a hub", { concurrency: 6 }, () => {
  test("equals the cluster after a random history of changes, lost links and restarts of the reporter", (t) =>
    playHistory(testScope(t), { hub, edge: east, seed: 1, steps: 60 }));

  test("has a recreated object even if its watch is stuck", async (t) => {
    const { link, start } = await site(t, "stuck");
    link.inject(({ watch }) => watch, { hold: new Promise(() => {}) }, { times: 1 });
    await addPod(east, "stuck", "web-0");
    await start();
    await untilKeys("stuck", "Pod", ["stuck/web-0"]);
    await east.api("DELETE", `${pods("stuck")}/web-0`);
    await untilKeys("stuck", "Pod", []);
    await addPod(east, "stuck", "web-0");
    await untilKeys("stuck", "Pod", ["stuck/web-0"]);
  });

  test("shows two clusters, and neither can touch the other's data", async (t) => {
    const model = "registry.example.com/model:v3";
    const byUser = { images: { "registry.example.com/model": { tags: [{ tag: "v3" }] } } };
    const byCache = { requests: [{ owner: "ImageCache/models", images: [model] }] };
    const workload = {
      selector: { matchLabels: { app: "web" } },
      template: { metadata: { labels: { app: "web" } }, spec: podSpec() },
    };
    const westLink = await startApiProxy(testScope(t), hub);
    const [eastHub, westHub] = await Promise.all([
      joinHub(hub, "east"),
      joinHub(hub, "west", "--server", westLink.server),
      addNode(east, "n1"),
      addNode(east, "n2"),
      addNode(east, "n3", { ready: false }),
      addNode(east, "n4", { unschedulable: true, images: [model] }),
      addNode(west, "n1"),
      addNodeImage(east, "n1", byUser, { phase: "Succeeded" }),
      addNodeImage(east, "n2", byCache, { phase: "Failed", reason: "NotFound" }),
      addNodeImage(west, "n1", byCache, { phase: "Pulling", progress: 40 }),
      addPod(east, "default", "web", { labels: { app: "web" } }, podSpec("app:east")),
      addPod(west, "default", "web", { labels: { app: "web" } }, podSpec("app:west")),
      addPod(west, "kube-public", "other"),
      ...["deployments", "daemonsets", "statefulsets"].map((plural) =>
        west.api("POST", `/apis/apps/v1/namespaces/default/${plural}`, { metadata: { name: "web" }, spec: workload }),
      ),
    ]);
    await Promise.all([
      startService(testScope(t), "reporter", eastKubeconfig, [
        ...reporterFlags("east", eastHub),
        "--namespaces",
        "default",
      ]),
      startService(testScope(t), "reporter", westKubeconfig, reporterFlags("west", westHub)),
    ]);
    const [status] = await Promise.all([untilState(hub, "east", "Online"), untilState(hub, "west", "Online")]);
    assert.ok(westLink.requests.length > 0, "--server is not in the kubeconfig");
    const get = (...args) => fleet(hub, "get", ...args, "--cluster", "east,west");

    await t.test("capacity counts the Ready, schedulable nodes", async () => {
      assert.deepEqual(status.allocatable, { cpu: "7500m", memory: "15Gi" });
      assert.match(await hub.kubectl("get", "edgeclusters", "-A"), /^east +east +Online +4 +3 +8 +16Gi +\d+s /m);
      assert.deepEqual(rows(await get("clusters"))[1].slice(0, 5), ["east", "Online", "3/4", "8", "16Gi"]);
    });
    await t.test("fleet get images names the nodes that lack an image", async () => {
      assert.deepEqual(rows(await get("images")), [
        ["CLUSTER", "IMAGE", "NODES", "LACKING"],
        ["east", model, "2/4", "n2 (Failed: NotFound), n3 (NotRequested)"],
        ["west", model, "0/1", "n1 (Pulling 40%)"],
      ]);
      assert.deepEqual(JSON.parse((await get("images", model, "-l", "node=n4", "-o", "json")).stdout).items, [
        { cluster: "east", stale: false, image: model, present: ["n4"], lacking: [] },
      ]);
    });
    await t.test("equal names in two clusters stay apart, and filters choose among them", async () => {
      const { items } = JSON.parse((await get("po", "-l", "app in (web)", "-o", "json")).stdout);
      assert.deepEqual(
        items.map(({ cluster, object }) => [cluster, object.spec.containers[0].image]),
        [
          ["east", "app:east"],
          ["west", "app:west"],
        ],
      );
      assert.deepEqual(
        rows(await get("pods", "-n", "kube-public")).map((row) => row.slice(0, 5)),
        [
          ["CLUSTER", "NAMESPACE", "NAME", "READY", "STATUS"],
          ["west", "kube-public", "other", "0/1", "Pending"],
        ],
      );
    });
    await t.test("every kind arrives, and none as something that the hub would run", async () => {
      const kinds = new Set((await reportedObjects(hub, "west")).map(({ spec }) => spec.kind));
      for (const kind of ["Node", "Pod", "Deployment", "DaemonSet", "StatefulSet", "Service", "NodeImage"])
        assert.ok(kinds.has(kind), kind);
      assert.deepEqual(rows(await get("deployments"))[1].slice(0, 7), [
        "west",
        "default",
        "web",
        "0/1",
        "0",
        "0",
        "app:v1",
      ]);
      assert.deepEqual((await hub.api("GET", "/api/v1/pods")).items, []);
    });
    await t.test("an identity is confined to its own reports", async () => {
      for (const [own, other, kubeconfig] of [
        ["east", "west", eastHub],
        ["west", "east", westHub],
      ]) {
        const call = await asUser(t, kubeconfig);
        const [theirs] = await reportedObjects(hub, other);
        const path = hubPath(other, "reportedobjects");
        assert.equal(await call("GET", hubPath(own, "reportedobjects")), 200);
        for (const request of [
          ["GET", path],
          ["POST", path, { ...theirs, metadata: { name: "new" } }],
          ["PUT", `${path}/${theirs.metadata.name}`, theirs],
          ["DELETE", `${path}/${theirs.metadata.name}`],
          ["PUT", `${hubPath(other, "edgeclusters")}/${other}/status`, {}],
          ["PUT", `/apis/coordination.k8s.io/v1/namespaces/${other}/leases/nodeimage-reporter`, {}],
          ["PUT", `${hubPath(own, "edgeclusters")}/${own}`, {}],
          ["DELETE", `/api/v1/namespaces/${own}/resourcequotas/nodeimage-reporter`],
          ["GET", `/api/v1/namespaces/${own}/secrets`],
          ["POST", pods(own), { metadata: { name: "pod" }, spec: podSpec() }],
        ]) {
          assert.equal(await call(...request), 403, `${request[0]} ${request[1]}`);
        }
      }
      assert.equal(await (await asUser(t, hub.writeKubeconfig({})))("GET", hubPath("east", "reportedobjects")), 403);
    });
    await t.test("a reporter with the wrong name, or another cluster's, is told so", async () => {
      const [wrongName, taken] = await Promise.all([
        runReporter(eastKubeconfig, ...reporterFlags("west", eastHub), "--kinds", "nodes"),
        runReporter(westKubeconfig, ...reporterFlags("east", eastHub), "--kinds", "nodes"),
      ]);
      assert.deepEqual([wrongName.code, taken.code], [1, 1]);
      assert.match(wrongName.stderr, /^nodeimage: the hub does not accept this kubeconfig for the cluster "west"/m);
      assert.match(taken.stderr, /^nodeimage: another cluster reports as "east"/m);
      await untilKeys("east", "Node", ["n1", "n2", "n3", "n4"]);
    });
  });

  test("shows a silent cluster as stale, and has all its changes when the link returns", async (t) => {
    const { link, start, writes } = await site(t, "outage", { offlineAfterSeconds: 3 });
    for (const name of ["changed", "deleted", "recreated", "same"]) await addPod(east, "outage", name);
    const reporter = await start();
    await untilState(hub, "outage", "Online");
    const mend = link.inject(() => true, { reset: true });
    link.cut();
    assert.equal(readyReason(await untilState(hub, "outage", "Offline")), "NotReporting");
    await until(
      "the reporter to notice",
      async () => (await reporter.metric("nodeimage_reporter_hub_connected")) === 0,
    );

    for (let round = 0; round < 20; round++) {
      await east.api("PATCH", `${pods("outage")}/changed`, { metadata: { labels: { round: String(round) } } });
      await addPod(east, "outage", `brief-${round}`);
      await east.api("DELETE", `${pods("outage")}/brief-${round}`);
    }
    await east.api("DELETE", `${pods("outage")}/deleted`);
    await east.api("DELETE", `${pods("outage")}/recreated`);
    const recreated = await addPod(east, "outage", "recreated");
    const stale = await fleet(hub, "get", "pods", "--cluster", "outage");
    assert.deepEqual(rows(stale)[2].slice(0, 3), ["outage (stale)", "outage", "deleted"]);
    assert.match(stale.stderr, /outage is Offline and last reported \w+ ago/);
    assert.equal(await reporter.metric("nodeimage_reporter_hub_backlog"), 0);

    const before = writes().length;
    mend();
    await untilState(hub, "outage", "Online");
    await until(
      "the last change",
      async () => (await copies(hub, "outage", "Pod"))["outage/recreated"].metadata.uid === recreated.metadata.uid,
    );
    const held = await untilKeys("outage", "Pod", ["outage/changed", "outage/recreated", "outage/same"]);
    assert.equal(held["outage/changed"].metadata.labels.round, "19");
    assert.ok(writes().length - before < 10, "63 changes were replayed");
  });

  test("does not show a cluster as Online while its reporter cannot watch it", async (t) => {
    const { start } = await site(t, "blind");
    const ownLink = await startApiProxy(testScope(t), east);
    await start("pods", "--kubeconfig", await reporterKubeconfig(east, { server: ownLink.server }));
    await untilState(hub, "blind", "Online");
    ownLink.inject(() => true, { status: 503 });
    ownLink.cut();
    assert.equal(readyReason(await untilState(hub, "blind", "Degraded")), "CannotWatch");
    // Nodes are not reported here, but the capacity comes from them.
    await until("both kinds to be named", async () =>
      (await untilState(hub, "blind", "Degraded")).conditions.some(({ message }) => message.includes("pods, nodes")),
    );
  });

  test("hears from a revoked cluster again once its kubeconfig is replaced, with no restart", async (t) => {
    const { start, kubeconfig } = await site(t, "rotated", { offlineAfterSeconds: 3 });
    const reporter = await start();
    await untilState(hub, "rotated", "Online");
    await fleet(hub, "revoke", "rotated");
    await until("the reporter to be refused", () => reporter.stderr.includes("was revoked"));
    await addPod(east, "rotated", "web");
    writeFileSync(kubeconfig, readFileSync(await admit(hub, "rotated")));
    await untilKeys("rotated", "Pod", ["rotated/web"]);
  });

  test("hears from the chart's reporter, whose kubeconfig no daemon can read", async (t) => {
    const reporter = {
      enabled: true,
      clusterName: "itself",
      namespace: "kube-public",
      kinds: ["services", "nodes"],
      namespaces: ["default"],
    };
    for (const exposed of [
      { reporter: { ...reporter, namespace: "nodeimage-system" } },
      { reporter, pullSecrets: [{ namespace: "kube-public" }] },
      { reporter, pullSecrets: [{ namespace: "kube-public", names: ["hub-kubeconfig"] }] },
    ]) {
      await assert.rejects(renderChart(exposed), /every daemon could read the hub's kubeconfig/);
    }
    const objects = (await renderChart({ reporter })).filter(({ metadata }) => metadata.name === "nodeimage-reporter");
    await hub.apply(...objects);
    const { metadata, spec } = objects.find(({ kind }) => kind === "Deployment");
    const {
      serviceAccountName,
      volumes,
      containers: [{ args, volumeMounts }],
    } = spec.template.spec;
    const mounted = `${volumeMounts[0].mountPath}/${volumes[0].secret.items[0].path}`;
    const file = await admit(hub, "itself");
    const [command, ...flags] = args.map((arg) => arg.replace(mounted, file).replace("=:8080", "=127.0.0.1:0"));
    await startService(
      testScope(t),
      command,
      await hub.serviceAccountKubeconfig(metadata.namespace, serviceAccountName),
      flags,
    );
    await untilKeys("itself", "Service", ["default/kubernetes"]);
  });

  test("is not rewritten by a restart, and is emptied by an empty full list", async (t) => {
    const { start, writes } = await site(t, "restart", { offlineAfterSeconds: 600 });
    await addPod(east, "restart", "listed");
    let reporter = await start("pods,nodeimages,services");
    await addPod(east, "restart", "watched");
    await east.api("POST", "/api/v1/namespaces/restart/services", {
      metadata: { name: "web" },
      spec: { clusterIP: "None" },
    });
    await untilKeys("restart", "Pod", ["restart/listed", "restart/watched"]);
    await untilKeys("restart", "Service", ["restart/web"]);
    await reporter.stop();

    const before = writes().length;
    await hub.api("PATCH", `${hubPath("restart", "edgeclusters")}/restart/status`, { status: { state: "Syncing" } });
    reporter = await start("pods,services");
    await untilState(hub, "restart", "Online");
    assert.deepEqual(
      writes()
        .slice(before)
        .filter(({ method }) => method !== "DELETE"),
      [],
    );
    await untilKeys("restart", "Pod", ["restart/listed", "restart/watched"]);
    assert.equal(await reporter.stop(), 0);

    await east.api("DELETE", pods("restart"));
    await start("pods");
    await until(
      "the pods, and the kinds that are now left out, to go",
      async () => (await reportedObjects(hub, "restart")).length === 0,
    );
  });

  test("does not get a deleted object back from a write that arrives late", async (t) => {
    const { link, start, writes } = await site(t, "late");
    const reporter = await start();
    await untilState(hub, "late", "Online");
    const { promise: hold, resolve: release } = Promise.withResolvers();
    link.inject(({ method }) => method === "POST", { hold }, { times: 1 });
    await addPod(east, "late", "gone");
    await until("the write to be under way", () => writes().length > 0);
    await east.api("DELETE", `${pods("late")}/gone`);
    await addPod(east, "late", "next");
    await untilKeys("late", "Pod", ["late/next"]);
    release();
    await until("the late write to be undone", () =>
      reporter
        .metric('nodeimage_reporter_hub_writes_total{verb="delete",result="succeeded"}')
        .then((count) => count === 1),
    );
    await untilKeys("late", "Pod", ["late/next"]);
  });

  test("gets no literal env value, and an oversized object trimmed", async (t) => {
    const { start } = await site(t, "private");
    const env = [
      { name: "PASSWORD", value: "hunter2" },
      { name: "KEY", valueFrom: { secretKeyRef: { name: "keys", key: "a" } } },
    ];
    const container = (name) => ({ name, image: "app:v1", env });
    const spec = { containers: [container("app")], initContainers: [container("init")] };
    const metadata = { name: "web", namespace: "private" };
    const workload = { selector: { matchLabels: { a: "b" } }, template: { metadata: { labels: { a: "b" } }, spec } };
    await east.apply(
      { apiVersion: "v1", kind: "Pod", metadata, spec },
      ...["Deployment", "DaemonSet", "StatefulSet"].map((kind) => ({
        apiVersion: "apps/v1",
        kind,
        metadata,
        spec: workload,
      })),
    );
    await east.api("PATCH", `${pods("private")}/web/ephemeralcontainers`, {
      spec: { ephemeralContainers: [container("debug")] },
    });
    await addPod(east, "private", "large", { annotations: { note: "é".repeat(100_000) } });
    const reporter = await start("pods,deployments,daemonsets,statefulsets", "--json-lines", "-");
    await untilState(hub, "private", "Online");

    const bodies = await until("five batches", () => {
      const lines = reporter.stdout.split("\n").slice(0, -1);
      return (
        new Set(lines.map((line) => JSON.parse(line)[0].resourceType)).size === 5 &&
        lines.map((line) => atob(JSON.parse(line)[0].body))
      );
    });
    const stored = await reportedObjects(hub, "private");
    for (const sent of [bodies.join(), stored.map((object) => object.spec.object).join()]) {
      assert.equal(sent.match(/"PASSWORD"/g).length, 9);
      assert.doesNotMatch(sent, /hunter2|managedFields|last-applied/);
    }
    const held = await copies(hub, "private", "Pod");
    assert.deepEqual(held["private/web"].spec.ephemeralContainers[0].env, [{ name: "PASSWORD" }, env[1]]);
    assert.ok(Number(held["private/large"].metadata.annotations[trimmedAnnotation]) > 200_000);
    assert.deepEqual(
      stored.filter(({ spec }) => spec.trimmed).map(({ spec }) => spec.name),
      ["large"],
    );
    assert.deepEqual(
      eastProxy.requests.filter(({ method, path }) => method !== "GET" || /secrets|configmaps/.test(path)),
      [],
    );
  });

  test("holds only the newest Events, and other kinds do not wait for them", async (t) => {
    const { link, start } = await site(t, "storm");
    const addEvent = (name, agoSeconds) =>
      east.api("POST", "/api/v1/namespaces/storm/events", {
        metadata: { name },
        involvedObject: { namespace: "storm", kind: "Pod", name: "web" },
        lastTimestamp: timestamp(Date.now() - agoSeconds * 1000),
      });
    await addEvent("expired", 7200);
    await addEvent("Odd:Name_.", 0);
    const reporter = await start("pods,events", "--max-events", "3");
    await untilKeys("storm", "Event", ["storm/Odd:Name_."]);

    const { promise: hold, resolve: release } = Promise.withResolvers();
    link.inject(({ method, path }) => method === "DELETE" && path.includes("/event."), { hold });
    for (let index = 0; index < 100; index++) await addEvent(`e${index}`, 0);
    await addEvent("older", 60);
    await addPod(east, "storm", "web");
    await untilKeys("storm", "Pod", ["storm/web"]);
    assert.equal(await reporter.metric('nodeimage_reporter_objects{kind="Event"}'), 3);
    assert.ok((await reportedObjects(hub, "storm", "Event")).length <= 3);
    release();
    await untilKeys("storm", "Event", ["storm/e97", "storm/e98", "storm/e99"]);

    const lastTimestamp = timestamp(Date.now() - 3598_000);
    await east.api("PATCH", "/api/v1/namespaces/storm/events/e99", { lastTimestamp });
    await untilKeys("storm", "Event", ["storm/e97", "storm/e98"]);
  });

  test("holds a cluster to its quota and to the size of an object, and says so", async (t) => {
    const { start } = await site(t, "quota", { maxObjects: 2 });
    const quota = "/api/v1/namespaces/quota/resourcequotas/nodeimage-reporter";
    await until(
      "the quota to be counted",
      async () => Object.keys((await hub.api("GET", quota)).status.used).length > 0,
    );
    const large = {
      apiVersion,
      kind: "ReportedObject",
      metadata: { name: "large" },
      spec: { kind: "Pod", name: "large", object: "é".repeat(maxReportedBytes) },
    };
    await assert.rejects(hub.api("POST", hubPath("quota", "reportedobjects"), large), /at most 65536 bytes/);
    for (const name of ["a", "b", "c"]) await addPod(east, "quota", name);
    await start();
    assert.equal(readyReason(await untilState(hub, "quota", "Degraded")), "QuotaExceeded");
    assert.ok((await reportedObjects(hub, "quota")).length <= 2);
    await admit(hub, "quota", { maxObjects: 10 });
    await untilState(hub, "quota", "Online");
    await untilKeys("quota", "Pod", ["quota/a", "quota/b", "quota/c"]);
  });

  test("lets a rebuilt cluster take over its name once the old one is Offline", async (t) => {
    const { start, flags } = await site(t, "rebuilt", { offlineAfterSeconds: 3 });
    await addPod(east, "rebuilt", "old");
    await hub.api("PATCH", "/apis/coordination.k8s.io/v1/namespaces/rebuilt/leases/nodeimage-reporter", {
      spec: { holderIdentity: "a cluster that went before its first status" },
    });
    const old = await start();
    await untilKeys("rebuilt", "Pod", ["rebuilt/old"]);
    await old.stop();
    await untilState(hub, "rebuilt", "Offline");
    await startService(testScope(t), "reporter", westKubeconfig, [...flags, "--kinds", "pods"]);
    await untilKeys("rebuilt", "Pod", []);
  });

  for (const [name, target, tokenSecrets] of [
    ["hosted", hub, 1],
    ["plain", west, 0],
  ]) {
    test(`that is ${name} gives a lasting token, keeps it at a second join, and ends it on revoke`, async (t) => {
      const first = await joinHub(target, name, "--max-objects", "77", "--offline-after-seconds", "90");
      const second = await admit(target, name);
      const { token } = parse(readFileSync(first, "utf8")).users[0].user;
      const { exp = Infinity } = JSON.parse(Buffer.from(token.split(".")[1], "base64url").toString());
      assert.ok(exp > Date.now() / 1000 + 50 * 365 * 86_400);
      assert.equal((await target.api("GET", `/api/v1/namespaces/${name}/secrets`)).items.length, tokenSecrets);
      assert.deepEqual(
        Object.values(
          (await target.api("GET", `/api/v1/namespaces/${name}/resourcequotas/nodeimage-reporter`)).spec.hard,
        ),
        ["77"],
      );
      const path = `${hubPath(name, "edgeclusters")}/${name}`;
      const { spec, status } = await target.api("GET", path);
      assert.deepEqual([spec.offlineAfterSeconds, status.state], [90, "Pending"]);

      const calls = [await asUser(t, first), await asUser(t, second)];
      const allGet = (...wanted) =>
        until(
          `HTTP ${wanted.join(" or ")}`,
          async () => (await Promise.all(calls.map((call) => call("GET", path)))).every((got) => wanted.includes(got)),
          { intervalMs: 500 },
        );
      await allGet(200);
      assert.equal((await fleet(target, "revoke", name)).code, 0);
      await allGet(401, 403);
      const renewed = await asUser(t, await admit(target, name));
      await until("the new token to work", async () => (await renewed("GET", path)) === 200);
      await allGet(401);
    });
  }

  test("keeps fleet join out of a namespace that it did not make", async () => {
    await hub.api("POST", "/api/v1/namespaces", { metadata: { name: "payments" } });
    const refused = await fleet(hub, "join", "payments");
    assert.deepEqual([refused.code, refused.stdout], [1, ""]);
    assert.match(refused.stderr, /namespace "payments" that "fleet join" did not make/);
    assert.deepEqual((await hub.api("GET", "/api/v1/namespaces/payments/resourcequotas")).items, []);
    assert.match((await fleet(hub, "revoke", "payments")).stderr, /no cluster named "payments" has joined/);
  });

  test("skips a copy that cannot be read, and prints the rest", async () => {
    await admit(west, "garbled");
    const objects = {
      text: "{",
      shape: '{"metadata":{"name":"shape"},"spec":{}}',
      fine: '{"metadata":{"name":"fine"}}',
    };
    for (const [name, object] of Object.entries(objects)) {
      const metadata = { name, labels: { "nodeimage.dev/kind": "Pod" } };
      await west.api("POST", hubPath("garbled", "reportedobjects"), {
        apiVersion,
        kind: "ReportedObject",
        metadata,
        spec: { kind: "Pod", name, object },
      });
    }
    const result = await fleet(west, "get", "pods");
    assert.deepEqual(
      rows(result).map((row) => row[2]),
      ["NAME", "fine"],
    );
    assert.match(result.stderr, /skipped the ReportedObject garbled\/shape.*\n.*garbled\/text/);
  });

  test("is not needed: batches go to a URL with an authority of its own, and a full list follows a failure", async (t) => {
    const received = [];
    let refusals = 0;
    const { cert, key } = await east.authority.issue("consumer", { hosts: ["127.0.0.1"] });
    const consumer = createServer({ cert: readFileSync(cert), key: readFileSync(key) }, async (request, response) => {
      const [{ resourceType, body }] = JSON.parse(await text(request));
      const refuse = resourceType === 2 && refusals-- > 0;
      if (!refuse)
        received.push({ resourceType, authorization: request.headers.authorization, ...JSON.parse(atob(body)) });
      response.writeHead(refuse ? 503 : 204).end();
    });
    await once(consumer.listen(0, "127.0.0.1"), "listening");
    t.after(() => consumer.close().closeAllConnections());
    const tokenFile = join(scope.tempDir(), "mon jeton é");
    writeFileSync(tokenFile, "\uFEFFs3cret\r\n");
    const url = `https://127.0.0.1:${consumer.address().port}/in?key=s3cret`;
    const untrusting = await postTo(new URL(url), tokenFile);
    await assert.rejects(untrusting("[]\n", t.signal), /^Error: cannot reach 127\.0\.0\.1:\d+: .*certificate/);
    await east.api("POST", "/api/v1/namespaces", { metadata: { name: "lines" } });
    const reporter = await startService(
      testScope(t),
      "reporter",
      eastKubeconfig,
      [
        ["--cluster-name", "lines", "--kinds", "pods", "--namespaces", "lines"],
        ["--json-lines", url, "--json-lines-token-file", tokenFile],
      ].flat(),
      { env: { NODE_EXTRA_CA_CERTS: east.authority.cert } },
    );
    const podBatch = (index) =>
      until(`batch ${index}`, () => received.filter(({ resourceType }) => resourceType === 2)[index]);

    const { sequence, ...first } = await podBatch(0);
    assert.deepEqual(first, {
      resourceType: 2,
      authorization: "Bearer s3cret",
      cluster: "lines",
      updateMap: {},
      delMap: {},
      fullList: [],
    });
    const { metadata } = await addPod(east, "lines", "a");
    const added = await podBatch(1);
    assert.deepEqual([added.updateMap["lines/a"].metadata.uid, added.fullList], [metadata.uid, null]);
    assert.ok(added.sequence > sequence);
    await east.api("DELETE", `${pods("lines")}/a`);
    assert.deepEqual(Object.keys((await podBatch(2)).delMap), ["lines/a"]);
    refusals = 1;
    await addPod(east, "lines", "b");
    assert.deepEqual(
      (await podBatch(3)).fullList.map((pod) => pod.metadata.name),
      ["b"],
    );

    const status = await until("the cluster's status", () => received.find(({ resourceType }) => resourceType === 7));
    assert.equal(status.status, "online");
    assert.ok(Math.abs(status.timestamp - Date.now() / 1000) < 600 && status.capacity && status.allocatable);
    assert.match(reporter.stderr, /answered 503/);
    assert.doesNotMatch(reporter.stderr, /s3cret/);
  });

  test("and its reporter name the cause of bad input", async () => {
    const broken = join(scope.tempDir(), "broken");
    writeFileSync(broken, "users: [s3cret\n: two");
    const named = (...flags) => runReporter(eastKubeconfig, "--cluster-name", "a", ...flags);
    for (const [run, message] of [
      [
        () => runReporter(eastKubeconfig, "--cluster-name", "Edge_1", "--json-lines", "-"),
        /cluster's name has 1 to 63 lower-case/,
      ],
      [() => named(), /give --hub-kubeconfig, --json-lines or both/],
      [() => named("--hub-kubeconfig", broken), /--hub-kubeconfig: kubeconfig .*broken:\d+: this is not YAML/],
      [() => named("--json-lines", "-", "--kinds", "secrets"), /"secrets" is not one of nodes, pods/],
      [() => named("--json-lines", "http://me:s3cret@127.0.0.1:1"), /no login in its URL/],
      [() => named("--json-lines", "http://127.0.0.1:1", "--json-lines-token-file", broken), /must hold one token/],
      [() => fleet(hub, "join", "a.b"), /cluster's name has 1 to 63/],
      [() => fleet(hub, "get", "pods", "--cluster", "nowhere"), /no cluster named "nowhere" has joined/],
    ]) {
      const { code, stderr } = await run();
      assert.notEqual(code, 0);
      assert.match(stderr, message);
      assert.doesNotMatch(stderr, /s3cret|^ +at /m);
    }
  });
});

test("the hub equals the cluster after a random history in which its API server restarts", (t) =>
  playHistory(testScope(t), { hub: west, edge: east, seed: 3, steps: 60, restarts: [west] }));
