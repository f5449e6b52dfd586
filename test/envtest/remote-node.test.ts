// Setting a remote node up, and what it makes of the nodes behind it.
import assert from "node:assert/strict";
import { hash } from "node:crypto";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { connect } from "../../src/kube/client.ts";
import { remoteNamespace } from "../../src/virtual-node/remote/names.ts";
import { fileStore, openRemoteToken, secretStore } from "../../src/virtual-node/remote/token.ts";
import { ManualClock } from "../support/clock.ts";
import { controllerKubeconfig, startController } from "../support/controller.ts";
import { applyImages, daemonKubeconfig, nodeImagesPath, startDaemon } from "../support/daemon.ts";
import { account, dockerConfig, startDistribution } from "../support/distribution.ts";
import { renderChart } from "../support/helm.ts";
import { sampleImage } from "../support/image.ts";
import { joinable, joinHost, joinToken } from "../support/joining.ts";
import { attempt } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { createNamespace, remoteKubeconfig, startRemoteNode } from "../support/remote-node.ts";
import { testScope } from "../support/scope.ts";
import { startService } from "../support/service.ts";
import { nodeimage } from "../support/tools.ts";
import { nodeKubeconfig } from "../support/virtual-node.ts";
import { until } from "../support/wait.ts";
import { condition, startClusterPair, untilObject } from "../support/cluster-pair.ts";

const scope = testScope();
const { local, remote, startNode, tenant } = await startClusterPair(scope, {
  remoteOptions: joinable,
});

async function addWorker(name, labels, allocatable = {}) {
  const status = { allocatable, capacity: allocatable, conditions: [{ type: "Ready", status: "True" }] };
  await remote.api("POST", "/api/v1/nodes", { metadata: { name, labels }, status });
  await remote.api("PATCH", `/api/v1/nodes/${name}`, { spec: { taints: null } });
}

const accounts = "/api/v1/namespaces/nodeimage-remote/serviceaccounts";
const claimsOf = (token) => JSON.parse(Buffer.from(token.split(".")[1], "base64url"));

/** Runs the renewal at this share of the life of the kubeconfig's token, until it rests. Gives the token then in use. */
async function tokenAt(share, kubeconfig, store) {
  const [client, stop] = [await connect({ kubeconfig }), new AbortController()];
  const { iat, exp } = claimsOf(client.access.user.token);
  const clock = new ManualClock((iat + (exp - iat) * share) * 1000);
  const problems = [];
  const log = { info() {}, warn: ({ err }) => problems.push(err), error: ({ err }) => problems.push(err) };
  const running = (await openRemoteToken(client, store, { log, clock }, stop.signal)).run(stop.signal);
  await until("the renewal to rest", () => clock.pendingTimers > 0);
  stop.abort();
  await running;
  assert.deepEqual(problems, []);
  return (await client.credentials().finally(() => client.close())).headers.authorization.slice("Bearer ".length);
}

describe("a remote node", { concurrency: true }, () => {
  test("leaves alone the pods of another cluster's node of the same name", async (t) => {
    await startNode(testScope(t), "main");
    const ours = await tenant("twin");
    await ours.runPod("app");
    // The remote cluster serves as that other cluster too, and the node joins it with a token.
    await nodeKubeconfig(remote, "unused");
    const identity = { nodeName: "main", kubeconfig: (await joinHost(remote, "main", scope.tempDir())).kubeconfig };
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
    const objects = (await renderChart({ remoteNode })).filter(({ metadata }) =>
      metadata.name.includes("nodeimage-remote"),
    );
    await local.api("POST", "/api/v1/namespaces", { metadata: { name: "nodeimage-remote-node" } });
    const input = JSON.stringify({ apiVersion: "v1", kind: "List", items: objects });
    // Validation would have the API server build its whole OpenAPI document.
    await local.kubectl("create", "--validate=false", "-f", "-", { input });

    // What the kubelet would mount goes into one folder.
    const dir = scope.tempDir();
    const secrets = "/api/v1/namespaces/nodeimage-remote-node/secrets";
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
    // An earlier agent renewed the remote token, and the remote no longer takes the one in the kubeconfig.
    const client = await connect({ kubeconfig: join(dir, "kubeconfig") });
    const store = secretStore(client, { namespace: "nodeimage-remote-node", name: "nodeimage-remote-token" });
    await tokenAt(0.81, access, store);
    const kubeconfig = JSON.parse(readFileSync(access, "utf8"));
    const ended = (kubeconfig.users[0].user.token += "x");
    writeFileSync(access, JSON.stringify(kubeconfig));
    const stored = JSON.parse(await store.read(t.signal));
    await store.write(JSON.stringify({ ...stored, replaces: hash("sha256", ended) }), t.signal);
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
    await assert.rejects(client.request("GET", "/api/v1/secrets"), { status: 403 });
    await assert.rejects(client.request("GET", `${secrets}/remote-kubeconfig`), { status: 403 });
    await client.close();
  });

  test("renews its remote token late in its life, and prefers a new kubeconfig to what it stored", async () => {
    await remote.api("POST", accounts, { metadata: { name: "renewing" } });
    await remote.api("POST", "/api/v1/namespaces/nodeimage-remote/secrets", { metadata: { name: "anchor" } });
    const boundTo = { kind: "Secret", name: "anchor" };
    const first = await remote.serviceAccountToken("nodeimage-remote", "renewing", { boundTo });
    const kubeconfig = remote.writeKubeconfig({ token: first });
    const file = `${kubeconfig}-token.json`;
    assert.equal(await tokenAt(0.69, kubeconfig, fileStore(file)), first);

    const second = await tokenAt(0.81, kubeconfig, fileStore(file));
    const { iat, exp, jti, "kubernetes.io": subject } = claimsOf(second);
    assert.notEqual(jti, claimsOf(first).jti);
    assert.deepEqual([exp - iat, subject], [86_400, claimsOf(first)["kubernetes.io"]]);
    assert.equal(statSync(file).mode & 0o777, 0o600);
    assert.equal(await tokenAt(0, kubeconfig, fileStore(file)), second);

    const given = await remote.serviceAccountToken("nodeimage-remote", "renewing");
    assert.equal(await tokenAt(0, remote.writeKubeconfig({ token: given }), fileStore(file)), given);
  });

  test("gets no token from a cluster that would not accept it", async () => {
    await assert.rejects(joinToken(local, "hopeful"), /must run with --enable-bootstrap-token-auth/);
    assert.deepEqual((await local.api("GET", "/api/v1/namespaces/kube-system/secrets")).items, []);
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

  test("offers what the remote's nodes have free, once it may measure that", async (t) => {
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

  test("pre-pulls on the remote's nodes, and reports each image", async (t) => {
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
      Boolean(Date.parse(lease.spec.renewTime) > 0 && lease.metadata.annotations["nodeimage.dev/renew-time"]),
    );

    await applyImages(local, "puller", { [repository]: { tags: [{ tag: "absent" }, { tag: "x".repeat(129) }] } });
    const { status } = await untilObject(local, `${nodeImagesPath}/puller`, (each) => each.status.failed === 2);
    const [present, absent, invalid] = status.imageStatuses[repository].tags;
    assert.deepEqual(
      [present.phase, present.progress, present.message],
      ["Succeeded", 100, "2 of 2 remote nodes have it"],
    );
    assert.match(present.digest, /^sha256:/);
    assert.deepEqual([absent.reason, invalid.reason], ["NotFound", "InvalidReference"]);

    // Each image gets the logins of its own entries, and no others.
    const guarded = await startDistribution(own, { auth: "basic" });
    const [mine, theirs, lacking] = await Promise.all(
      ["mine", "theirs", "lacking"].map(async (name) =>
        (await guarded.push(`${name}:1`, sampleImage(name))).slice(0, -2),
      ),
    );
    const auths = { [guarded.host]: { username: account.username, password: account.password } };
    const unrelated = JSON.parse(dockerConfig("unrelated.test")).auths;
    await local.api("POST", "/api/v1/namespaces/nodeimage-system/secrets", {
      metadata: { name: "login" },
      type: "kubernetes.io/dockerconfigjson",
      stringData: { ".dockerconfigjson": JSON.stringify({ auths: { ...auths, ...unrelated } }) },
    });
    const tags = [{ tag: "1" }];
    await applyImages(local, "puller", {
      [mine]: { tags, pullSecrets: [{ name: "login" }] },
      [theirs]: { tags },
      [lacking]: { tags, pullSecrets: [{ name: "absent" }] },
    });
    const { imageStatuses } = (
      await untilObject(
        local,
        `${nodeImagesPath}/puller`,
        (each) => each.status.succeeded === 2 && each.status.failed === 2,
      )
    ).status;
    const outcomes = [mine, theirs, lacking].map((name) => imageStatuses[name].tags[0]);
    assert.deepEqual(
      outcomes.map(({ phase, reason }) => reason ?? phase),
      ["Succeeded", "Unauthorized", "SecretUnavailable"],
    );
    assert.match(outcomes[2].message, /nodeimage-system\/absent does not exist/);
    const logins = `/api/v1/namespaces/${remoteNamespace("puller", "pull secrets")}`;
    const { items: copies } = await remote.api("GET", `${logins}/secrets`);
    assert.deepEqual(
      copies.map(({ data }) => JSON.parse(atob(data[".dockerconfigjson"]))),
      [{ auths }],
    );

    await local.api("DELETE", `${caches}/models`);
    await applyImages(local, "puller", {});
    await untilObject(remote, caches, ({ items }) => items.length === 0);
    await untilObject(remote, logins, (namespace) => namespace.status.phase === "Terminating");
    assert.deepEqual((await remote.api("GET", `${logins}/secrets`)).items, []);
  });
});
