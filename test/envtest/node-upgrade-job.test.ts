// The built controller and the real task runner under their shipped roles. The test's hosts supply the upgrade
// handler: replacing a "process" stops the daemon, and starts another with another version.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import {
  apiVersion,
  confirmedAnnotation,
  daemonLeaseName,
  daemonVersionAnnotation,
} from "../../src/api/v1alpha1/index.ts";
import { aborted } from "../../src/time/clock.ts";
import { startApiProxy } from "../support/api-proxy.ts";
import { holds, startJobCluster } from "../support/jobs.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

const fleet = await startJobCluster(testScope());
const { cluster } = fleet;
const has = assert.partialDeepStrictEqual;
const confirmed = { metadata: { annotations: { [confirmedAnnotation]: "true" } } };
const taskPath = ({ metadata }) => `/apis/${apiVersion}/nodetasks/${metadata.name}`;

const createJob = (name, spec = {}) =>
  fleet.createJob("NodeUpgradeJob", name, {
    version: "v2.0.0",
    labelSelector: { matchLabels: { pool: name } },
    ...spec,
  });

/** `steps` replace those of a host on which every upgrade works. They also get the host. */
async function startHost(scope, name, { version = "1.0.0", steps = {}, ...options } = {}) {
  const node = await fleet.addNode(scope, name, options);
  let replacing = Promise.resolve();
  scope.defer(() => replacing);
  const host = {
    ...node,
    version,
    calls: [],
    boot: () => node.start({ version: host.version, upgradeHandler }),
    /** Like a step whose process ends, it gives no result that counts. */
    become(next, signal) {
      host.version = next.replace(/^v/, "");
      replacing = replacing.then(node.stop).then(host.boot);
      return aborted(signal);
    },
  };
  const all = {
    check() {},
    backUp() {},
    upgrade: ({ toVersion }, signal) => `v${host.version}` === toVersion || host.become(toVersion, signal),
    rollBack: ({ fromVersion }, signal) => host.version === fromVersion || host.become(fromVersion, signal),
    ...steps,
  };
  const recorded = Object.entries(all).map(([step, run]) => [
    step,
    async (upgrade, signal) => {
      host.calls.push(`${step} on ${host.version}`);
      host.upgrade = upgrade;
      await run(upgrade, signal, host);
    },
  ]);
  const upgradeHandler = { ...Object.fromEntries(recorded), connected: () => (host.connectedAs = host.version) };
  await host.boot();
  return host;
}

function startHosts(t, pool, ...each) {
  const scope = testScope(t);
  return Promise.all(each.map((options, index) => startHost(scope, `${pool}-${index + 1}`, options)));
}

const fails = (message) => () => Promise.reject(new Error(message));
const goodCalls = ["check on 1.0.0", "backUp on 1.0.0", "upgrade on 1.0.0", "upgrade on 2.0.0"];
const untilCall = (host, call) => until(call, () => host.calls.includes(call));

function gate() {
  const { promise, resolve } = Promise.withResolvers();
  return { open: resolve, step: (_upgrade, signal) => Promise.race([promise, aborted(signal)]) };
}

/** A namespace with a running pod on the node that a budget protects, and one of a DaemonSet. */
async function addWorkload(namespace, nodeName) {
  const pods = `/api/v1/namespaces/${namespace}/pods`;
  const budgets = `/apis/policy/v1/namespaces/${namespace}/poddisruptionbudgets`;
  await cluster.api("POST", "/api/v1/namespaces", { metadata: { name: namespace } });
  await cluster.api("POST", `/api/v1/namespaces/${namespace}/serviceaccounts`, { metadata: { name: "default" } });
  const spec = { nodeName, terminationGracePeriodSeconds: 0, containers: [{ name: "main", image: "app" }] };
  const owner = { apiVersion: "apps/v1", kind: "DaemonSet", name: "agent", uid: "1", controller: true };
  await cluster.api("POST", pods, { metadata: { name: "agent", ownerReferences: [owner] }, spec });
  await cluster.api("POST", pods, { metadata: { name: "web", labels: { app: "web" } }, spec });
  const running = { phase: "Running", conditions: [{ type: "Ready", status: "True" }] };
  await cluster.api("PATCH", `${pods}/web/status`, { status: running });
  const budget = { minAvailable: 1, selector: { matchLabels: { app: "web" } } };
  await cluster.api("POST", budgets, { metadata: { name: "web" }, spec: budget });
  const allow = (disruptionsAllowed) =>
    cluster.api("PATCH", `${budgets}/web/status`, { status: { observedGeneration: 1, disruptionsAllowed } });
  await allow(0);
  return { allow, pods: async () => (await cluster.api("GET", pods)).items.map(({ metadata }) => metadata.name) };
}

describe("NodeUpgradeJob", { concurrency: 4 }, () => {
  test("a node that never comes back holds its slot, times out, and stops the job", async (t) => {
    async function upgrade(_upgrade, signal, host) {
      void host.stop();
      await host.setReady("Unknown");
      await aborted(signal);
    }
    const [, second] = await startHosts(t, "lost", { steps: { upgrade } }, {});
    const status = await (await createJob("lost", { timeoutSeconds: 4 })).finished();
    has(status, { state: "Failed", event: "TimeOut", failed: 1, skipped: 1 });
    assert.match(status.nodes["lost-1"].reason, /^Upgrading took more than 4 s; no rollback was reported/);
    assert.deepEqual(second.calls, []);
  });

  test("an upgrade that hangs is rolled back at its timeout", async (t) => {
    const upgrade = ({ toVersion }, signal, host) =>
      host.version === "1.0.0" ? host.become(toVersion, signal) : aborted(signal);
    const [host] = await startHosts(t, "hangs", { steps: { upgrade } });
    const { nodes } = await (await createJob("hangs", { timeoutSeconds: 5 })).finished();
    has(nodes[host.name], { event: "Rollback", reason: "Upgrading took more than 5 s; rolled back to 1.0.0" });
    assert.deepEqual(host.calls, [...goodCalls, "rollBack on 2.0.0", "rollBack on 1.0.0"]);
  });

  test("the next process reports each upgrade, and a node at the version is left alone", async (t) => {
    const hosts = await startHosts(t, "good", {}, { version: "2.0.0" }, {});
    const digest = `sha256:${"a".repeat(64)}`;
    const image = "registry.example.com/nodeimage";
    const job = await createJob("good", { image, imageDigestGatter: { value: digest }, checkItems: ["disk"] });
    const status = await job.finished();
    has(status, {
      state: "Successful",
      event: "Upgrade",
      succeeded: 3,
      currentVersion: "v2.0.0",
      historicVersion: "1.0.0",
    });
    assert.ok(holds(status, "Ready"));
    assert.deepEqual(
      hosts.map(({ calls }) => calls),
      [goodCalls, [], goodCalls],
    );
    const { historyID, ...line } = status.nodes["good-1"];
    has(line, { state: "Successful", fromVersion: "1.0.0", toVersion: "v2.0.0" });
    assert.deepEqual(hosts[0].upgrade, { id: historyID, fromVersion: "1.0.0", toVersion: "v2.0.0", image, digest });
    assert.equal(hosts[0].connectedAs, "2.0.0");
    const lease = `/apis/coordination.k8s.io/v1/namespaces/nodeimage-system/leases/${daemonLeaseName("good-1")}`;
    await until("the Lease to give the new version", async () => {
      return (await cluster.api("GET", lease)).metadata.annotations[daemonVersionAnnotation] === "2.0.0";
    });
    assert.match(status.nodes["good-2"].reason, /already/);
  });

  test("with default settings, a broken release stops at the first of many nodes", async (t) => {
    // The release starts and crashes, and the host restores the old version.
    const upgrade = (_upgrade, signal, host) =>
      host.calls.length === 3 ? host.become("1.0.0", signal) : Promise.reject(new Error("the release crashed"));
    const scope = testScope(t);
    await Promise.all(Array.from({ length: 17 }, (_, n) => fleet.addNode(scope, `broken-${n + 10}`)));
    const [, , third] = await startHosts(t, "broken", { version: "2.0.0" }, { steps: { upgrade } }, {});
    const status = await (await createJob("broken")).finished();
    has(status, { state: "Failed", desired: 20, succeeded: 1, failed: 1, skipped: 18 });
    const reason = "the release crashed; rolled back to 1.0.0";
    has(status.nodes["broken-2"], { state: "Failed", event: "Rollback", action: "Success", reason });
    assert.deepEqual(third.calls, []);
  });

  test("each step's failure is told, and a step that only returns is no success", async (t) => {
    const hosts = await startHosts(
      t,
      "steps",
      { steps: { check: fails("no such image") } },
      { steps: { backUp: fails("the disk is full") } },
      { steps: { upgrade() {} } },
      { steps: { upgrade: fails("no switch"), rollBack: fails("no backup") } },
      { maxDiskPercent: 0 },
    );
    await (await fleet.addNode(testScope(t), "steps-6")).start();
    const job = await createJob("steps", { concurrency: 6, failureTolerate: "1", checkItems: ["disk"] });
    const lines = Object.values((await job.finished()).nodes).map(
      ({ event, action, reason }) => `${event}/${action}: ${reason}`,
    );
    assert.deepEqual(lines.slice(0, 4), [
      "Check/Failure: no such image",
      "Backup/Failure: the disk is full",
      "Rollback/Success: the agent runs 1.0.0, not v2.0.0; rolled back to 1.0.0",
      "Rollback/Failure: no switch; the rollback failed: no backup",
    ]);
    assert.match(lines[4], /^Check\/Failure: disk is/);
    assert.match(lines[5], /^Check\/Failure: .*helm upgrade/);
    assert.deepEqual(
      hosts.map(({ calls }) => calls.length),
      [1, 2, 4, 4, 0],
    );
  });

  test("a node waits for its confirmation, and a second job waits for the node", async (t) => {
    const hosts = await startHosts(t, "confirm", {}, {});
    const job = await createJob("confirm", { requireConfirmation: true });
    const awaiting = (name) =>
      job.status("to ask", ({ nodes }) => nodes[name].reason?.startsWith("waiting for confirmation"));
    await awaiting("confirm-1");
    const next = await createJob("confirm-next", {
      version: "v3.0.0",
      labelSelector: undefined,
      nodeNames: ["confirm-1"],
    });
    await next.status("to wait", ({ nodes }) => nodes["confirm-1"].reason === "waiting for the job confirm");
    assert.deepEqual(await next.tasks(), []);
    assert.deepEqual(hosts[0].calls, ["check on 1.0.0"]);

    await cluster.api("PATCH", taskPath((await job.tasks())[0]), confirmed);
    await awaiting("confirm-2");
    has(await next.finished(), { state: "Successful", historicVersion: "2.0.0" });
    assert.deepEqual(hosts[1].calls, ["check on 1.0.0"]);
    await cluster.api("PATCH", job.path, confirmed);
    has(await job.finished(), { state: "Successful", succeeded: 2 });
  });

  test("of jobs that become ready together, one has the node at a time", async (t) => {
    const spec = { labelSelector: undefined, nodeNames: ["race-1"] };
    const jobs = await Promise.all([2, 3, 4].map((n) => createJob(`race-${n}`, { ...spec, version: `v${n}.0.0` })));
    const open = [];
    async function check() {
      const tasks = (await Promise.all(jobs.map((job) => job.tasks()))).flat();
      open.push(tasks.filter(({ status }) => status.state !== "Successful").length);
    }
    await startHosts(t, "race", { steps: { check } });
    for (const job of jobs) has(await job.finished(), { state: "Successful" });
    assert.deepEqual(open, [1, 1, 1]);
  });

  test("a drain honours a budget, spares DaemonSets, and lifts only its own cordon", async (t) => {
    const [host, cordoned] = await startHosts(t, "drain", {}, {});
    await cluster.api("PATCH", `/api/v1/nodes/${cordoned.name}`, { spec: { unschedulable: true } });
    const workload = await addWorkload("drain", host.name);
    const job = await createJob("drain", { drain: true });
    const isRefusal = ({ path, status }) => path === "/api/v1/namespaces/drain/pods/web/eviction" && status === 429;
    await until("an eviction to be refused", () => fleet.proxy.requests.some(isRefusal));
    assert.equal((await host.get()).spec.unschedulable, true);
    assert.deepEqual(host.calls, ["check on 1.0.0"]);

    await workload.allow(1);
    has(await job.finished(), { state: "Successful" });
    assert.deepEqual(await workload.pods(), ["agent"]);
    const [lifted, kept] = await Promise.all([host.get(), cordoned.get()]);
    assert.deepEqual([lifted.spec.unschedulable, lifted.metadata.annotations], [undefined, undefined]);
    assert.equal(kept.spec.unschedulable, true);
  });

  test("a drain that times out names the pod, and leaves the node in service", async (t) => {
    const [host] = await startHosts(t, "blocked", {});
    const workload = await addWorkload("blocked", host.name);
    const { reason } = await (await createJob("blocked", { drain: true, timeoutSeconds: 4 })).finished();
    assert.match(reason, /Draining took more than 4 s; the pod blocked\/web cannot be evicted.*disruption budget/);
    assert.equal((await host.get()).spec.unschedulable, undefined);
    assert.deepEqual(await workload.pods(), ["agent", "web"]);
    assert.deepEqual(host.calls, ["check on 1.0.0"]);
  });

  test("a step is repeated after a restart of the agent, but not after an outage of the API server", async (t) => {
    const proxy = await startApiProxy(testScope(t), cluster);
    const backUp = gate();
    const [host] = await startHosts(t, "outage", { server: proxy.server, steps: { backUp: backUp.step } });
    const job = await createJob("outage");
    await untilCall(host, "backUp on 1.0.0");
    await host.stop();
    await host.boot();
    await until("the second backup", () => host.calls.length === 3);

    const lift = proxy.inject(() => true, { status: 503 });
    const since = proxy.requests.length;
    proxy.cut();
    backUp.open();
    await until(
      "reports to fail",
      () => proxy.requests.slice(since).filter(({ method }) => method === "PUT").length > 2,
    );
    assert.equal(host.calls.length, 3, "no step starts before it is stored");
    lift();
    has(await job.finished(), { state: "Successful" });
    assert.deepEqual(host.calls, goodCalls.toSpliced(1, 0, "backUp on 1.0.0"));
  });

  test("the API server takes KubeEdge's fields, and refuses by name what cannot work", async () => {
    const job = await createJob("fields", {
      upgradeTool: "keadm",
      imageDigestGatter: null,
      checkItems: ["cpu", "mem", "disk"],
      failureTolerate: "0.3",
      concurrency: 2,
      timeoutSeconds: 180,
      labelSelector: { matchLabels: { "node-role.kubernetes.io/edge": "" } },
    });
    await assert.rejects(cluster.api("PATCH", job.path, { spec: { version: "v3" } }), /cannot be changed/);
    await assert.rejects(
      createJob("refused", { upgradeTool: "ansible" }),
      /upgradeTool: Unsupported value: \\"ansible/,
    );
    await assert.rejects(createJob("refused", { version: undefined }), /spec.version: Required/);
    await assert.rejects(createJob("refused", { version: "../../etc" }), /spec.version: Invalid/);
    await assert.rejects(
      createJob("refused", { imageDigestGatter: { registryAPI: {} } }),
      /registryAPI is not supported/,
    );
  });
});

test("a restarted controller resumes an upgrade, and uncordons for a job that was deleted meanwhile", async (t) => {
  const [resumed, abandoned] = [gate(), gate()];
  const [hosts, [bereft]] = await Promise.all([
    startHosts(t, "restart", { steps: { backUp: resumed.step } }, {}),
    startHosts(t, "deleted", { steps: { backUp: abandoned.step } }),
  ]);
  const [job, deleted] = await Promise.all(["restart", "deleted"].map((name) => createJob(name, { drain: true })));
  await Promise.all([hosts[0], bereft].map((host) => untilCall(host, "backUp on 1.0.0")));
  await fleet.whileControllerIsDown(async () => {
    await cluster.api("DELETE", deleted.path);
    resumed.open();
    await untilCall(hosts[0], "upgrade on 2.0.0");
    assert.equal((await bereft.get()).spec.unschedulable, true);
  });
  has(await job.finished(), { state: "Successful", succeeded: 2 });
  assert.deepEqual(
    hosts.map(({ calls }) => calls),
    [goodCalls, goodCalls],
  );
  await until("the node to be uncordoned", async () => !(await bereft.get()).spec.unschedulable);
  await until("the task to go", async () => (await deleted.tasks()).length === 0);
  assert.equal(bereft.version, "1.0.0");
});
