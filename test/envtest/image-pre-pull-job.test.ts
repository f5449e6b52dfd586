// The built controller and real daemons under their shipped roles, with a real API server and a real registry.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { apiVersion } from "../../src/api/v1alpha1/index.ts";
import { planJob } from "../../src/controllers/jobs/job-plan.ts";
import { jobStatus } from "../../src/controllers/jobs/job-status.ts";
import { prePull } from "../../src/controllers/jobs/pre-pull.ts";
import { applyImages, nodeImagesPath, startDaemon } from "../support/daemon.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { sampleImage } from "../support/image.ts";
import { holds, startJobCluster } from "../support/jobs.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

const shared = testScope();
const [fleet, registry] = await Promise.all([startJobCluster(shared), startRegistry(shared)]);
const { cluster } = fleet;
const [app, other] = await Promise.all(["app", "other"].map((name) => registry.push(`${name}:v1`, sampleImage(name))));
const missing = `${registry.host}/app:missing`;
const has = assert.partialDeepStrictEqual;

const createJob = (name, template, rest = {}) =>
  fleet.createJob("ImagePrePullJob", name, {
    imagePrePullTemplate: {
      images: [app],
      ...(!template.nodeNames?.length && { labelSelector: { matchLabels: { pool: name } } }),
      ...template,
    },
    ...rest,
  });

function startNodes(t, pool, count, options = {}) {
  const scope = testScope(t);
  return Promise.all(
    Array.from({ length: count }, async (_, index) => {
      const node = await fleet.addNode(scope, `${pool}-${index + 1}`, options);
      await node.start();
      return node;
    }),
  );
}

/** An image whose pulls wait until `release` is called. */
async function heldImage(t) {
  const proxy = await startFaultProxy(testScope(t), registry.host);
  const { promise, resolve } = Promise.withResolvers();
  proxy.inject({ kind: "manifest" }, { hold: promise });
  const waiting = () => proxy.matching({ kind: "manifest", open: true }).length;
  return { image: proxy.through(app), release: resolve, untilPulls: (n) => until(`${n} pulls`, () => waiting() === n) };
}

const untilClean = (job, nodes) =>
  until("no task or request to be left", async () => {
    const left = await Promise.all([job.tasks(), ...nodes.map((node) => node.requests())]);
    return left.flat().length === 0;
  });

describe("ImagePrePullJob", { concurrency: 4 }, () => {
  test("a node that times out frees its slot, and the time in the queue does not count against the next", async (t) => {
    const nodes = await startNodes(t, "slow", 2);
    const { image, untilPulls } = await heldImage(t);
    await nodes[0].store.pull(app);
    const job = await createJob("slow", {
      images: [image, app],
      timeoutSeconds: 4,
      failureTolerate: "1",
      checkItems: [],
    });
    await untilPulls(1);
    const status = await job.finished();
    for (const line of Object.values(status.nodes)) has(line, { state: "Failed", action: "Failure" });
    assert.match(status.nodes["slow-1"].reason, /Pulling took more than 4 s|Timeout/);
    has(status.nodes["slow-1"].imageStatus, [
      { image, state: "Failed" },
      { image: app, state: "Successful" },
    ]);
    const [first, second] = Object.values(status.nodes).map(({ time }) => Date.parse(time));
    assert.ok(second - first >= 4000, "the second node had its whole time");
    await untilPulls(0);
  });

  test("it runs to Successful with tolerance 0, reports each image, and leaves the images but no request", async (t) => {
    const nodes = await startNodes(t, "good", 3);
    // KubeEdge takes an empty nodeNames beside a labelSelector.
    const job = await createJob("good", {
      images: [app, other, app],
      nodeNames: [],
      concurrency: 2,
      failureTolerate: "0",
    });
    const status = await job.finished();
    has(status, { state: "Successful", event: "Pull", action: "Success", desired: 3, succeeded: 3, failed: 0 });
    assert.ok(holds(status, "Ready"));
    for (const node of nodes) {
      has(status.nodes[node.name], { state: "Successful", event: "Pull", action: "Success" });
      assert.deepEqual(
        status.nodes[node.name].imageStatus,
        [app, other].map((image) => ({ image, state: "Successful" })),
      );
      assert.ok(await node.store.inspect(other));
      assert.deepEqual(await node.requests(), []);
    }
    assert.match(await cluster.kubectl("get", "imageprepulljob", "good"), /good +Successful +3 +0 +3 +0/);

    await cluster.api("PATCH", job.path, { spec: { ttlSecondsAfterFinished: 0 } });
    await untilClean(job, nodes);
    await assert.rejects(job.get(), { status: 404 });
  });

  test("it stops at its failure tolerance, and says why for each node", async (t) => {
    await startNodes(t, "bad", 4);
    const job = await createJob("bad", { images: [app, missing], failureTolerate: "0.25" });
    const status = await job.finished();
    has(status, { state: "Failed", event: "Pull", action: "Failure", failed: 2, skipped: 2 });
    assert.ok(holds(status, "Stalled"));
    assert.match(
      status.reason,
      /^2 of 4 nodes failed, above the tolerance of 0.25; bad-1: 1 of 2 images failed.*NotFound/,
    );
    has(status.nodes["bad-2"].imageStatus, [{ state: "Successful" }, { image: missing, state: "Failed" }]);
    assert.match(status.nodes["bad-4"].reason, /^skipped/);
    assert.equal((await job.tasks()).length, 2);
  });

  test("an offline node waits with no slot, also if it goes offline while it pulls", async (t) => {
    const absent = await fleet.addNode(testScope(t), "offline-0");
    const [first] = await startNodes(t, "offline", 2);
    const { image, release, untilPulls } = await heldImage(t);
    const job = await createJob("offline", { images: [image] });
    await untilPulls(1);
    await first.setReady("False");
    await job.status("to move on", ({ nodes }) => nodes["offline-2"].state === "Pulling");
    await until("the offline node's request to go", async () => (await first.requests()).length === 0);
    release();
    const waiting = await job.status("to wait", ({ succeeded }) => succeeded === 1);
    has(waiting, { state: "Pulling", unavailable: 2, failed: 0, active: 0 });
    assert.match(waiting.nodes["offline-1"].reason, /not Ready/);
    await Promise.all([first.setReady("True"), absent.start()]);
    has(await job.finished(), { state: "Successful", succeeded: 3 });
  });

  test("a full disk fails the default check before any pull, and a node at its entry limit fails alone", async (t) => {
    const scope = testScope(t);
    const [full, crowded, fine] = await Promise.all(
      [0, 100, 100].map((maxDiskPercent, index) => fleet.addNode(scope, `limits-${index}`, { maxDiskPercent })),
    );
    await Promise.all([full.start(), crowded.start(), fine.start()]);
    await applyImages(cluster, crowded.name, {
      "not...valid": { tags: Array.from({ length: 1024 }, (_, n) => ({ tag: `${n}` })) },
    });
    const { nodes, state } = await (await createJob("limits", { failureTolerate: "0.7" })).finished();
    assert.equal(state, "Successful");
    has(nodes[full.name], { state: "Failed", event: "Check" });
    assert.match(nodes[full.name].reason, /^disk is \d+% used, above the limit of 0%$/);
    assert.equal(await full.store.inspect(app), undefined);
    assert.match(nodes[crowded.name].reason, /^EntryLimitExceeded/);
    has(nodes[fine.name], { state: "Successful" });
  });

  test("retryTimes gives further attempts, and imageSecrets reaches the daemon", async (t) => {
    await startNodes(t, "retry", 1);
    const proxy = await startFaultProxy(testScope(t), registry.host);
    const lift = proxy.inject({ kind: "manifest" }, { status: 500 });
    const template = { nodeNames: ["retry-1"], images: [proxy.through(app)] };
    has(await (await createJob("retry-never", template)).finished(), { state: "Failed" });
    const oneAttempt = proxy.matching({ kind: "manifest" }).length;
    lift();
    proxy.inject({ kind: "manifest" }, { status: 500 }, { times: oneAttempt });
    has(await (await createJob("retry-once", { ...template, retryTimes: 1 })).finished(), { state: "Successful" });

    const secret = { nodeNames: ["retry-1"], images: [missing], imageSecrets: "nodeimage-system/deleted" };
    assert.match(
      (await (await createJob("retry-secret", secret)).finished()).reason,
      /nodeimage-system\/deleted does not exist/,
    );
  });

  test("with no node it says so and waits, and an unknown name keeps no other node from its turn", async (t) => {
    const job = await createJob("named", { nodeNames: ["named-1", "typo"] });
    const stalled = await job.status("to stall", (status) => holds(status, "Stalled"));
    has(stalled.conditions, [{ type: "Stalled", reason: "NoNodes" }]);
    await startNodes(t, "named", 1);
    const status = await job.finished();
    has(status, { state: "Failed", nodes: { "named-1": { state: "Successful" }, typo: { state: "Failed" } } });
    has(status.conditions, [{ type: "NodesFound", status: "False", message: "No Node has the name typo" }]);
  });

  test("an earlier failure of the same image is not taken for the job's result", async (t) => {
    const [node] = await startNodes(t, "shared", 1);
    await applyImages(cluster, node.name, { [`${registry.host}/late`]: { tags: [{ tag: "v1" }] } });
    await until(
      "the entry to fail",
      async () => (await cluster.api("GET", `${nodeImagesPath}/${node.name}`)).status.failed === 1,
    );
    const images = [await registry.push("late:v1", sampleImage("late"))];
    has(await (await createJob("shared", { images })).finished(), { state: "Successful" });
  });

  test("a Node that is deleted while it pulls leaves the job", async (t) => {
    const [first] = await startNodes(t, "shrinks", 2);
    const { image, release, untilPulls } = await heldImage(t);
    const job = await createJob("shrinks", { images: [image] });
    await untilPulls(1);
    await cluster.api("DELETE", `/api/v1/nodes/${first.name}`);
    await job.status("to let it go", ({ desired }) => desired === 1);
    release();
    has(await job.finished(), { state: "Successful", desired: 1, succeeded: 1 });
  });

  test("a daemon that is killed in mid-pull resumes its task", async (t) => {
    const scope = testScope(t);
    await fleet.addNode(scope, "killed-1");
    const [kubeconfig, dataDir] = [await fleet.daemonConfig(), scope.tempDir()];
    const daemon = await startDaemon(scope, kubeconfig, "killed-1", { dataDir });
    const { image, release, untilPulls } = await heldImage(t);
    const job = await createJob("killed", { images: [image] });
    await untilPulls(1);
    const [{ metadata }] = await job.tasks();
    await daemon.stop("SIGKILL");
    release();
    await startDaemon(scope, kubeconfig, "killed-1", { dataDir });
    has(await job.finished(), { state: "Successful" });
    has(await job.tasks(), [{ metadata: { uid: metadata.uid } }]);
  });

  test("the status of 5,000 failed nodes fits in etcd, and names each", async () => {
    const job = await createJob("large", {});
    await job.status("to be seen", ({ state }) => state);
    const stored = await job.get();
    const reason = "é<".repeat(256);
    const imageStatus = Array.from({ length: 50 }, (_, n) => ({ image: `${app}${n}`, state: "Failed", reason }));
    const tasks = Array.from({ length: 5000 }, (_, n) => ({
      metadata: { name: `${n}` },
      spec: { nodeName: `ip-10-0-${n}.eu-central-1.compute.internal` },
      status: { state: "Failed", reason: n < 100 ? reason : "x".repeat(512), imageStatus },
    }));
    const plan = planJob(stored, { chosen: [], unknownNames: [], tasks, cordoning: new Set(), tolerance: 0 });
    const status = jobStatus(prePull, stored, plan, tasks, Date.now());
    const written = await cluster.api("PUT", `${job.path}/status`, { ...stored, status });
    has(written.status, { failed: 5000, omitted: 0 });
    assert.equal(written.status.status.length, 5000);
    assert.equal(written.status.status[0].imageStatus.length, 50);
    await cluster.api("DELETE", job.path);
  });

  test("the API server takes every field of KubeEdge's, and refuses bad values and edits by name", async () => {
    const job = await createJob("fields", {
      nodeNames: ["edge-node"],
      checkItems: ["cpu", "mem", "disk"],
      concurrency: 0,
      failureTolerate: "0.3",
      timeoutSeconds: 0,
      retryTimes: 1,
      imageSecrets: "default/registry",
    });
    const edit = { spec: { imagePrePullTemplate: { images: [other] } } };
    await assert.rejects(cluster.api("PATCH", job.path, edit), /cannot be changed/);
    const bad = { images: [], checkItems: ["gpu"], failureTolerate: "10%", imageSecrets: "name", concurrency: -1 };
    for (const [field, value] of Object.entries(bad)) {
      await assert.rejects(createJob("refused", { [field]: value }), new RegExp(`422.*imagePrePullTemplate.${field}`));
    }
  });
});

describe("ImagePrePullJob, when the controller fails", () => {
  test("after a restart it resumes within its concurrency, and clears up after a job that was deleted meanwhile", async (t) => {
    const [nodes, bereft] = await Promise.all([startNodes(t, "restart", 3), startNodes(t, "deleted", 1)]);
    const [held, heldForEver] = await Promise.all([heldImage(t), heldImage(t)]);
    const job = await createJob("restart", { images: [held.image], concurrency: 2 });
    const deleted = await createJob("deleted", { images: [heldForEver.image] });
    await Promise.all([held.untilPulls(2), heldForEver.untilPulls(1)]);
    await fleet.whileControllerIsDown(async () => {
      await cluster.api("DELETE", deleted.path);
      await assert.rejects(deleted.get(), { status: 404 }, "no finalizer holds it");
    });
    await untilClean(deleted, bereft);
    await heldForEver.untilPulls(0);
    assert.equal((await job.tasks()).length, 2);
    assert.deepEqual(await nodes[2].requests(), []);
    held.release();
    has(await job.finished(), { state: "Successful", succeeded: 3 });
  });

  test("a task whose creation had no clear answer keeps its slot", async (t) => {
    const [first, second] = await startNodes(t, "unclear", 2);
    await first.setReady("False");
    const isCreate = ({ method, path }) => method === "POST" && path === `/apis/${apiVersion}/nodetasks`;
    const lift = fleet.proxy.inject(isCreate, { status: 504 });
    await until("the controller to see the node", async () => {
      const probe = await createJob(`probe-${Date.now()}`, { nodeNames: [first.name] });
      const { unavailable } = await probe.status("to be seen", ({ state }) => state);
      await cluster.api("DELETE", probe.path);
      return unavailable === 1;
    });
    const { image, untilPulls } = await heldImage(t);
    const job = await createJob("unclear", { images: [image] });
    await job.status("to be seen", ({ unavailable }) => unavailable === 1);
    await first.setReady("True");
    await job.status("to see the node return", ({ unavailable }) => unavailable === 0);
    lift();
    await untilPulls(1);
    assert.deepEqual(
      (await job.tasks()).map(({ spec }) => spec.nodeName),
      [second.name],
    );
  });
});
