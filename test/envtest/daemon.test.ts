// The built daemon under its shipped role, with a real API server, a real registry and the native backend.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { daemonLeaseName } from "../../src/api/v1alpha1/index.ts";
import { startCluster } from "../support/cluster.ts";
import { applyImages, daemonKubeconfig, nodeImagesPath, startDaemon, watchNode } from "../support/daemon.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { hurry } from "../support/hurry.ts";
import { image, index, sampleImage } from "../support/image.ts";
import { attempt } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const shared = testScope();
const [cluster, registry] = await Promise.all([startCluster(shared), startRegistry(shared)]);
const kubeconfig = await daemonKubeconfig(cluster);

const images = { a: sampleImage("a"), b: sampleImage("b"), c: sampleImage("c"), big: sampleImage("big", 3 << 20) };
for (const [tag, each] of Object.entries(images)) await registry.push(`app:${tag}`, each);
await registry.push(
  "app:foreign",
  index([image([[{ name: "a" }]], { platform: { os: "plan9", architecture: "mips" } })]),
);

const has = assert.partialDeepStrictEqual;
const bigLayer = { kind: "blob", name: images.big.layers[0].digest };
const heldAt = 2 << 20;
const holds = (status, type) => status.conditions.some((each) => each.type === type && each.status === "True");

/** A node with a daemon of its own, which reaches the registry through a proxy of its own. */
async function startNode(t, name, { flags, env } = {}) {
  const scope = testScope(t);
  const proxy = await startFaultProxy(scope, registry.host);
  const dataDir = scope.tempDir();
  const app = `${proxy.host}/app`;
  const node = {
    scope,
    proxy,
    app,
    daemon: undefined,
    async start(options = {}) {
      node.daemon = await startDaemon(scope, kubeconfig, name, { dataDir, flags, env, ...options });
    },
    ...watchNode(cluster, name, app, () => node.daemon.stderr),
    /** Stops the big layer partway, until the returned function is called. */
    holdBigLayer() {
      const { promise, resolve } = Promise.withResolvers();
      proxy.inject(bigLayer, { holdAt: { offset: heldAt, until: promise } });
      return resolve;
    },
  };
  await node.start();
  return node;
}

function putSecret(name, config, { namespace = "nodeimage-system", key = ".dockerconfigjson" } = {}) {
  const secret = {
    apiVersion: "v1",
    kind: "Secret",
    metadata: { name },
    stringData: { [key]: JSON.stringify(config) },
  };
  const path = `/api/v1/namespaces/${namespace}/secrets/${name}?fieldManager=user`;
  return cluster.api("PATCH", path, secret, "application/apply-patch+yaml");
}

const password = "correct-horse";
const login = (host, secret = password) => ({ auths: { [host]: { username: "user", password: secret } } });

function requireLogin(proxy) {
  const refusal = { status: 401, headers: { "www-authenticate": 'Basic realm="test"' } };
  proxy.inject(({ headers }) => headers.authorization !== `Basic ${btoa(`user:${password}`)}`, refusal);
}

describe("the daemon", { concurrency: 4 }, () => {
  test("recovers by itself when a Secret is put right, and leaks no password", async (t) => {
    const node = await startNode(t, "rotated", { env: hurry("secrets") });
    requireLogin(node.proxy);
    await putSecret("rotated", login(node.proxy.host, "wrong-horse"));
    await node.apply([{ tag: "a" }], { pullSecrets: [{ name: "rotated" }] });
    const failed = await node.tag("a", { phase: "Failed", reason: "Unauthorized", attempts: 1 });
    await putSecret("rotated", login(node.proxy.host));
    const done = await node.tag("a", { phase: "Succeeded", attempts: 2, startTime: failed.startTime });
    assert.ok(Date.parse(done.completionTime) - Date.parse(failed.completionTime) < 44_000, "not by the slow retry");
    const events = await cluster.api("GET", "/api/v1/events");
    assert.doesNotMatch(JSON.stringify([failed, events, node.daemon.stderr]), new RegExp(`horse|${btoa("user:c")}`));
  });

  test("shows Waiting, byte progress and Succeeded, in the order of priority", async (t) => {
    const node = await startNode(t, "progress", { flags: ["--max-parallel-pulls", "1"] });
    const release = node.holdBigLayer();
    await node.apply([{ tag: "a" }, { tag: "big", priority: 2 }, { tag: "b", priority: 1 }]);
    const partway = await node.tag("big", { phase: "Pulling" }, ({ bytesDone }) => bytesDone > 0);
    assert.ok(partway.bytesDone <= heldAt + images.big.config.size && partway.progress < 70);
    assert.ok(partway.bytesTotal >= images.big.layers[0].size);
    has((await node.get()).status, { desired: 3, pulling: 3, waiting: 2, succeeded: 0, failed: 0, backend: "native" });
    assert.equal(await node.daemon.metric("nodeimage_pull_queue_depth"), 2);

    release();
    await cluster.kubectl("wait", "--for=condition=Ready", "--timeout=60s", "nodeimage/progress");
    has((await node.get()).status, { desired: 3, pulling: 0, waiting: 0, succeeded: 3 });
    const { digest, config } = images.big;
    has(await node.tag("big", {}), { progress: 100, attempts: 1, method: "stream", digest, imageID: config.digest });
    const asked = node.proxy.matching(({ kind, name }) => kind === "manifest" && name in images);
    assert.deepEqual([...new Set(asked.map(({ name }) => name))], ["big", "b", "a"]);
    assert.equal(await node.daemon.metric('nodeimage_pulls_total{result="succeeded",reason="Pulled"}'), 3);
    assert.equal(await node.daemon.metric('nodeimage_pull_duration_seconds_count{result="succeeded"}'), 3);
    assert.ok((await node.daemon.metric("nodeimage_pulled_bytes_total")) > 3 << 20);
  });

  test("fails only the entry that is bad, and says what to do", async (t) => {
    const node = await startNode(t, "bad-input");
    const locked = await startFaultProxy(node.scope, registry.host);
    requireLogin(locked);
    await putSecret("shapeless", { user: password }, { key: "config" });
    await putSecret("elsewhere", login("other.test"));
    await putSecret("private", login(locked.host), { namespace: "default" });
    const needing = (secret) => ({ pullSecrets: [secret], tags: [{ tag: "a" }] });
    const cases = [
      [`${node.proxy.host}/not..a..name`, { tags: [{ tag: "a" }] }, "InvalidReference", /joined by/],
      [`${node.proxy.host}/absent`, { tags: [{ tag: "v9" }] }, "NotFound", /v9/],
      [`${registry.host}/app`, { tags: [{ tag: "foreign" }] }, "PlatformMismatch", /plan9/],
      [
        `${locked.host}/one`,
        needing({ name: "absent" }),
        "SecretUnavailable",
        /nodeimage-system\/absent does not exist/,
      ],
      [`${locked.host}/two`, needing({ name: "shapeless" }), "SecretUnavailable", /no \.dockerconfigjson/],
      [`${locked.host}/three`, needing({ name: "elsewhere" }), "SecretUnavailable", /no entry for 127\.0\.0\.1/],
      [`${locked.host}/four`, needing({ namespace: "default", name: "private" }), "SecretUnavailable", /may not read/],
      [`${locked.host}/five`, { tags: [{ tag: "a" }] }, "Unauthorized", /127\.0\.0\.1/],
    ];
    await applyImages(cluster, "bad-input", {
      ...Object.fromEntries(cases),
      [node.app]: needing({ name: "elsewhere" }),
    });
    const status = await node.status("every entry to finish", (each) => holds(each, "Stalled"));
    has(status, { succeeded: 1, failed: cases.length });
    for (const [repository, , reason, message] of cases) {
      const [tag] = status.imageStatuses[repository].tags;
      has(tag, { phase: "Failed", reason, attempts: 1 });
      assert.match(tag.message, message);
    }
    await until("an Event", async () => {
      const { items } = await cluster.api("GET", "/api/v1/events?fieldSelector=involvedObject.name=bad-input");
      return items.some(({ type, reason }) => type === "Warning" && reason === "PlatformMismatch");
    });
  });

  test("resumes after SIGKILL, writes nothing after a restart at rest, and notices a new machine", async (t) => {
    const node = await startNode(t, "restarted");
    const release = node.holdBigLayer();
    await node.apply([{ tag: "big" }]);
    const before = await node.tag("big", { phase: "Pulling" }, ({ bytesDone }) => bytesDone > 0);
    await node.daemon.stop("SIGKILL");
    const servedBefore = node.proxy.bytesServed(bigLayer);
    release();
    await node.start();
    await node.tag("big", { phase: "Succeeded", attempts: 1, startTime: before.startTime });
    assert.ok(node.proxy.bytesServed(bigLayer) - servedBefore < images.big.layers[0].size);

    const atRest = await node.get();
    const requests = node.proxy.requests.length;
    assert.equal(await node.daemon.stop(), 0);
    await node.start();
    assert.equal(await node.daemon.stop(), 0);
    assert.deepEqual([await node.get(), node.proxy.requests.length], [atRest, requests]);

    const served = node.proxy.bytesServed(bigLayer);
    await node.start({ dataDir: node.scope.tempDir() });
    await until("the layer to be fetched", () => node.proxy.bytesServed(bigLayer) >= served + (3 << 20));
    await node.tag("big", { phase: "Succeeded" });
  });

  test("cancels the pull of a removed entry, and pulls it when it comes back", async (t) => {
    const node = await startNode(t, "cancelled");
    const release = node.holdBigLayer();
    await node.apply([{ tag: "big" }]);
    await node.tag("big", { phase: "Pulling" }, (tag) => tag.bytesDone > 1 << 19);
    await applyImages(cluster, "cancelled", {});
    await until("the download to end", () => node.proxy.matching({ open: true }).length === 0);
    assert.equal((await node.status("Ready", (status) => holds(status, "Ready"))).imageStatuses, undefined);
    release();
    await node.apply([{ tag: "big" }]);
    has(await node.tag("big", { phase: "Succeeded" }), { attempts: 1, imageID: images.big.config.digest });
  });

  test("follows a moved tag only for a new version or Always, and pulls two spellings once", async (t) => {
    const node = await startNode(t, "versions");
    await registry.push("app:moving", images.a);
    await node.apply([{ tag: "moving" }]);
    await node.tag("moving", { phase: "Succeeded", digest: images.a.digest });
    await registry.push("app:moving", images.b);

    const requests = node.proxy.requests.length;
    await cluster.api("DELETE", `${nodeImagesPath}/versions`);
    await node.apply([{ tag: "moving" }]);
    await node.tag("moving", { phase: "Succeeded", method: "present", digest: images.a.digest });
    assert.equal(node.proxy.requests.length, requests);

    await node.apply([{ tag: "moving", version: 1 }]);
    has(await node.tag("moving", { phase: "Succeeded" }), { version: 1, digest: images.b.digest });
    await registry.push("app:moving", images.c);
    await node.apply([{ tag: "moving", version: 1, imagePullPolicy: "Always" }]);
    has(await node.tag("moving", { phase: "Succeeded" }), { digest: images.c.digest });

    await node.apply([{ tag: images.big.digest }, { tag: `big@${images.big.digest}` }]);
    await node.status("both spellings", ({ succeeded }) => succeeded === 2);
    assert.equal(await node.daemon.metric('nodeimage_pulls_total{result="succeeded",reason="Pulled"}'), 4);
  });

  test("ends a pull that hangs at its timeout or deadline, and waits out a rate limit", async (t) => {
    const node = await startNode(t, "limits");
    const limited = await startFaultProxy(node.scope, registry.host);
    const lift = limited.inject({}, { status: 429, headers: { "retry-after": "1" } });
    node.proxy.inject({}, { hold: new Promise(() => {}) });
    const tags = [
      { tag: "a", pullPolicy: { timeoutSeconds: 1, backoffLimit: 1 } },
      { tag: "b", pullPolicy: { activeDeadlineSeconds: 2 } },
    ];
    const patient = `${limited.host}/app`;
    const waiter = { tags: [{ tag: "c", pullPolicy: { backoffLimit: 0 } }] };
    await applyImages(cluster, "limits", { [node.app]: { tags }, [patient]: waiter });
    await node.tag("a", { phase: "Failed", reason: "Timeout", attempts: 2 });
    await node.tag("b", { phase: "Failed", reason: "DeadlineExceeded", attempts: 1 });
    const waiting = await node.status("the limit", (s) => s.imageStatuses[patient].tags[0].reason === "RateLimited");
    has(waiting.imageStatuses[patient].tags[0], { phase: "Waiting", attempts: 0 });
    lift();
    const done = await node.status("the limit to pass", ({ succeeded }) => succeeded === 1);
    has(done.imageStatuses[patient].tags[0], { phase: "Succeeded", attempts: 1 });
  });

  test("holds a Lease that its Node owns, and takes back NodeNotResponding", async (t) => {
    const path = `/apis/coordination.k8s.io/v1/namespaces/nodeimage-system/leases/${daemonLeaseName("alive")}`;
    const node = await startNode(t, "alive", { env: hurry("lease") });
    await node.apply([]);
    const lease = await until("the Lease", () => cluster.api("GET", path));
    has(lease.spec, { holderIdentity: "alive", leaseDurationSeconds: 60 });
    assert.deepEqual(lease.metadata.labels, { "nodeimage.dev/role": "daemon" });

    const { metadata } = await cluster.api("POST", "/api/v1/nodes", { metadata: { name: "alive" } });
    const { conditions } = await node.status("Ready", (status) => holds(status, "Ready"));
    const dead = conditions.map((each) => ({
      ...each,
      status: each.type === "Stalled" ? "True" : "False",
      reason: "NodeNotResponding",
    }));
    await cluster.api("PATCH", `${nodeImagesPath}/alive/status`, { status: { conditions: dead } });
    await node.status("Ready again", (status) => holds(status, "Ready"));

    const renewed = await until("a renewal", async () => {
      const current = await cluster.api("GET", path);
      return current.metadata.ownerReferences[0].kind === "Node" && current;
    });
    has(renewed.metadata.ownerReferences, [{ kind: "Node", uid: metadata.uid }]);
    assert.ok(renewed.spec.renewTime > lease.spec.renewTime);
  });

  test("refuses bad flags, and names them", async () => {
    const cases = [[], ["--node-name", "Not_A_Node"], ["--node-name", "a", "--max-parallel-pulls", "0"]];
    for (const flags of cases) {
      const args = [nodeimage, "daemon", "--kubeconfig", kubeconfig, ...flags];
      const { code, stderr } = await attempt(process.execPath, args, { env: { NODE_NAME: undefined } });
      assert.equal(code, 2);
      assert.ok(stderr.includes(flags.at(-2) ?? "--node-name"), stderr);
    }
  });
});

test("a pull goes on while the API server is away, and the status catches up", async (t) => {
  const node = await startNode(t, "outage");
  const release = node.holdBigLayer();
  await node.apply([{ tag: "big" }]);
  await node.tag("big", { phase: "Pulling" });
  await cluster.stopApiServer();
  release();
  await until("the pull to end", async () => (await node.daemon.metric('nodeimage_images{phase="Succeeded"}')) === 1);
  await cluster.startApiServer();
  await node.tag("big", { phase: "Succeeded", attempts: 1 });
});
