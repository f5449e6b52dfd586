// The built remote node between two real API servers, under its real roles. The tests play the remote's kubelet.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { pods } from "../../src/kube/builtin.ts";
import { Cache } from "../../src/kube/cache.ts";
import { connect } from "../../src/kube/client.ts";
import { createLogger } from "../../src/telemetry/logger.ts";
import { remoteNamespace } from "../../src/virtual-node/remote/names.ts";
import { startApiProxy } from "../support/api-proxy.ts";
import { startCluster } from "../support/cluster.ts";
import { controllerKubeconfig, startController } from "../support/controller.ts";
import { applyImages, daemonKubeconfig, nodeImagesPath, startDaemon } from "../support/daemon.ts";
import { renderChart } from "../support/helm.ts";
import { sampleImage } from "../support/image.ts";
import { attempt, run } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { createNamespace, installRemoteAccess, remoteKubeconfig, startRemoteNode } from "../support/remote-node.ts";
import { testScope } from "../support/scope.ts";
import { startService } from "../support/service.ts";
import { nodeimage, projectRoot } from "../support/tools.ts";
import { nodeGroups, nodeKubeconfig } from "../support/virtual-node.ts";
import { until } from "../support/wait.ts";

const scope = testScope();

// A proxy cannot pass a client certificate on, so the nodes behind one have a token for the same identity.
const tokenFile = join(scope.tempDir(), "tokens.csv");
const proxied = ["killed", "cut", "away"];
writeFileSync(
  tokenFile,
  proxied.map((name) => `${name},system:node:${name},${name},"${nodeGroups.join()}"\n`).join(""),
);
const [local, remote] = await Promise.all([
  startCluster(scope, { apiServerFlags: [`--token-auth-file=${tokenFile}`] }),
  startCluster(scope, { controllerManager: ["namespace", "csrsigning"] }),
]);
await Promise.all([installRemoteAccess(remote), nodeKubeconfig(local, "main")]);

/** The local UID of each pod that the remote has ever had. */
const everCreated = [];
{
  const [client, stop] = [await connect({ kubeconfig: remote.kubeconfig }), new AbortController()];
  const watch = new Cache(client, pods, { log: createLogger("silent") });
  watch.onChange((pod, previous) => {
    if (pod && pod.metadata.uid !== previous?.metadata.uid)
      everCreated.push(pod.metadata.annotations?.["nodeimage.dev/local-uid"]);
  });
  void watch.run(stop.signal);
  scope.defer(() => (stop.abort(), client.close()));
}
const timesCreated = (pod) => everCreated.filter((uid) => uid === pod.metadata.uid).length;

async function startNode(nodeScope, nodeName, options = {}) {
  return startRemoteNode(nodeScope, local, { nodeName, access: await remoteKubeconfig(remote, nodeName), ...options });
}

/** A node whose two links pass through proxies. `start` starts it, and may be called again. */
async function behindProxies(nodeScope, nodeName) {
  const [toLocal, toRemote] = await Promise.all([startApiProxy(nodeScope, local), startApiProxy(nodeScope, remote)]);
  const access = await remoteKubeconfig(remote, nodeName, { server: toRemote.server });
  const kubeconfig = local.writeKubeconfig(
    { token: nodeName },
    { namespace: "nodeimage-system", server: toLocal.server },
  );
  const settings = { remote: { resync_interval: "1s" } };
  return {
    toLocal,
    toRemote,
    start: () => startRemoteNode(nodeScope, local, { nodeName, access, kubeconfig, settings }),
  };
}

const main = await startNode(scope, "main", {
  settings: { pods: { env: [{ name: "SITE", value: "far" }] }, remote: { resync_interval: "1s" } },
});

const condition = ({ status }, type) => status.conditions?.find((each) => each.type === type);
const isGone = (cluster, path) =>
  cluster.api("GET", path).then(
    () => false,
    ({ status }) => status === 404,
  );
const untilObject = (cluster, path, holds) =>
  until(path, async () => {
    const object = await cluster.api("GET", path);
    assert.ok(holds(object), JSON.stringify(object.status ?? object));
    return object;
  });

/** A new local namespace, with helpers for it and for its remote counterpart. Paths are within the namespace. */
async function tenant(name, nodeName = "main", { exists = false } = {}) {
  if (!exists) await createNamespace(local, name);
  const side = (cluster, root) => ({
    root,
    api: (method, path, body?) => cluster.api(method, `${root}/${path}`, body),
    until: (path, holds = () => true) => untilObject(cluster, `${root}/${path}`, holds),
    untilGone: (path = "") => until(`${root}/${path} to go`, () => isGone(cluster, `${root}/${path}`)),
  });
  const here = side(local, `/api/v1/namespaces/${name}`);
  const there = side(remote, `/api/v1/namespaces/${remoteNamespace(nodeName, name)}`);
  const createPod = (podName, { container, metadata, ...spec } = {}) =>
    here.api("POST", "pods", {
      metadata: { name: podName, ...metadata },
      spec: { nodeName, containers: [{ name: "main", image: "app:1", ...container }], ...spec },
    });
  return {
    here,
    there,
    createPod,
    /** Creates a pod, and has a remote node run it. */
    async runPod(podName, options = {}) {
      const pod = await createPod(podName, options);
      await there.until(`pods/${podName}`);
      await there.api("POST", `pods/${podName}/binding`, { metadata: { name: podName }, target: { name: "worker" } });
      await there.api("PATCH", `pods/${podName}/status`, podStatus("Running", { running: {} }));
      await here.until(`pods/${podName}`, ({ status }) => status.phase === "Running");
      return pod;
    },
    untilEvent: (pattern) => here.until("events", ({ items }) => items.some(({ message }) => pattern.test(message))),
  };
}

function podStatus(phase, state) {
  const containerStatuses = [
    { name: "main", image: "app:1", imageID: "", restartCount: 0, ready: phase === "Running", state },
  ];
  return { status: { phase, podIP: "10.244.0.9", podIPs: [{ ip: "10.244.0.9" }], containerStatuses } };
}
const exited = (exitCode, finishedAt = new Date().toISOString()) =>
  podStatus(exitCode === 0 ? "Succeeded" : "Failed", { terminated: { exitCode, finishedAt } });
const now = { gracePeriodSeconds: 0 };
const fromSecret = (name, optional?) => ({ envFrom: [{ secretRef: { name, optional } }] });

describe("a remote node", { concurrency: true }, () => {
  test("creates a pod with its dependencies and token, follows changes, and leaves nothing", async () => {
    const { here, there, runPod } = await tenant("whole");
    await here.api("POST", "configmaps", { metadata: { name: "settings" }, data: { level: "1" } });
    const annotations = { "kubectl.kubernetes.io/last-applied-configuration": "an old password" };
    await here.api("POST", "secrets", {
      metadata: { name: "login", annotations },
      stringData: { password: "hunter2" },
    });
    const { metadata } = await runPod("app", {
      metadata: { labels: { old: "x" } },
      container: { env: [{ name: "PASSWORD", valueFrom: { secretKeyRef: { name: "login", key: "password" } } }] },
      volumes: [{ name: "settings", configMap: { name: "settings" } }],
      nodeSelector: { type: "virtual-kubelet" },
    });
    await runPod("second", { container: fromSecret("login") });

    const pod = await there.api("GET", "pods/app");
    assert.equal(pod.spec.nodeSelector, undefined);
    const env = Object.fromEntries(pod.spec.containers[0].env.map(({ name, value }) => [name, value]));
    assert.deepEqual(env, {
      KUBERNETES_SERVICE_HOST: "127.0.0.1",
      KUBERNETES_SERVICE_PORT: String(local.port),
      SITE: "far",
      PASSWORD: undefined,
    });
    const login = await there.api("GET", "secrets/login");
    assert.deepEqual([atob(login.data.password), login.metadata.annotations], ["hunter2", undefined]);
    const { data } = await there.api("GET", `secrets/nodeimage-token-${metadata.uid}`);
    const token = atob(data["token-0"]);
    assert.equal(atob(data["ca.crt"]), "the local CA");
    const { user } = (await local.api("POST", "/apis/authentication.k8s.io/v1/tokenreviews", { spec: { token } }))
      .status;
    assert.equal(user.username, "system:serviceaccount:whole:default");
    assert.deepEqual(user.extra["authentication.kubernetes.io/pod-uid"], [metadata.uid]);
    for (const secret of ["hunter2", btoa("hunter2"), token])
      assert.ok(!(JSON.stringify(pod) + main.stderr).includes(secret));
    const running = await here.api("GET", "pods/app");
    assert.deepEqual([condition(running, "Ready").status, running.status.podIP], ["True", "10.244.0.9"]);

    await here.api("PATCH", "configmaps/settings", { data: { level: "2" } });
    await there.until("configmaps/settings", (copy) => copy.data.level === "2");
    await there.api("DELETE", "configmaps/settings");
    await there.until("configmaps/settings");

    await here.api("DELETE", "pods/app", { gracePeriodSeconds: 45 });
    await there.until("pods/app", (each) => each.metadata.deletionGracePeriodSeconds === 45);
    await here.until("pods/app", ({ status }) => status.phase === "Running");
    await there.api("DELETE", "pods/app", now);
    await here.untilGone("pods/app");
    await there.untilGone("configmaps/settings");
    await there.untilGone(`secrets/nodeimage-token-${metadata.uid}`);
    await there.api("GET", "secrets/login");

    await here.api("DELETE", "pods/second", now);
    await there.until("pods/second", (each) => each.metadata.deletionTimestamp);
    await there.api("DELETE", "pods/second", now);
    await there.untilGone();
  });

  test("follows a pod's mutable fields, and keeps what the remote has added", async () => {
    const { here, there, runPod, untilEvent } = await tenant("mutable");
    const resources = { requests: { cpu: "100m" } };
    await runPod("app", { metadata: { labels: { old: "x" } }, container: { resources } });
    await there.api("PATCH", "pods/app", { metadata: { labels: { theirs: "y" } } });
    const patch = (subresource, body) =>
      local.api("PATCH", `${here.root}/pods/app${subresource}`, body, "application/strategic-merge-patch+json");
    const tolerations = [...(await here.api("GET", "pods/app")).spec.tolerations, { key: "gpu", operator: "Exists" }];
    await patch("", {
      metadata: { labels: { old: null, new: "z" }, annotations: { note: "n" } },
      spec: { containers: [{ name: "main", image: "app:2" }], activeDeadlineSeconds: 999, tolerations },
    });
    const { metadata, spec } = await there.until("pods/app", (pod) => pod.spec.containers[0].image === "app:2");
    assert.deepEqual([metadata.labels.old, metadata.labels.new, metadata.labels.theirs], [undefined, "z", "y"]);
    assert.deepEqual(
      [metadata.annotations.note, spec.activeDeadlineSeconds, spec.tolerations.at(-1).key],
      ["n", 999, "gpu"],
    );

    const { status } = podStatus("Running", { running: {} });
    await there.api("PATCH", "pods/app/status", {
      status: { containerStatuses: [{ ...status.containerStatuses[0], resources }] },
    });
    await here.until("pods/app", (pod) => pod.status.containerStatuses[0].resources);
    await patch("/resize", { spec: { containers: [{ name: "main", resources: { requests: { cpu: "200m" } } }] } });
    await there.until("pods/app", (pod) => pod.spec.containers[0].resources.requests.cpu === "200m");

    const ephemeralContainers = [
      { name: "root", image: "debug", securityContext: { privileged: true } },
      { name: "plain", image: "debug" },
    ];
    await patch("/ephemeralcontainers", { spec: { ephemeralContainers } });
    await untilEvent(/ephemeralContainers\[root\].securityContext.privileged/);
    assert.deepEqual(
      (await there.api("GET", "pods/app")).spec.ephemeralContainers.map(({ name }) => name),
      ["plain"],
    );
  });

  test("holds a pod for a required dependency, and skips an optional one while it is missing", async () => {
    const { here, there, createPod } = await tenant("held");
    const envFrom = [...fromSecret("required").envFrom, ...fromSecret("extra", true).envFrom];
    await createPod("app", { container: { envFrom } });
    await here.until("pods/app", ({ status }) => status.message === 'secret "required" not found');
    assert.ok(await isGone(remote, there.root));
    await here.api("POST", "secrets", { metadata: { name: "required" } });
    await there.until("pods/app");
    await here.until("pods/app", ({ status }) => !status.reason);
    await here.api("POST", "secrets", { metadata: { name: "extra" } });
    await there.until("secrets/extra");
    await here.api("DELETE", "secrets/required");
    await here.api("DELETE", "secrets/extra");
    await there.untilGone("secrets/extra");
    await there.api("GET", "secrets/required");
    await here.api("POST", "secrets", { metadata: { name: "required" }, type: "example.com/other" });
    await there.until("secrets/required", ({ type }) => type === "example.com/other");
  });

  test("brings back Events, and why the remote cannot schedule a pod", async () => {
    const { here, there, createPod, untilEvent } = await tenant("events");
    await createPod("app");
    const { namespace, uid } = (await there.until("pods/app")).metadata;
    const involvedObject = { kind: "Pod", name: "app", namespace, uid };
    await there.api("POST", "events", {
      metadata: { name: "e" },
      involvedObject,
      type: "Warning",
      reason: "FailedScheduling",
      message: "no room",
    });
    await untilEvent(/^no room$/);
    const conditions = [{ type: "PodScheduled", status: "False", reason: "Unschedulable", message: "0/3 nodes" }];
    await there.api("PATCH", "pods/app/status", { status: { conditions } });
    await here.until(
      "pods/app",
      ({ status }) => status.reason === "Unschedulable" && status.message.endsWith("0/3 nodes"),
    );
  });

  test("fails a pod that is deleted or evicted remotely, even if it leaves with code 0", async () => {
    const { here, there, runPod } = await tenant("lost");
    const all = await Promise.all(["forced", "evicted", "stuck"].map((name) => runPod(name)));
    await there.api("DELETE", "pods/forced", now);
    await there.api("DELETE", "pods/stuck", { gracePeriodSeconds: 1 });
    await there.api("POST", "pods/evicted/eviction", {
      apiVersion: "policy/v1",
      kind: "Eviction",
      metadata: { name: "evicted" },
    });
    await here.until(
      "pods/evicted",
      (pod) => condition(pod, "Ready").status === "False" && pod.status.phase === "Running",
    );
    await there.api("PATCH", "pods/evicted/status", exited(0));
    for (const pod of all) {
      const failed = await here.until(`pods/${pod.metadata.name}`, ({ status }) => status.phase === "Failed");
      assert.deepEqual(
        [failed.status.reason, condition(failed, "DisruptionTarget").status],
        ["RemotePodDeleted", "True"],
      );
      assert.ok(failed.status.containerStatuses[0].state.terminated);
      assert.equal(timesCreated(pod), 1);
    }
  });

  test("starts a pod that takes an earlier one's name only when that has ended", async () => {
    const { here, there, runPod, createPod } = await tenant("successor");
    await runPod("db-0");
    await here.api("DELETE", "pods/db-0", now);
    const { uid } = (await createPod("db-0")).metadata;
    await here.until("pods/db-0", ({ status }) => status.reason === "RemotePodTerminating");
    await assert.rejects(here.api("GET", "pods/db-0/log"), /not in the remote cluster|waiting/);
    await there.api("DELETE", "pods/db-0", now);
    await there.until("pods/db-0", ({ metadata }) => metadata.annotations["nodeimage.dev/local-uid"] === uid);
  });

  test("shows a quota's refusal on the pod, and creates it once there is room", async () => {
    const { here, there, runPod, createPod, untilEvent } = await tenant("quota");
    await runPod("first");
    await there.api("POST", "resourcequotas", { metadata: { name: "few" }, spec: { hard: { pods: "1" } } });
    await there.api("PATCH", "resourcequotas/few/status", { status: { hard: { pods: "1" }, used: { pods: "1" } } });
    const probe = { metadata: { name: "probe" }, spec: { containers: [{ name: "main", image: "app:1" }] } };
    await until("the quota", () =>
      there.api("POST", "pods?dryRun=All", probe).then(
        () => false,
        ({ message }) => /exceeded/.test(message),
      ),
    );
    await createPod("second");
    const { status } = await here.until("pods/second", (pod) => pod.status.reason === "RemoteRefused");
    assert.match(status.message, /exceeded quota: few/);
    assert.equal(status.containerStatuses[0].state.waiting.reason, "RemoteRefused");
    await untilEvent(/exceeded quota/);
    await there.api("DELETE", "resourcequotas/few");
    await there.until("pods/second");
  });

  test("refuses privileges and claims by name, unless the configuration allows them", async (t) => {
    const { here, there, createPod } = await tenant("refused");
    const powers = {
      hostPID: true,
      container: { securityContext: { privileged: true } },
      volumes: [{ name: "root", hostPath: { path: "/" } }],
    };
    await createPod("powerful", powers);
    await createPod("stored", { volumes: [{ name: "data", persistentVolumeClaim: { claimName: "pg" } }] });
    const messageOf = async (name) =>
      (await here.until(`pods/${name}`, ({ status }) => status.phase === "Failed")).status.message;
    assert.match(await messageOf("powerful"), /volumes\[root\].hostPath .*spec.hostPID .*securityContext.privileged /);
    assert.match(await messageOf("stored"), /persistentVolumeClaim "pg"/);
    assert.ok(await isGone(remote, there.root));

    const settings = { pods: { allow_privileged: true, allow_host_path: true, allow_host_namespaces: true } };
    await startNode(testScope(t), "trusting.example.com", { settings });
    const trusted = await tenant("refused", "trusting.example.com", { exists: true });
    await trusted.createPod("allowed", powers);
    await trusted.there.until("pods/allowed", ({ spec }) => spec.hostPID);
  });

  test("touches nothing that it did not create, and keeps a namespace that holds such a thing", async () => {
    const taken = await tenant("taken");
    await remote.api("POST", "/api/v1/namespaces", { metadata: { name: remoteNamespace("main", "taken") } });
    await taken.createPod("app");
    await taken.here.until("pods/app", ({ status }) => status.reason === "RemoteNameTaken");

    const [shared, control] = await Promise.all([tenant("shared"), tenant("control")]);
    const { here, there, createPod } = shared;
    await Promise.all([createPod("first"), control.createPod("first")]);
    await Promise.all([there.until("pods/first"), control.there.until("pods/first")]);
    const secret = await there.api("POST", "secrets", { metadata: { name: "theirs" }, stringData: { k: "v" } });
    const pod = await there.api("POST", "pods", {
      metadata: { name: "theirs" },
      spec: { containers: [{ name: "c", image: "i" }] },
    });
    await here.api("POST", "secrets", { metadata: { name: "theirs" } });
    await Promise.all([createPod("theirs"), createPod("user", { container: fromSecret("theirs") })]);
    for (const name of ["theirs", "user"])
      await here.until(`pods/${name}`, ({ status }) => status.reason === "RemoteNameTaken");
    await here.api("DELETE", "pods");
    await here.until("pods", ({ items }) => items.length === 0);
    // By the time that a namespace that was emptied later has gone, this one has been judged.
    await control.here.api("DELETE", "pods/first");
    await control.there.untilGone();
    assert.deepEqual([await there.api("GET", "secrets/theirs"), await there.api("GET", "pods/theirs")], [secret, pod]);
    assert.equal((await remote.api("GET", there.root)).status.phase, "Active");
  });

  test("leaves alone the pods of another cluster's node of the same name", async (t) => {
    const ours = await tenant("twin");
    await ours.runPod("app");
    // The remote cluster serves as that other cluster too, and the node gets its credentials as the manual says.
    await nodeKubeconfig(remote, "unused");
    const [, steps] = /```sh\n(umask[^`]+)```/.exec(readFileSync(join(projectRoot, "docs/virtual-nodes.md"), "utf8"));
    const cwd = scope.tempDir();
    await run("bash", ["-ec", steps], { cwd, env: { NODE: "main", KUBECONFIG: remote.kubeconfig, KUBECACHEDIR: cwd } });
    const identity = { nodeName: "main", kubeconfig: join(cwd, "main.kubeconfig") };
    await startRemoteNode(testScope(t), remote, { ...identity, access: await remoteKubeconfig(remote, "twin") });
    await createNamespace(remote, "twin");
    const spec = { nodeName: "main", containers: [{ name: "main", image: "i" }] };
    await remote.api("POST", "/api/v1/namespaces/twin/pods", { metadata: { name: "app" }, spec });
    await untilObject(remote, "/api/v1/namespaces/twin/pods/app", ({ status }) => status.reason === "RemoteNameTaken");
    assert.equal((await ours.there.api("GET", "pods/app")).metadata.deletionTimestamp, undefined);
  });

  test("runs as the chart sets it up, with no local rights but its node's", async (t) => {
    const config = {
      node: { resources: { allocatable: { cpu: 10 } } },
      pods: { env: [{ name: "SITE", value: "chart" }] },
    };
    const remoteNode = { enabled: true, nodeName: "charted", apiServer: { host: "api.example.com" }, config };
    await assert.rejects(
      renderChart({ remoteNode: { ...remoteNode, namespace: "nodeimage-system" } }),
      /every daemon could read/,
    );
    const objects = (await renderChart({ remoteNode })).filter(({ metadata }) => metadata.name.includes("remote-node"));
    await local.api("POST", "/api/v1/namespaces", { metadata: { name: "nodeimage-remote-node" } });
    await local.apply(...objects);

    // What the kubelet would mount goes into one folder.
    const dir = scope.tempDir();
    const access = await remoteKubeconfig(remote, "charted");
    const moved = (text) =>
      text
        .replace("/etc/nodeimage/remote/kubeconfig", access)
        .replaceAll(/\/etc\/nodeimage\/local|\/var\/run\/secrets\/kubernetes.io\/serviceaccount/g, dir)
        .replace("https://kubernetes.default.svc", local.server)
        .replace(":8080", "127.0.0.1:0");
    const token = await local.serviceAccountToken("nodeimage-remote-node", "nodeimage-remote-node");
    const files = {
      ...objects.find(({ kind }) => kind === "ConfigMap").data,
      token,
      "ca.crt": readFileSync(local.authority.cert, "utf8"),
    };
    for (const [name, text] of Object.entries(files)) writeFileSync(join(dir, name), moved(text));
    const [command, ...args] = objects.find(({ kind }) => kind === "Deployment").spec.template.spec.containers[0].args;
    await startService(testScope(t), command, join(dir, "kubeconfig"), [...args.map(moved), "--port=0"]);

    const { there, runPod } = await tenant("charted", "charted");
    await runPod("app");
    const { env } = (await there.api("GET", "pods/app")).spec.containers[0];
    assert.deepEqual(
      env.map(({ value }) => value),
      ["api.example.com", "443", "chart"],
    );
    const { allocatable, addresses } = (await local.api("GET", "/api/v1/nodes/charted")).status;
    assert.deepEqual([allocatable, addresses[0].address], [{ cpu: "10", pods: "110" }, "127.0.0.1"]);
    const client = await connect({ kubeconfig: join(dir, "kubeconfig") });
    await assert.rejects(client.request("GET", "/api/v1/secrets"), { status: 403 });
    await client.close();
  });

  test("says in one line what is wrong with its configuration", async () => {
    const config = join(scope.tempDir(), "node.toml");
    for (const [text, message] of [
      ["", /only one side can be in-cluster/],
      ['[remote]\nkubeconfig_path = "/absent"', /remote.kubeconfig_path: cannot read kubeconfig \/absent/],
    ]) {
      writeFileSync(config, text);
      const args = [nodeimage, "node", "--provider=remote", "--node-name=n", "--config", config];
      const { code, stderr } = await attempt(process.execPath, args);
      assert.deepEqual([code, stderr.trim().split("\n").length], [1, 1]);
      assert.match(stderr, message);
    }
  });

  test("has no right to the remote's other pods, Secrets or namespaces", async () => {
    await (await tenant("private")).runPod("app");
    const client = await connect({ kubeconfig: await remoteKubeconfig(remote, "neighbour") });
    const theirs = remoteNamespace("main", "private");
    const rbac = "rbac.authorization.k8s.io";
    const binding = {
      metadata: { name: "b" },
      roleRef: { apiGroup: rbac, kind: "ClusterRole", name: "nodeimage-remote-workloads" },
    };
    const annotations = { "nodeimage.dev/created-by": "system:serviceaccount:nodeimage-remote:neighbour" };
    const lax = {
      metadata: {
        name: "lax-0123456789abcdef",
        annotations,
        labels: { "pod-security.kubernetes.io/enforce": "privileged" },
      },
    };
    for (const [method, path, body] of [
      ["GET", "/api/v1/pods"],
      ["GET", "/api/v1/secrets"],
      ["GET", `/api/v1/namespaces/${theirs}/secrets`],
      ["POST", `/apis/${rbac}/v1/namespaces/${theirs}/rolebindings`, binding],
      ["POST", `/apis/${rbac}/v1/namespaces/kube-system/rolebindings`, binding],
      ["DELETE", `/api/v1/namespaces/${theirs}`],
      ["POST", "/api/v1/namespaces", lax],
    ]) {
      await assert.rejects(client.request(method, path, { body }), { status: 403 }, `${method} ${path}`);
    }
    await client.close();
  });
});

describe("a remote node in trouble", { concurrency: true }, () => {
  for (const fault of ["killed", "cut"]) {
    test(`neither repeats nor orphans a pod when it is ${fault} at each of its writes`, async (t) => {
      const { toLocal, toRemote, start } = await behindProxies(testScope(t), fault);
      let node = start();
      await node;
      const steps = new Set();
      for (const proxy of [toLocal, toRemote]) {
        const isNewStep = ({ method, path }) => {
          const step = `${proxy === toLocal ? "local" : "remote"} ${method} ${/(namespaces|rolebindings|secrets|pods|token)(\/[^/]+)?(\/status)?$/.exec(path)?.[1]}`;
          if (method === "GET" || step.endsWith("undefined") || /events|leases/.test(path) || steps.has(step))
            return false;
          steps.add(step);
          // The request is on its way by then, so the server may act on it while the answer is lost.
          if (fault === "cut") setTimeout(proxy.cut, 2);
          else node = node.then((program) => program.stop("SIGKILL")).then(start);
          return false;
        };
        proxy.inject(isNewStep, {});
      }
      const { here, there, runPod } = await tenant(fault, fault);
      await here.api("POST", "secrets", { metadata: { name: "login" } });
      const pod = await runPod("job", { restartPolicy: "Never", container: fromSecret("login") });
      await there.api("PATCH", "pods/job/status", exited(0));
      await here.until("pods/job", ({ status }) => status.phase === "Succeeded");
      await here.api("DELETE", "pods/job");
      await there.untilGone();
      await node;
      assert.equal(timesCreated(pod), 1);
      for (const step of ["local PUT pods", "remote POST pods", "remote DELETE pods", "remote DELETE namespaces"])
        assert.ok(steps.has(step), step);
    });
  }

  test("is at rest, is NotReady without the remote, and catches up with what it missed", async (t) => {
    const { toLocal, toRemote, start } = await behindProxies(testScope(t), "away");
    const node = await start();
    const { here, there, runPod, createPod } = await tenant("away", "away");
    const [kept, , deleted] = await Promise.all(["kept", "orphan", "deleted"].map((name) => runPod(name)));

    // Every pod is compared again each second, and the remote is probed each five.
    const probes = () =>
      toRemote.requests.filter(({ query }) => query.fieldSelector === "metadata.name=default").length;
    const marks = [toLocal.requests.length, toRemote.requests.length, probes()];
    await until("two more probes", () => probes() >= marks[2] + 2);
    const since = [...toLocal.requests.slice(marks[0]), ...toRemote.requests.slice(marks[1])];
    assert.deepEqual(
      since.filter(({ method, path }) => method !== "GET" && !path.includes("/leases/")),
      [],
    );

    const untilReady = (status) =>
      untilObject(local, "/api/v1/nodes/away", (each) => condition(each, "Ready").status === status);
    const mend = toRemote.inject(() => true, { reset: true });
    toRemote.cut();
    assert.equal(condition(await untilReady("False"), "Ready").reason, "RemoteUnreachable");
    await createPod("later");
    mend();
    await untilReady("True");
    await there.until("pods/later");

    // This pod finishes and is deleted remotely before the local pod has any record of it.
    const refuseStatus = toLocal.inject(({ path }) => path.endsWith("/pods/unrecorded/status"), { status: 503 });
    const unrecorded = await createPod("unrecorded", { restartPolicy: "Never" });
    await there.until("pods/unrecorded");
    await node.stop("SIGKILL");
    const tokenPath = `secrets/nodeimage-token-${kept.metadata.uid}`;
    const oldToken = (await there.api("GET", tokenPath)).data["token-0"];
    refuseStatus();
    await there.api("PATCH", "pods/unrecorded/status", exited(0, "2020-01-01T00:00:00Z"));
    await there.api("DELETE", "pods/unrecorded");
    await there.api("DELETE", "pods/deleted", now);
    await here.api("DELETE", "pods/orphan", now);

    // No pod is an orphan until the local pods have been listed.
    const allowList = toLocal.inject(({ path }) => path === "/api/v1/pods", { status: 503 });
    const [restarting, mark] = [start(), toLocal.requests.length];
    await until(
      "the list to fail again",
      () => toLocal.requests.slice(mark).filter(({ path }) => path === "/api/v1/pods").length > 2,
    );
    assert.equal((await there.api("GET", "pods/orphan")).metadata.deletionTimestamp, undefined);
    allowList();
    await restarting;
    await there.until("pods/orphan", ({ metadata }) => metadata.deletionTimestamp);
    await here.until("pods/deleted", ({ status }) => status.phase === "Failed");
    await here.until("pods/unrecorded", ({ status }) => status.phase === "Succeeded");
    await there.untilGone("pods/unrecorded");
    await there.until(tokenPath, ({ data }) => data["token-0"] !== oldToken);
    assert.equal((await there.api("GET", "pods/kept")).metadata.deletionTimestamp, undefined);
    assert.deepEqual([kept, deleted, unrecorded].map(timesCreated), [1, 1, 1]);
  });
});

describe("a remote node, with nodes behind it", { concurrency: true }, () => {
  async function addWorker(name, labels, allocatable = {}) {
    const status = { allocatable, capacity: allocatable, conditions: [{ type: "Ready", status: "True" }] };
    await remote.api("POST", "/api/v1/nodes", { metadata: { name, labels }, status });
    await remote.api("PATCH", `/api/v1/nodes/${name}`, { spec: { taints: null } });
  }

  test("offers what they have free, once it may measure that", async (t) => {
    await addWorker("roomy", {}, { cpu: "4", memory: "8Gi", pods: "10", "example.com/gpu": "2" });
    await createNamespace(remote, "others");
    const containers = [{ name: "c", image: "i", resources: { requests: { cpu: "1500m", memory: "1Gi" } } }];
    await remote.api("POST", "/api/v1/namespaces/others/pods", {
      metadata: { name: "p" },
      spec: { nodeName: "roomy", containers },
    });
    await startNode(testScope(t), "measuring", { settings: { node: {}, remote: { resync_interval: "1s" } } });
    assert.match(
      condition(await local.api("GET", "/api/v1/nodes/measuring"), "Ready").message,
      /bind the remote ClusterRole/,
    );
    await remote.kubectl(
      "create",
      "clusterrolebinding",
      "measuring",
      "--clusterrole=nodeimage-remote-capacity",
      "--serviceaccount=nodeimage-remote:measuring",
    );
    const { status } = await untilObject(
      local,
      "/api/v1/nodes/measuring",
      (node) => condition(node, "Ready").status === "True",
    );
    assert.deepEqual(status.allocatable, {
      cpu: "2500m",
      memory: String(7 * 2 ** 30),
      pods: "9",
      "example.com/gpu": "2",
    });
  });

  test("pre-pulls on them, and reports each image", async (t) => {
    const own = testScope(t);
    const registry = await startRegistry(own);
    const image = await registry.push("model:1", sampleImage("model"));
    const [repository, daemons] = [image.slice(0, -2), await daemonKubeconfig(remote)];
    await Promise.all(["gpu-1", "gpu-2"].map((name) => addWorker(name, { pool: "gpu" })));
    await Promise.all([
      ...[remote, local].map(async (cluster) => startController(own, await controllerKubeconfig(cluster))),
      startDaemon(own, daemons, "gpu-1"),
      startDaemon(own, daemons, "gpu-2"),
      startNode(own, "puller", { settings: { pre_pull: { node_selector: { pool: "gpu" } } } }),
    ]);
    const caches = "/apis/nodeimage.dev/v1alpha1/imagecaches";
    await local.api("PATCH", "/api/v1/nodes/puller", { spec: { taints: null } });
    const cache = { apiVersion: "nodeimage.dev/v1alpha1", kind: "ImageCache", metadata: { name: "models" } };
    await local.api("POST", caches, { ...cache, spec: { images: [image], nodeNames: ["puller"] } });
    await untilObject(local, `${caches}/models`, ({ status }) => status.succeeded === 1);
    for (const name of ["gpu-1", "gpu-2"])
      assert.equal((await remote.api("GET", `${nodeImagesPath}/${name}`)).status.succeeded, 1);

    await untilObject(local, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/puller", (lease) =>
      Boolean(lease.spec.renewTime && lease.metadata.annotations["nodeimage.dev/renew-time"]),
    );

    await applyImages(local, "puller", { [repository]: { tags: [{ tag: "absent" }, { tag: "not a tag" }] } });
    const { status } = await untilObject(local, `${nodeImagesPath}/puller`, (each) => each.status.failed === 2);
    const [present, absent, invalid] = status.imageStatuses[repository].tags;
    assert.deepEqual(
      [present.phase, present.progress, present.message],
      ["Succeeded", 100, "2 of 2 remote nodes have it"],
    );
    assert.match(present.digest, /^sha256:/);
    assert.deepEqual([absent.reason, invalid.reason], ["NotFound", "InvalidReference"]);

    await local.api("DELETE", `${caches}/models`);
    await applyImages(local, "puller", {});
    await untilObject(remote, caches, ({ items }) => items.length === 0);
  });
});

test("a remote node fails its entries when the remote has no nodeimage", async () => {
  await remote.kubectl("delete", "crd", "imagecaches.nodeimage.dev");
  await applyImages(local, "main", { nginx: { tags: [{ tag: "1" }] } });
  await untilObject(
    local,
    `${nodeImagesPath}/main`,
    ({ status }) => status.imageStatuses.nginx.tags[0].reason === "RemoteNotInstalled",
  );
});
