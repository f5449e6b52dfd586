import assert from "node:assert/strict";
import { join } from "node:path";
import { describe, test } from "node:test";
import { apiVersion, findRequest, nodeImageKind, startupTaintKey } from "../../src/api/v1alpha1/index.ts";
import { setUpImageCaches } from "../../src/controllers/image-cache/controller.ts";
import { applyRequest, removeRequest } from "../../src/controllers/rollout/requests.ts";
import { isConflict } from "../../src/kube/api-error.ts";
import { nodes } from "../../src/kube/builtin.ts";
import { Cache } from "../../src/kube/cache.ts";
import { connect } from "../../src/kube/client.ts";
import { EventRecorder } from "../../src/kube/events.ts";
import { runTogether } from "../../src/reconcile/run-together.ts";
import { createLogger } from "../../src/telemetry/logger.ts";
import { Metrics } from "../../src/telemetry/metrics.ts";
import { timestamp } from "../../src/time/clock.ts";
import { startApiProxy } from "../support/api-proxy.ts";
import { ManualClock } from "../support/clock.ts";
import { startCluster } from "../support/cluster.ts";
import { controllerKubeconfig, startController } from "../support/controller.ts";
import { daemonKubeconfig, nodeImagesPath, startDaemon } from "../support/daemon.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { sampleImage } from "../support/image.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { pullsTaking, startSimulatedFleet } from "../support/simulated-fleet.ts";
import { projectRoot } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const [cluster, registry] = await Promise.all([startCluster(scope), startRegistry(scope)]);
const proxy = await startApiProxy(scope, cluster);
const kubeconfig = await controllerKubeconfig(cluster, { server: proxy.server });
const daemonAccess = await daemonKubeconfig(cluster);
let controller = await startController(scope, kubeconfig);
const fleet = await startSimulatedFleet(scope, daemonAccess);

const caches = `/apis/${apiVersion}/imagecaches`;
const pool = (name) => ({ labelSelector: { matchLabels: { pool: name } } });
const condition = ({ status }, type) => status.conditions?.find((each) => each.type === type);
const read = (name) => cluster.api("GET", `${caches}/${name}`);
const edit = (name, spec) => cluster.api("PATCH", `${caches}/${name}`, { spec });
const editNode = (name, patch) => cluster.api("PATCH", `/api/v1/nodes/${name}`, patch);
const readNodeImage = (name) => cluster.api("GET", `${nodeImagesPath}/${name}`);
const requestOn = async (node, name) => findRequest(await readNodeImage(node), `ImageCache/${name}`);
const untilAsked = (node, name) => until(`${name} to reach ${node}`, () => requestOn(node, name));
const untilWithdrawn = (node, name) => until(`${name} to leave ${node}`, async () => !(await requestOn(node, name)));
const specWrites = (node) =>
  proxy.requests.filter(({ path, query }) => path.endsWith(`/${node}`) && query.fieldManager?.includes("ImageCache"));

/** Unless `spec` says otherwise, a cache wants app:v1 on the pool of its own name. */
function create(name, spec = {}) {
  const choice = spec.nodeNames || spec.podSelector ? {} : pool(name);
  const cache = {
    apiVersion,
    kind: "ImageCache",
    metadata: { name },
    spec: { images: ["app:v1"], ...choice, ...spec },
  };
  return cluster.api("POST", caches, cache);
}

/** Waits for a status of the present generation that has these fields. `state` is the condition that is true. */
function untilStatus(name, expected) {
  return until(`the status of ${name}`, async () => {
    const cache = await read(name);
    const { type: state, reason, message } = cache.status.conditions.find(({ status }) => status === "True");
    const seen = { ...cache.status, state, reason, message };
    assert.partialDeepStrictEqual(seen, { ...expected, observedGeneration: cache.metadata.generation });
    return seen;
  });
}

/** A node named `POOL-N` is in that pool. */
function register(name, spec = {}) {
  return cluster.api("POST", "/api/v1/nodes", { metadata: { name, labels: { pool: name.split("-")[0] } }, spec });
}
const untilReported = (name) => until(`${name} to report`, async () => condition(await readNodeImage(name), "Ready"));
async function addNode(name, pulls?, spec?) {
  await Promise.all([register(name, spec), fleet.add(name, pulls)]);
  await untilReported(name);
}

/** Pulls that stay half done until `finish`. */
function gate() {
  let far = 0.5;
  return Object.assign(() => far, { finish: () => (far = 1) });
}

/** Follows how many nodes of a pool are at work on a cache's request, in every state that the API server stores. */
function watchPeak(name) {
  const busy = new Set();
  let peak = 0;
  fleet.nodeImages.onChange((nodeImage, _previous, node) => {
    if (!node.startsWith(`${name}-`) || !findRequest(nodeImage, `ImageCache/${name}`)) return;
    const { metadata, status } = nodeImage;
    if (status.observedGeneration === metadata.generation && status.pulling === 0) busy.delete(node);
    else busy.add(node);
    peak = Math.max(peak, busy.size);
  });
  return () => peak;
}

describe("an ImageCache", { concurrency: true }, () => {
  test("with real daemons: shares pulls, reports a failure, checks afresh with Always, and leaves others' entries", async (t) => {
    const link = await startFaultProxy(scope, registry.host);
    const content = sampleImage("real");
    await registry.push("real:v1", content);
    const image = `${link.host}/real:v1`;
    for (const name of ["real-1", "real-2"])
      await Promise.all([register(name), startDaemon(testScope(t), daemonAccess, name)]);
    await Promise.all(["real-1", "real-2"].map(untilReported));
    const byHand = { [`${link.host}/real`]: { tags: [{ tag: "v1" }] } };
    await cluster.api("PATCH", `${nodeImagesPath}/real-1`, { spec: { images: byHand } });
    await Promise.all([
      create("real", { images: [image] }),
      create("twin", { ...pool("real"), images: [image, `${link.host}/real:gone`] }),
    ]);

    await untilStatus("real", { state: "Ready", reason: "Succeeded", images: 1, desired: 2, succeeded: 2 });
    const { failures } = await untilStatus("twin", { state: "Stalled", reason: "NotFound", failed: 2 });
    assert.partialDeepStrictEqual(failures, [
      { nodes: 2, samples: [{ node: "real-1", image: `${link.host}/real:gone` }] },
    ]);
    assert.equal(link.bytesServed({ kind: "blob", name: content.layers[0].digest }), 2 * content.layers[0].size);
    assert.equal(specWrites("real-2").length, 2);
    assert.match(await cluster.kubectl("get", "imagecache", "real"), /SUCCEEDED.*\nreal +1 +2 +0 +2 +0 +0 +True/);

    await cluster.api("DELETE", `${caches}/twin`);
    await Promise.all(["real-1", "real-2"].map((node) => untilWithdrawn(node, "twin")));
    assert.ok(await requestOn("real-1", "real"));
    assert.deepEqual((await readNodeImage("real-1")).spec.images, byHand);

    const digestOnNode = async () =>
      (await readNodeImage("real-2")).status.imageStatuses[`${link.host}/real`].tags[0].digest;
    const [moved, movedAgain] = [sampleImage("moved"), sampleImage("moved again")];
    await registry.push("real:v1", moved);
    await create("fresh", { ...pool("real"), images: [image], imagePullPolicy: "Always" });
    await untilStatus("fresh", { state: "Ready", succeeded: 2 });
    assert.equal(await digestOnNode(), moved.digest);

    await registry.push("real:v1", movedAgain);
    await edit("real", { schedule: "@yearly", timeZone: "Asia/Tokyo" });
    const { nextScheduleTime, lastScheduleTime } = await untilStatus("real", { state: "Ready" });
    assert.match(nextScheduleTime, /-12-31T15:00:00Z$/);
    assert.equal(lastScheduleTime, undefined);
    assert.equal(await digestOnNode(), moved.digest);
    // As if the last run had been long ago, so that one is due.
    await cluster.api("PATCH", `${caches}/real/status`, { status: { lastScheduleTime: "2001-01-01T00:00:00Z" } });
    await until("the run", async () => (await digestOnNode()) === movedAgain.digest);
    assert.match((await untilStatus("real", { state: "Ready" })).lastScheduleTime, /-12-31T15:00:00Z$/);
  });

  test("follows nodes that join, start to match and stop matching", async () => {
    await create("join");
    await untilStatus("join", { state: "Ready", reason: "NoNodes", message: "no node matches labelSelector" });
    await Promise.all([addNode("join-1"), addNode("other-1")]);
    await untilStatus("join", { state: "Ready", succeeded: 1 });
    await editNode("other-1", { metadata: { labels: { pool: "join" } } });
    await editNode("join-1", { metadata: { labels: { pool: null } } });
    await Promise.all([untilAsked("other-1", "join"), untilWithdrawn("join-1", "join")]);
    await cluster.api("DELETE", "/api/v1/nodes/other-1");
    await untilStatus("join", { reason: "NoNodes" });
    await until("the NodeImage to go with its Node", () => !fleet.nodeImages.get("other-1"));
  });

  test("passes an edit on, unless it is suspended, and undoes an edit by hand", async () => {
    await addNode("edit-1");
    const pullSecrets = [{ name: "login" }];
    const settings = { pullSecrets, pin: true, priority: 3, reclaimPolicy: "Delete", pullPolicy: { backoffLimit: 1 } };
    const { metadata } = await create("edit", settings);
    const identity = { owner: "ImageCache/edit", uid: metadata.uid };
    assert.deepEqual(await untilAsked("edit-1", "edit"), { ...identity, images: ["app:v1"], ...settings });
    await untilStatus("edit", { state: "Ready" });

    const unset = Object.fromEntries(Object.keys(settings).map((key) => [key, null]));
    await edit("edit", { ...unset, images: ["app:v2"], suspend: true });
    await untilStatus("edit", { state: "Reconciling", reason: "Suspended", pending: 1 });
    assert.deepEqual((await requestOn("edit-1", "edit")).images, ["app:v1"]);
    await edit("edit", { suspend: false });
    await untilStatus("edit", { state: "Ready" });
    const wanted = { ...identity, images: ["app:v2"] };
    assert.deepEqual(await requestOn("edit-1", "edit"), wanted);

    await cluster.api("PATCH", `${nodeImagesPath}/edit-1`, {
      spec: { requests: [{ ...wanted, images: [], pin: true }] },
    });
    await until("the repair", async () => (assert.deepEqual(await requestOn("edit-1", "edit"), wanted), true));
  });

  test("keeps to its concurrency through an edit in mid-rollout and failing writes", async () => {
    await Promise.all([1, 2, 3, 4, 5, 6, 7, 8].map((n) => addNode(`wave-${n}`, pullsTaking(200))));
    const peak = watchPeak("wave");
    proxy.inject(({ method, path }) => method === "PATCH" && path.endsWith("/wave-2"), { status: 503 }, { times: 2 });
    await create("wave");
    await untilAsked("wave-5", "wave");
    await edit("wave", { images: ["app:v2"] });
    await untilStatus("wave", { state: "Ready", succeeded: 8 });
    assert.equal(peak(), 2);
  });

  test("is not held up by a node that is slow, full, NotReady, without a daemon, at its limit or refused", async () => {
    const slow = gate();
    await Promise.all([
      addNode("odd-1", slow),
      addNode("odd-2", () => ({ reason: "DiskPressure", message: "the disk is full" })),
      register("odd-4"),
      ...[3, 5, 6, 7].map((n) => addNode(`odd-${n}`)),
    ]);
    const setReady = (status) => editNode("odd-3/status", { status: { conditions: [{ type: "Ready", status }] } });
    await setReady("Unknown");
    const tags = Array.from({ length: 1024 }, (_, n) => ({ tag: `v${n}` }));
    await cluster.api("PATCH", `${nodeImagesPath}/odd-5`, { spec: { images: { many: { tags } } } });
    proxy.inject((request) => specWrites("odd-6").includes(request), { status: 403, body: "denied by a policy" });

    await create("odd", { concurrency: 1, pullPolicy: { timeoutSeconds: 1, backoffLimit: 0 } });
    const { failures } = await untilStatus("odd", { desired: 7, pulling: 1, succeeded: 1, failed: 3, unavailable: 2 });
    assert.deepEqual(
      failures.map(({ reason, samples }) => `${samples[0].node} ${reason}`),
      ["odd-2 DiskPressure", "odd-5 EntryLimitExceeded", "odd-6 RequestRefused"],
    );
    assert.deepEqual([...specWrites("odd-3"), ...specWrites("odd-4"), ...specWrites("odd-5")], []);

    slow.finish();
    await cluster.api("PATCH", `${nodeImagesPath}/odd-5`, { spec: { images: null } });
    for (const name of ["odd-2", "odd-6"]) await editNode(name, { metadata: { labels: { pool: null } } });
    await untilStatus("odd", { state: "Ready", succeeded: 3, unavailable: 2 });
    await setReady("True");
    await untilStatus("odd", { state: "Ready", succeeded: 4, unavailable: 1 });
  });

  test("names an unknown node, a missing workload and a bad schedule, and goes ahead with the rest", async () => {
    await addNode("typo-1");
    await create("typo", { nodeNames: ["typo-1", "ghost"] });
    assert.match((await untilStatus("typo", { state: "Ready", reason: "UnknownNodes" })).message, /named ghost/);
    const workloads = [{ kind: "Deployment", namespace: "kube-public", name: "absent" }];
    await edit("typo", { images: ["app:v2"], schedule: "0 0 30 2 *", workloads });
    const { message } = await untilStatus("typo", { state: "Stalled", reason: "InvalidSchedule", succeeded: 1 });
    assert.match(message, /"0 0 30 2 \*".*Deployment kube-public\/absent does not exist/);
  });

  test("follows five kinds of workload, and watches them only while it needs them", async () => {
    await addNode("work-1");
    const labels = { app: "work" };
    const template = (name, restartPolicy?) => ({
      metadata: { labels },
      spec: {
        restartPolicy,
        initContainers: [{ name: "init", image: `${name}:init` }],
        containers: [{ name: "main", image: `${name}:v1` }],
      },
    });
    const app = (name) => ({ selector: { matchLabels: labels }, template: template(name) });
    const job = (name) => ({ template: template(name, "Never") });
    const specs = {
      Deployment: app("deployment"),
      StatefulSet: app("statefulset"),
      DaemonSet: app("daemonset"),
      Job: job("job"),
      CronJob: { schedule: "@daily", jobTemplate: { spec: job("cronjob") } },
    };
    const path = (kind) =>
      `/apis/${kind.endsWith("Job") ? "batch" : "apps"}/v1/namespaces/default/${kind.toLowerCase()}s`;
    const kinds = Object.keys(specs);
    await create("work", {
      images: undefined,
      workloads: kinds.map((kind) => ({ kind, namespace: "default", name: "w" })),
    });
    await untilStatus("work", { reason: "WorkloadNotFound", images: 0 });
    for (const kind of kinds) await cluster.api("POST", path(kind), { metadata: { name: "w" }, spec: specs[kind] });
    await untilStatus("work", { state: "Ready", images: 10, succeeded: 1 });

    await cluster.api("PATCH", `${path("Deployment")}/w`, { spec: { template: template("next") } });
    const expected = ["next", "statefulset", "daemonset", "job", "cronjob"].flatMap((name) => [
      `${name}:init`,
      `${name}:v1`,
    ]);
    await until("the new images", async () => (await requestOn("work-1", "work")).images.join() === expected.join());

    const watches = async () =>
      /apiserver_longrunning_requests\{.*resource="cronjobs".*\} (\d+)/.exec(await cluster.api("GET", "/metrics"))[1];
    assert.equal(await watches(), "1");
    await cluster.api("DELETE", `${caches}/work`);
    await until("the watch to end", async () => (await watches()) === "0", { intervalMs: 500 });
  });

  test("follows a workload's RuntimeClass as that changes", async () => {
    await Promise.all([addNode("kata-1"), addNode("runsc-1")]);
    const pod = { runtimeClassName: "boxed", restartPolicy: "Never", containers: [{ name: "a", image: "boxed:1" }] };
    const job = { metadata: { name: "boxed" }, spec: { template: { spec: pod } } };
    await cluster.api("POST", "/apis/batch/v1/namespaces/default/jobs", job);
    const workloads = [{ kind: "Job", namespace: "default", name: "boxed" }];
    await create("boxed", { images: undefined, labelSelector: undefined, workloads });
    await untilStatus("boxed", { state: "Stalled", reason: "RuntimeClassNotFound", desired: 0 });

    const classes = "/apis/node.k8s.io/v1/runtimeclasses";
    const on = (name) => ({ scheduling: { nodeSelector: { pool: name } } });
    await cluster.api("POST", classes, { metadata: { name: "boxed" }, handler: "boxed", ...on("kata") });
    await untilStatus("boxed", { state: "Ready", desired: 1, succeeded: 1 });
    await cluster.api("PATCH", `${classes}/boxed`, on("runsc"));
    await Promise.all([untilAsked("runsc-1", "boxed"), untilWithdrawn("kata-1", "boxed")]);
    await cluster.api("DELETE", `${caches}/boxed`);
  });

  test("leaves its entries alone while it cannot list a workload", async () => {
    await addNode("blind-1");
    await create("blind");
    await untilStatus("blind", { succeeded: 1 });
    const lift = proxy.inject(({ path }) => path.endsWith("/kube-system/jobs"), { status: 403 });
    await edit("blind", { images: null, workloads: [{ kind: "Job", namespace: "kube-system", name: "w" }] });
    assert.match(
      (await untilStatus("blind", { state: "Stalled", reason: "ListFailed" })).message,
      /Jobs in kube-system/,
    );
    assert.deepEqual((await requestOn("blind-1", "blind")).images, ["app:v1"]);
    lift();
    await untilStatus("blind", { reason: "WorkloadNotFound" });
  });

  test("with a podSelector goes where the pods run", async () => {
    await Promise.all([addNode("pods-1"), addNode("pods-2")]);
    const pods = "/api/v1/namespaces/default/pods";
    await cluster.api("POST", "/api/v1/namespaces/default/serviceaccounts", { metadata: { name: "default" } });
    const addPod = (name, app, nodeName) =>
      cluster.api("POST", pods, {
        metadata: { name, labels: { app } },
        spec: { nodeName, containers: [{ name, image: "x" }] },
      });
    await Promise.all([addPod("a", "web", "pods-1"), addPod("b", "db", "pods-2"), addPod("c", "web", undefined)]);
    await create("pods", { podSelector: { namespace: "default", matchLabels: { app: "web" } } });
    await untilStatus("pods", { state: "Ready", desired: 1, succeeded: 1 });
    assert.ok(await requestOn("pods-1", "pods"));
    await cluster.api("PATCH", `${pods}/b`, { metadata: { labels: { app: "web" } } });
    await cluster.api("PATCH", `${pods}/a/status`, { status: { phase: "Succeeded" } });
    await Promise.all([untilAsked("pods-2", "pods"), untilWithdrawn("pods-1", "pods")]);
  });

  test("does not bring back a NodeImage that was deleted a moment ago", async (t) => {
    const client = await connect({ kubeconfig });
    t.after(() => client.close());
    const stale = await client.create(nodeImageKind, { metadata: { name: "deleted" } });
    await client.delete(nodeImageKind, "deleted");
    const writer = { client, nodeImages: fleet.nodeImages };
    await assert.rejects(applyRequest(writer, stale, { owner: "Test/a", images: ["app"] }, t.signal), isConflict);
    await assert.rejects(removeRequest(writer, stale, "Test/a", t.signal), isConflict);
    await assert.rejects(readNodeImage("deleted"), { status: 404 });
  });

  test("takes the longest name", async () => {
    await addNode("long-1");
    const name = "n".repeat(253);
    await create(name, pool("long"));
    await untilStatus(name, { state: "Ready", succeeded: 1 });
  });

  test("is refused with a reason when its spec makes no sense", async () => {
    await cluster.kubectl("apply", "--dry-run=server", "-f", join(projectRoot, "config/samples/imagecache.yaml"));
    const spec512 = { images: [`app@sha512:${"a".repeat(128)}`] };
    await cluster.api("POST", `${caches}?dryRun=All`, {
      apiVersion,
      kind: "ImageCache",
      metadata: { name: "good" },
      spec: spec512,
    });
    for (const schedule of ["5/15 00-06 L,15W jan-MAR *", "0 3 ? */2 MON-FRI,6#2", "@Daily"]) {
      const cache = { apiVersion, kind: "ImageCache", metadata: { name: "good" }, spec: { images: [], schedule } };
      await cluster.api("POST", `${caches}?dryRun=All`, cache);
    }
    for (const [spec, message] of [
      [{ images: undefined }, /give images, groups or workloads/],
      [{ ...pool("x"), nodeNames: ["a"] }, /not both/],
      [{ ...pool("x"), podSelector: { namespace: "a" } }, /podSelector takes the place/],
      [{ labelSelector: { matchExpressions: [{ key: "a", operator: "In" }] } }, /In and NotIn need values/],
      [{ timeZone: "UTC" }, /timeZone needs a schedule/],
      [{ schedule: "@daily", timeZone: "Mars/Olympus" }, /timeZone.*such as Europe\/Paris/],
      [{ workloads: [{ kind: "Job", namespace: "../x", name: "a" }] }, /workloads\[0\].namespace/],
      [{ workloads: [{ namespace: "a", name: "a" }] }, /give kind and name, or labelSelector/],
      [{ workloads: [{ kind: "Job", namespace: "a" }] }, /give kind and name, or labelSelector/],
      [
        { images: ["app", "https://example.com/a:1"] },
        /https:\/\/example.com\/a:1.. is not an image name: .* no scheme/,
      ],
      [{ groups: [{ images: ["App"], placement: {} }] }, /groups\[0\].images\[0\]/],
      ...["banana", "61 * * * *", "* * * * * *", "@often", "*/0 * * * *", "0 0 32 * *", "0 0 * MON *"].map(
        (schedule) => [{ schedule }, /five cron fields/],
      ),
      ...[0, "0%", "101%", "5", "half"].map((concurrency) => [{ concurrency }, /a percentage from 1% to 100%/]),
    ]) {
      await assert.rejects(create("bad", spec), message);
    }
  });

  describe("that holds new nodes", { concurrency: true }, () => {
    const taints = [startupTaintKey, "example.com/other"].map((key) => ({ key, effect: "NoSchedule" }));
    const taintKeys = async (name) =>
      (await cluster.api("GET", `/api/v1/nodes/${name}`)).spec.taints.map(({ key }) => key);
    const isHeld = async (name) => (await taintKeys(name)).includes(startupTaintKey);
    const untilReleased = (name) => until(`${name} to be released`, async () => !(await isHeld(name)));

    test("releases one when every cache is warm, and never taints another", async () => {
      const second = gate();
      await addNode("hold-1");
      await create("hold", { holdNewNodes: {} });
      await create("hold2", { ...pool("hold"), images: ["big:v1"], holdNewNodes: {} });
      await create("hold3", { ...pool("hold"), images: ["endless:v1"] });
      await untilStatus("hold2", { succeeded: 1 });
      const far = { app: () => 1, big: second, endless: () => 0.5 };
      await addNode("hold-2", ({ key }) => far[/(\w+):/.exec(key)[1]](), { taints });
      await untilStatus("hold", { succeeded: 2 });
      await untilStatus("hold2", { pulling: 1 });
      assert.deepEqual([await isHeld("hold-1"), await isHeld("hold-2")], [false, true]);
      second.finish();
      await untilReleased("hold-2");
      assert.ok((await taintKeys("hold-2")).includes("example.com/other"));
      await cluster.api("DELETE", `${caches}/hold3`);
    });

    test("releases one at once if no cache holds it, or no longer does", async () => {
      await create("drop", { holdNewNodes: {} });
      await untilStatus("drop", { reason: "NoNodes" });
      await register("drop-1", { taints });
      await register("free-1", { taints });
      await untilReleased("free-1");
      await untilStatus("drop", { state: "Reconciling", reason: "WaitingForDaemons" });
      assert.ok(await isHeld("drop-1"));
      await cluster.api("DELETE", `${caches}/drop`);
      await untilReleased("drop-1");
    });

    test("releases one at the timeout, with a warning", async () => {
      await create("late", { holdNewNodes: { timeoutSeconds: 2 } });
      await untilStatus("late", { reason: "NoNodes" });
      const { metadata } = await register("late-1", { taints });
      await untilReleased("late-1");
      assert.ok(Date.now() >= Date.parse(metadata.creationTimestamp) + 2000);
      const events = "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=late-1,reason=HoldTimedOut";
      assert.match((await until("an Event", async () => (await cluster.api("GET", events)).items[0])).message, /late/);
    });
  });
});

test("a progress report causes no plan", async () => {
  await addNode("quiet-1", pullsTaking(3_600_000));
  await create("quiet", { images: ["a", "b"] });
  await untilStatus("quiet", { pulling: 1 });
  const plans = () => controller.metric('nodeimage_reconciles_total{controller="imagecache",result="success"}');
  await until("two reports in a row with no plan", async () => {
    const before = await plans();
    for (let reports = 0; reports < 2; reports++) {
      const seen = fleet.nodeImages.get("quiet-1");
      await until("a report", () => fleet.nodeImages.get("quiet-1") !== seen);
    }
    return (await plans()) === before;
  });
});

test("a new controller writes only what changed while there was none", async () => {
  const first = gate();
  await Promise.all([addNode("gone-1"), addNode("turn-1", first), addNode("turn-2"), addNode("again-1")]);
  await Promise.all([create("gone"), create("turn"), create("again", { holdNewNodes: {} })]);
  await untilStatus("turn", { pulling: 1, pending: 1, unfinishedNodes: [{ name: "turn-1", progress: 50 }] });
  for (const name of ["gone", "again"]) await untilStatus(name, { succeeded: 1 });
  const turn = watchPeak("turn");
  await controller.stop();

  // A restore from backup loses the record of who owns which field.
  await cluster.api("PATCH", `${nodeImagesPath}/gone-1`, { metadata: { managedFields: [{}] } });
  await cluster.api("DELETE", `${caches}/gone`);
  // Another machine takes the name, and its daemon has yet to speak.
  fleet.paused = true;
  await cluster.api("DELETE", "/api/v1/nodes/again-1");
  await register("again-1", { taints: [{ key: startupTaintKey, effect: "NoSchedule" }] });

  const seen = proxy.requests.length;
  controller = await startController(scope, kubeconfig);
  await untilWithdrawn("gone-1", "gone");
  await untilStatus("again", { pulling: 1 });
  await until(
    "the queue to empty",
    async () => (await controller.metric('nodeimage_reconcile_queue_depth{controller="imagecache"}')) === 0,
  );
  const written = proxy.requests
    .slice(seen)
    .filter(({ method, path }) => method !== "GET" && !/leases|events/.test(path));
  assert.deepEqual(
    new Set(written.map(({ path }) => path.replace(`/apis/${apiVersion}/`, ""))),
    new Set(["nodeimages/gone-1", "nodeimages/again-1", "imagecaches/again/status"]),
  );

  fleet.paused = false;
  first.finish();
  await untilStatus("turn", { state: "Ready", succeeded: 2 });
  assert.equal(turn(), 1);
});

test("a schedule's run starts on time, with no other change to wake the controller", async (t) => {
  await addNode("timer-1");
  await controller.stop();
  const newYearIn = (years) => Date.UTC(new Date().getUTCFullYear() + years, 0);
  const [earlier, due, later] = [2, 3, 4].map(newYearIn);
  const clock = new ManualClock(due - 65 * 60_000);

  const [client, log, stop] = [await connect({ kubeconfig }), createLogger("silent"), new AbortController()];
  const events = new EventRecorder({ client, component: "nodeimage-controller", log });
  const shared = { nodes: new Cache(client, nodes, { log }), nodeImages: new Cache(client, nodeImageKind, { log }) };
  const parts = setUpImageCaches({ ...shared, client, events, log, metrics: new Metrics(), clock });
  const running = runTogether([...Object.values(shared), ...parts], stop.signal);
  t.after(async () => {
    stop.abort();
    await running;
    await events.close(stop.signal);
    await client.close();
  });
  const untilRun = (last, next) =>
    until("the run to end", async () => {
      await clock.advance(1000);
      const times = { lastScheduleTime: timestamp(last), nextScheduleTime: timestamp(next) };
      assert.partialDeepStrictEqual((await read("timer")).status, { ...times, succeeded: 1 });
      return requestOn("timer-1", "timer");
    });

  await create("timer", { schedule: "@yearly" });
  const { version } = await untilRun(earlier, due);
  await clock.advance(due - clock.now() - 1);
  assert.equal((await requestOn("timer-1", "timer")).version, version);
  await until(
    "the run",
    async () => (await clock.advance(10), (await requestOn("timer-1", "timer")).version > version),
  );
  await untilRun(due, later);
});
