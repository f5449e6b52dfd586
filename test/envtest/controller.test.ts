import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { apiVersion, daemonLeaseLabels, daemonLeaseName } from "../../src/api/v1alpha1/index.ts";
import { runHeartbeat } from "../../src/daemon/heartbeat.ts";
import { connect } from "../../src/kube/client.ts";
import { createLogger } from "../../src/telemetry/logger.ts";
import { microTimestamp, timestamp } from "../../src/time/clock.ts";
import { startApiProxy } from "../support/api-proxy.ts";
import { ManualClock } from "../support/clock.ts";
import { startCluster } from "../support/cluster.ts";
import { controllerKubeconfig, startController } from "../support/controller.ts";
import { attempt } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage } from "../support/tools.ts";
import { nodeKubeconfig } from "../support/virtual-node.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const cluster = await startCluster(scope);
const proxy = await startApiProxy(scope, cluster);
const kubeconfig = await controllerKubeconfig(cluster, { server: proxy.server });
const flags = ["--node-grace-seconds", "1"];
let controller = await startController(scope, kubeconfig, flags);

const nodeImages = `/apis/${apiVersion}/nodeimages`;
const leases = "/apis/coordination.k8s.io/v1/namespaces/nodeimage-system/leases";
const read = (name) => cluster.api("GET", `${nodeImages}/${name}`);
const edit = (name, patch) => cluster.api("PATCH", `${nodeImages}/${name}`, patch);
const manifest = (name, images?, metadata = {}) => ({
  apiVersion,
  kind: "NodeImage",
  metadata: { name, ...metadata },
  spec: { images },
});
const condition = ({ status }, type) => status?.conditions?.find((each) => each.type === type);
const withTtl = (tag, seconds, more = {}) => ({ tag, pullPolicy: { ttlSecondsAfterFinished: seconds }, ...more });
const writesTo = (name) =>
  proxy.requests.filter(({ method, path }) => method !== "GET" && path.includes(`/nodeimages/${name}`));

const untilSo = (name, what, holds) =>
  until(`${name} ${what}`, async () => {
    const nodeImage = await read(name);
    return holds(nodeImage) && nodeImage;
  });
const untilReason = (name, reason) =>
  untilSo(name, `to say ${reason}`, (it) => condition(it, "Ready")?.reason === reason);
const untilGone = (name) =>
  until(`${name} to go`, () =>
    read(name).then(
      () => false,
      ({ status }) => status === 404,
    ),
  );

async function addNode(name, labels = {}) {
  await cluster.api("POST", "/api/v1/nodes", { metadata: { name, labels } });
  return untilSo(name, "to meet its Node", ({ metadata }) => metadata.annotations?.["nodeimage.dev/node-labels-hash"]);
}

/** One renewal, from a node whose clock is a day behind. */
function renew(name, leaseDurationSeconds) {
  const metadata = { name: daemonLeaseName(name), labels: daemonLeaseLabels };
  const spec = { holderIdentity: name, leaseDurationSeconds, renewTime: microTimestamp(Date.now() - 86_400_000) };
  const lease = { apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata, spec };
  return cluster.api("PATCH", `${leases}/${metadata.name}?fieldManager=daemon`, lease, "application/apply-patch+yaml");
}

async function addLiveNode(name, images?) {
  await renew(name, 3600);
  await addNode(name);
  return edit(name, { spec: { images } });
}

/** A daemon's heartbeat alone. `beat` lets time pass until it has tried once more. */
async function startHeartbeat(t, nodeName, kubeconfig) {
  const [client, clock, stop] = [await connect({ kubeconfig }), new ManualClock(), new AbortController()];
  const identity = { nodeName, namespace: "nodeimage-system", version: "1.0.0" };
  const running = runHeartbeat({ ...identity, client, clock, log: createLogger("silent") }, stop.signal);
  t.after(async () => {
    stop.abort();
    await running;
    await client.close();
  });
  const resting = () => until("the heartbeat to rest", () => clock.pendingTimers === 1);
  await resting();
  return { beat: () => clock.advance(20_000).then(resting) };
}

/** Writes the status of `app`'s tags, as a daemon would. */
async function report(name, tags = []) {
  const now = timestamp(Date.now());
  const status = {
    observedGeneration: (await read(name)).metadata.generation,
    conditions: [{ type: "Ready", status: "True", reason: "Succeeded", message: "", lastTransitionTime: now }],
    imageStatuses: {
      app: { tags: tags.map((tag) => ({ version: 0, phase: "Succeeded", completionTime: now, ...tag })) },
    },
  };
  return cluster.api("PATCH", `${nodeImages}/${name}/status`, { status });
}

/** Resolves when the controller has looked at the NodeImage as it is now. */
async function lookedAt(name) {
  const probe = `${Math.random()}`;
  await edit(name, { metadata: { annotations: { probe } } });
  await cluster.api("PATCH", `/api/v1/nodes/${name}`, { metadata: { labels: { probe } } });
  await untilSo(name, "to get a label", ({ metadata }) => metadata.labels?.probe === probe);
  await cluster.api("PATCH", `/api/v1/nodes/${name}`, { metadata: { labels: { probe: null } } });
  return untilSo(name, "to lose a label", ({ metadata }) => !metadata.labels?.probe);
}

describe("the NodeImage controller", { concurrency: true }, () => {
  test("a NodeImage follows its Node's labels, and keeps a user's own", async () => {
    const created = await addNode("labels", { zone: "a", "example.com/gpu": "yes", team: "node", pool: "x" });
    assert.deepEqual(created.metadata.labels, { zone: "a", "example.com/gpu": "yes", team: "node", pool: "x" });
    await edit("labels", { metadata: { labels: { mine: "1", team: "user", pool: null } } });
    await untilSo("labels", "to get its label back", ({ metadata }) => metadata.labels.pool === "x");
    await cluster.api("PATCH", "/api/v1/nodes/labels", {
      metadata: { labels: { zone: "b", "example.com/gpu": null } },
    });
    const { metadata } = await untilSo("labels", "to move", (it) => it.metadata.labels.zone === "b");
    assert.deepEqual(metadata.labels, { zone: "b", team: "user", pool: "x", mine: "1" });
  });

  test("a NodeImage restored from a backup gets the labels of its new Node", async () => {
    const annotations = { "nodeimage.dev/node-labels-hash": "old" };
    await cluster.api("POST", nodeImages, manifest("restored", { app: { tags: [{ tag: "v1" }] } }, { annotations }));
    await addNode("restored", { zone: "a" });
    await untilSo("restored", "to be labelled", ({ metadata }) => metadata.labels?.zone === "a");
  });

  test("a deleted NodeImage comes back while its Node exists, and goes with it", async () => {
    const first = await addNode("goes");
    await cluster.api("DELETE", `${nodeImages}/goes`);
    await untilSo("goes", "to come back", ({ metadata }) => metadata.uid !== first.metadata.uid);
    await cluster.api("DELETE", "/api/v1/nodes/goes");
    await untilGone("goes");
  });

  test("a NodeImage with a user's entries outlives its Node, until they are removed", async () => {
    await addNode("stays");
    await edit("stays", { spec: { images: { app: { tags: [{ tag: "v1" }] } } } });
    await cluster.api("DELETE", "/api/v1/nodes/stays");
    const waiting = await untilReason("stays", "WaitingForNode");
    assert.deepEqual(waiting.spec.images, { app: { tags: [{ tag: "v1" }] } });
    assert.equal(waiting.metadata.ownerReferences, undefined);
    await edit("stays", { spec: { images: null } });
    await untilGone("stays");
  });

  test("an entry that is added while the NodeImage is being deleted is not lost", async () => {
    await addLiveNode("late-entry");
    const { promise: hold, resolve } = Promise.withResolvers();
    proxy.inject(({ method, path }) => method === "DELETE" && path.endsWith("/late-entry"), { hold });
    await cluster.api("DELETE", "/api/v1/nodes/late-entry");
    const deletion = await until("the deletion", () =>
      writesTo("late-entry").find(({ method }) => method === "DELETE"),
    );
    await edit("late-entry", { spec: { images: { app: { tags: [{ tag: "v1" }] } } } });
    resolve();
    assert.equal(await until("its answer", () => deletion.status), 409);
    assert.ok((await read("late-entry")).spec.images.app);
  });

  test("a NodeImage applied before its Node waits for it, even with no entries", async () => {
    await cluster.api("POST", nodeImages, manifest("early"));
    const waiting = await untilReason("early", "WaitingForNode");
    assert.equal(condition(waiting, "Reconciling").status, "True");
    assert.equal(waiting.status.desired, 0);
    await addNode("early", { zone: "a" });
    const met = await untilReason("early", "NodeNotResponding");
    assert.equal(met.metadata.uid, waiting.metadata.uid);
    assert.deepEqual(met.metadata.labels, { zone: "a" });
  });

  for (const mode of ["--server-side=false", "--server-side=true"]) {
    test(`kubectl apply ${mode} works on a NodeImage that the controller made, without a warning`, async () => {
      const name = `apply-${mode.split("=")[1]}`;
      await addNode(name, { zone: "a" });
      await lookedAt(name);
      for (const images of [{ one: { tags: [{ tag: "v1" }] } }, { two: { tags: [{ tag: "v2" }] } }]) {
        const input = JSON.stringify(manifest(name, images, { labels: { mine: "1" } }));
        const { code, stderr } = await cluster.tryKubectl("apply", mode, "--validate=false", "-f", "-", { input });
        assert.deepEqual({ code, stderr }, { code: 0, stderr: "" });
        const { spec, metadata } = await lookedAt(name);
        assert.deepEqual(spec, { images });
        assert.deepEqual(metadata.labels, { zone: "a", mine: "1" });
      }
    });
  }

  test("finished entries go at their TTL, and a repository with its last tag", async () => {
    await addLiveNode("ttl", {
      app: { pullSecrets: [{ name: "login" }], tags: [withTtl("now", 0), withTtl("soon", 3)] },
    });
    const finished = await report("ttl", [{ tag: "now" }, { tag: "soon", phase: "Failed" }]);
    const soon = finished.status.imageStatuses.app.tags[1];
    const { spec } = await untilSo("ttl", "to lose an entry", (it) => it.spec.images.app?.tags.length !== 2);
    if (spec.images.app)
      assert.deepEqual(spec.images.app, { pullSecrets: [{ name: "login" }], tags: [withTtl("soon", 3)] });
    await report("ttl", [soon]);
    await untilSo("ttl", "to lose the repository", (it) => !it.spec.images.app);
    assert.ok(writesTo("ttl").at(-1).time >= Date.parse(soon.completionTime) + 3000);
  });

  test("an edit that races with the removal of an entry is not lost", async () => {
    await addLiveNode("race", { app: { tags: [withTtl("done", 0), withTtl("again", 0)] } });
    const before = writesTo("race").length;
    const { promise: hold, resolve } = Promise.withResolvers();
    proxy.inject(({ method, path }) => method === "PATCH" && path.endsWith("/race"), { hold });
    await report("race", [{ tag: "done" }, { tag: "again" }]);
    await until("the removal to start", () => writesTo("race").length > before);
    const kept = [withTtl("again", 0, { version: 1 }), { tag: "new" }];
    await edit("race", { spec: { images: { app: { tags: [withTtl("done", 0), ...kept] } } } });
    resolve();
    await report("race", [{ tag: "done" }, { tag: "again" }]);
    const { spec } = await untilSo("race", "to lose an entry", (it) => it.spec.images.app?.tags.length !== 3);
    assert.deepEqual(spec.images.app.tags, kept);
  });

  test("a node that never had a daemon is NodeNotResponding, with counts that follow the spec", async () => {
    await addNode("empty");
    await untilReason("empty", "NodeNotResponding");
    await edit("empty", { spec: { images: { app: { tags: [{ tag: "v1" }, { tag: "v2" }] } } } });
    const stalled = await untilSo("empty", "to be counted", ({ status }) => status.desired === 2);
    const { conditions, ...counts } = stalled.status;
    assert.deepEqual(counts, { observedGeneration: 2, desired: 2, succeeded: 0, failed: 0, pulling: 2, waiting: 2 });
    assert.deepEqual(
      conditions.map(({ type, status }) => `${type}=${status}`),
      ["Ready=False", "Reconciling=False", "Stalled=True"],
    );
    const events = "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=empty";
    const event = await until("an Event", async () => (await cluster.api("GET", events)).items[0]);
    assert.deepEqual([event.type, event.reason, event.count], ["Warning", "NodeNotResponding", 1]);
  });

  test("a daemon is alive while its Lease is renewed, dead when that stops, and taken back when it returns", async () => {
    await addLiveNode("flaky", { app: { tags: [{ tag: "v1" }, { tag: "big" }] } });
    const pulling = await report("flaky", [{ tag: "v1" }, { tag: "big", phase: "Pulling", completionTime: undefined }]);
    await cluster.api("DELETE", `${leases}/${daemonLeaseName("flaky")}`);
    const renewedAt = Date.now();
    await renew("flaky", 2);
    const stalled = await untilReason("flaky", "NodeNotResponding");
    assert.ok(writesTo("flaky").at(-1).time >= renewedAt + 2000);
    const { succeeded, pulling: unfinished, waiting, imageStatuses } = stalled.status;
    assert.deepEqual([succeeded, unfinished, waiting], [1, 1, 0]);
    assert.deepEqual(imageStatuses, pulling.status.imageStatuses);

    await renew("flaky", 3600);
    assert.equal(condition(await untilReason("flaky", "WaitingForDaemon"), "Stalled").status, "False");
  });

  test("a daemon that signs in as its node is heard through the Node's Lease, whose spec it leaves alone", async (t) => {
    await addNode("edge");
    const nodeLeases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
    const spec = { holderIdentity: "edge", leaseDurationSeconds: 40, renewTime: microTimestamp(Date.now()) };
    await untilReason("edge", "NodeNotResponding");

    const { beat } = await startHeartbeat(t, "edge", await nodeKubeconfig(cluster, "edge"));
    await untilReason("edge", "WaitingForDaemon");
    const read = () => cluster.api("GET", `${nodeLeases}/edge`);
    const created = await read();
    assert.deepEqual(created.spec, { ...spec, renewTime: microTimestamp(0) });
    assert.equal(created.metadata.ownerReferences[0].name, "edge");

    // As a kubelet renews it.
    const renewed = await cluster.api("PUT", `${nodeLeases}/edge`, { ...created, spec });
    await beat();
    assert.notEqual((await read()).metadata.resourceVersion, renewed.metadata.resourceVersion);
    assert.deepEqual((await read()).spec, spec);
  });

  for (const [name, namespace, signIn] of [
    ["orphan-pod", "nodeimage-system", () => cluster.serviceAccountKubeconfig("nodeimage-system", "nodeimage-daemon")],
    ["orphan-host", "kube-node-lease", () => nodeKubeconfig(cluster, "orphan-host")],
  ]) {
    test(`a daemon with no Node has a Lease in ${namespace} only while a NodeImage can own it`, async (t) => {
      const { beat } = await startHeartbeat(t, name, await signIn());
      async function owners() {
        const { items } = await cluster.api("GET", `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases`);
        const lease = items.find(({ spec }) => spec.holderIdentity === name);
        return lease && (lease.metadata.ownerReferences ?? []).map(({ kind }) => kind);
      }
      assert.equal(await owners(), undefined);
      await cluster.api("POST", nodeImages, manifest(name));
      await beat();
      assert.deepEqual(await owners(), ["NodeImage"]);
      await addNode(name);
      await beat();
      assert.deepEqual(await owners(), ["Node"]);
    });
  }

  test("a daemon that outlives its Node leaves no Lease for good, and follows a new Node of that name", async (t) => {
    const path = `${leases}/${daemonLeaseName("outlives")}`;
    const register = async () =>
      (await cluster.api("POST", "/api/v1/nodes", { metadata: { name: "outlives" } })).metadata.uid;
    const owner = async () => (await cluster.api("GET", path)).metadata.ownerReferences[0].uid;
    const collect = () => cluster.api("DELETE", path);
    const first = await register();
    await until("its NodeImage", () => read("outlives"));
    const signedIn = await cluster.serviceAccountKubeconfig("nodeimage-system", "nodeimage-daemon");
    const { beat } = await startHeartbeat(t, "outlives", signedIn);

    await cluster.api("DELETE", "/api/v1/nodes/outlives");
    await untilGone("outlives");
    await collect();
    await beat();
    assert.equal(await owner(), first);
    await collect();
    await beat();
    await assert.rejects(owner(), { status: 404 });
    const second = await register();
    await beat();
    assert.equal(await owner(), second);

    // This time the garbage collector misses the change.
    await cluster.api("DELETE", "/api/v1/nodes/outlives");
    const third = await register();
    for (let count = 0; count < 15; count++) await beat();
    assert.equal(await owner(), third);
  });

  test("a daemon that reports but has no Lease is not fought over", async () => {
    await addNode("leaseless");
    await untilReason("leaseless", "NodeNotResponding");
    await report("leaseless");
    assert.equal(condition(await lookedAt("leaseless"), "Ready").status, "True");
  });

  test("a missing kubeconfig or a bad flag is named", async () => {
    const run = (...args) => attempt(process.execPath, [nodeimage, "controller", ...args]);
    const missing = await run("--kubeconfig", `${cluster.dir}/absent`);
    assert.equal(missing.code, 1);
    assert.match(missing.stderr, /cannot read kubeconfig .*absent/);
    const taken = await run("--kubeconfig", kubeconfig, "--metrics-address", `127.0.0.1:${cluster.port}`);
    assert.equal(taken.code, 1);
    assert.match(taken.stderr, /--metrics-address.*EADDRINUSE/);
    const bad = await run("--node-grace-seconds", "soon");
    assert.equal(bad.code, 2);
    assert.match(bad.stderr, /--node-grace-seconds.*whole number/);
  });
});

describe("the controller's process", () => {
  test("its role covered all that it did, and its metrics say so", async () => {
    assert.deepEqual(
      proxy.requests.filter(({ status }) => status === 403),
      [],
    );
    const errors = await controller.metric('nodeimage_reconciles_total{controller="nodeimage",result="error"}');
    assert.equal(errors, 0, controller.stderr);
    assert.ok((await controller.metric('nodeimage_reconciles_total{controller="nodeimage",result="conflict"}')) > 0);
    assert.equal((await controller.get("/healthz")).status, 200);
  });

  test("a standby takes over when the leader stops, and writes nothing that was already so", async () => {
    const standby = await startController(scope, kubeconfig, flags);
    assert.deepEqual(
      await Promise.all([controller, standby].map((it) => it.metric("nodeimage_controller_leader"))),
      [1, 0],
    );
    // With a Lease, it cannot be found dead while this test runs.
    await renew("leaseless", 3600);
    await addLiveNode("resting");
    await report("resting");
    const before = proxy.requests.length;
    assert.equal(await controller.stop(), 0);
    controller = standby;
    await addNode("witness");
    await untilReason("witness", "NodeNotResponding");
    const writes = proxy.requests
      .slice(before)
      .filter(({ method, path }) => method !== "GET" && path.includes("/nodeimages/"));
    assert.deepEqual(
      writes.filter(({ path }) => !path.includes("/witness")),
      [],
    );
  });

  test("it carries on after the API server restarts, and blames no daemon for the outage", async () => {
    await addLiveNode("outage");
    await report("outage");
    await cluster.api("DELETE", `${leases}/${daemonLeaseName("outage")}`);
    await renew("outage", 3);
    const lift = proxy.inject(() => true, { status: 503 });
    await cluster.restartApiServer();
    await renew("outage", 3600);
    lift();
    await addNode("after-outage");
    await untilReason("after-outage", "NodeNotResponding");
    assert.equal(condition(await read("outage"), "Ready").status, "True");
    assert.equal(await controller.stop("SIGINT"), 0);
    assert.equal((await cluster.api("GET", `${leases}/nodeimage-controller`)).spec.holderIdentity, "");
  });
});
