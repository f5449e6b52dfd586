import assert from "node:assert/strict";
import { once } from "node:events";
import { copyFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import net from "node:net";
import { join } from "node:path";
import { describe, test } from "node:test";
import { configMaps, events, leases } from "../../src/kube/builtin.ts";
import { Cache } from "../../src/kube/cache.ts";
import { connect, KubeClient } from "../../src/kube/client.ts";
import { Election } from "../../src/kube/election.ts";
import { EventRecorder } from "../../src/kube/events.ts";
import { listWatch } from "../../src/kube/list-watch.ts";
import { createLogger } from "../../src/telemetry/logger.ts";
import { aborted, systemClock } from "../../src/time/clock.ts";
import { startApiProxy } from "../support/api-proxy.ts";
import { ManualClock } from "../support/clock.ts";
import { startCluster } from "../support/cluster.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const cluster = await startCluster(scope, { crds: false });
const log = createLogger("silent");
const admin = await clientFor(cluster.kubeconfig);
await cluster.kubectl(
  "create",
  "clusterrolebinding",
  "test",
  "--clusterrole=cluster-admin",
  "--serviceaccount=default:test",
);
await cluster.api("POST", "/api/v1/namespaces/default/serviceaccounts", { metadata: { name: "test" } });
const token = await cluster.serviceAccountToken("default", "test");

async function clientFor(kubeconfig, options = {}) {
  const client = await connect({ kubeconfig, ...options });
  scope.defer(() => client.close());
  return client;
}

async function proxied({ http1, ...options } = {}) {
  const proxy = await startApiProxy(scope, cluster, { http1 });
  return { proxy, client: await clientFor(cluster.writeKubeconfig({ token }, proxy), options) };
}

function inBackground(t, run) {
  const stop = new AbortController();
  const running = run(stop.signal);
  const end = () => (stop.abort(), running);
  t.after(end);
  return end;
}

const put = (set, name, value = "1") =>
  admin.apply(
    configMaps,
    { metadata: { namespace: "default", name: `${set}-${name}`, labels: { set } }, data: { value } },
    { fieldManager: "test" },
  );
const isList = ({ watch, query }) => !watch && "limit" in query;

async function startCache(t, client, set, options = {}) {
  const backoff = { initialMs: 10, maxMs: 100 };
  const cache = new Cache(client, configMaps, { labelSelector: `set=${set}`, log, backoff, ...options });
  inBackground(t, (signal) => cache.run(signal));
  await until("the watch to open", () => cache.watchingSince);
  return cache;
}

describe("the client", { concurrency: true }, () => {
  test("preconditions hold, and failures are typed", async () => {
    const { metadata } = await put("crud", "a");
    await admin.patch(configMaps, metadata, { data: { value: "2" } });
    await assert.rejects(admin.replace(configMaps, { metadata }), { status: 409, reason: "Conflict" });
    await assert.rejects(admin.delete(configMaps, metadata, { preconditions: { uid: "other" } }), { status: 409 });
    assert.deepEqual(
      [await admin.delete(configMaps, metadata), await admin.delete(configMaps, metadata)],
      [true, false],
    );
    assert.equal(await admin.find(configMaps, "default/crud-a"), undefined);
    await assert.rejects(admin.get(configMaps, "default/.."), /not a valid Kubernetes name/);
  });

  test("a token file is read again when its token is refused", async () => {
    const tokenFile = join(cluster.dir, "token");
    writeFileSync(tokenFile, "stale");
    const client = await clientFor(cluster.writeKubeconfig({ tokenFile }));
    await assert.rejects(client.list(leases), { status: 401 });
    await client.credentials();
    writeFileSync(tokenFile, `${token}\r\n`);
    assert.ok(await client.list(leases));
  });

  test("an exec plugin signs in, and runs again when its token is refused", async () => {
    const apiVersion = "client.authentication.k8s.io/v1";
    const output = join(cluster.dir, "plugin-output");
    const issue = (token) => writeFileSync(output, JSON.stringify({ apiVersion, status: { token } }));
    issue("revoked");
    const client = await clientFor(cluster.writeKubeconfig({ exec: { apiVersion, command: "cat", args: [output] } }));
    issue(token);
    assert.ok(await client.list(leases));
  });

  test("a rotated certificate is used within a minute, and a watch on the old one goes on", async (t) => {
    const [cert, key] = ["cert", "key"].map((name) => join(cluster.dir, `rotating-${name}`));
    async function issue(name) {
      const pair = await cluster.authority.issue(name, { groups: ["system:masters"] });
      copyFileSync(pair.cert, cert);
      copyFileSync(pair.key, key);
    }
    await issue("first");
    const clock = new ManualClock();
    const client = await clientFor(cluster.writeKubeconfig({ "client-certificate": cert, "client-key": key }), {
      clock,
    });
    const cache = await startCache(t, client, "rotated");
    await issue("second");
    await clock.advance(61_000);
    const review = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", { body: {} });
    assert.equal(review.status.userInfo.username, "second");
    await put("rotated", "a");
    await until("the change", () => cache.size === 1);
  });

  test("tls-server-name is the name that the certificate must have", async (t) => {
    function listAs(name) {
      const client = new KubeClient({ ...admin.access, cluster: { ...admin.access.cluster, "tls-server-name": name } });
      t.after(() => client.close());
      return client.list(leases);
    }
    assert.ok(await listAs("kubernetes.default.svc"));
    await assert.rejects(listAs("other.test"), /cannot reach the API server.*other\.test/);
  });

  test("proxy-url is used", async (t) => {
    const targets = [];
    const tunnel = createServer().on("connect", ({ url }, socket) => {
      targets.push(url);
      socket.write("HTTP/1.1 200 OK\r\n\r\n");
      socket
        .on("error", () => {})
        .pipe(net.connect(cluster.port, "127.0.0.1").on("error", () => {}))
        .pipe(socket);
    });
    await once(tunnel.listen(0, "127.0.0.1"), "listening");
    const through = { ...admin.access.cluster, "proxy-url": `http://127.0.0.1:${tunnel.address().port}` };
    const client = new KubeClient({ ...admin.access, cluster: through });
    t.after(() => (tunnel.close(), client.close()));
    await client.list(leases);
    assert.deepEqual(targets, [`127.0.0.1:${cluster.port}`]);
  });

  test("a repeated Event raises a count, and a flood is cut off", async () => {
    const object = await put("events", "a");
    const recorder = new EventRecorder({ client: admin, component: "test", log, clock: new ManualClock() });
    for (let i = 0; i < 3; i++) recorder.record(object, "Warning", "Same", "again");
    for (let i = 0; i < 100; i++) recorder.record(object, "Normal", "Flood", `number ${i}`);
    await recorder.close(new AbortController().signal);
    const stored = (reason) => admin.list(events, { fieldSelector: `reason=${reason}` });
    assert.deepEqual(
      (await stored("Same")).map(({ count }) => count),
      [3],
    );
    assert.equal((await stored("Flood")).length, 25);
  });

  test("an Event is forgotten when it has not been repeated for ten minutes", async () => {
    const object = await put("events", "b");
    const clock = new ManualClock();
    const recorder = new EventRecorder({ client: admin, component: "test", log, clock });
    for (const minutes of [0, 9, 9, 11]) {
      await clock.advance(minutes * 60_000);
      recorder.record(object, "Normal", "Rare", "again");
    }
    await recorder.close(new AbortController().signal);
    const counts = (await admin.list(events, { fieldSelector: "reason=Rare" })).map(({ count }) => count);
    assert.deepEqual(new Set(counts), new Set([3, 1]));
  });
});

describe("a cache", { concurrency: true }, () => {
  test("lists in pages, and keeps an index of metadata alone", async (t) => {
    await Promise.all([1, 2, 3, 4, 5].map((name) => put("paged", name)));
    const { proxy, client } = await proxied();
    const cache = await startCache(t, client, "paged", { pageSize: 2, metadataOnly: true });
    const inSet = cache.index(({ metadata }) => [metadata.labels.set]);
    assert.deepEqual([inSet("paged").length, proxy.requests.filter(isList).length], [5, 3]);
    assert.deepEqual(Object.keys(cache.list()[0]).sort(), ["apiVersion", "kind", "metadata"]);
    await admin.patch(configMaps, "default/paged-1", { metadata: { labels: { set: "other" } } });
    await until("the object to leave", () => inSet("paged").length === 4);
  });

  const expired = JSON.stringify({ type: "ERROR", object: { kind: "Status", code: 410, message: "too old" } });
  for (const [set, fault, lists] of [
    ["410", { status: 410 }, 2],
    ["410-event", { status: 200, body: `${expired}\n` }, 2],
    ["429", { status: 429, headers: { "retry-after": "1" } }, 1],
    ["503", { status: 503, body: "<html>" }, 1],
    ["reset", { reset: true }, 1],
    ["cut-event", { status: 200, body: '{"type":"ADD' }, 1],
  ]) {
    test(`misses no change over a ${set}`, async (t) => {
      await Promise.all([put(set, "kept"), put(set, "changed"), put(set, "deleted")]);
      const { proxy, client } = await proxied();
      const cache = await startCache(t, client, set);
      const changes = [];
      cache.onChange((current, previous, key) => previous && changes.push([key, current?.data.value]));
      const { promise: hold, resolve } = Promise.withResolvers();
      proxy.inject(({ watch }) => watch, { ...fault, hold }, { times: 1 });
      proxy.cut();
      await put(set, "changed", "2");
      await admin.delete(configMaps, `default/${set}-deleted`);
      resolve();
      await until("both changes", () => changes.length >= 2);
      assert.deepEqual(changes, [
        [`default/${set}-changed`, "2"],
        [`default/${set}-deleted`, undefined],
      ]);
      assert.equal(proxy.requests.filter(isList).length, lists);
    });
  }

  for (const [set, connection, options] of [
    ["pings", { pingIntervalMs: 500 }, {}],
    ["silence", { http1: true }, { silenceMs: 1000 }],
  ]) {
    test(`finds a dead connection by ${set}`, async (t) => {
      const { proxy, client } = await proxied(connection);
      const cache = await startCache(t, client, set, options);
      proxy.silence();
      await put(set, "a");
      await until("the change", () => cache.size === 1, { timeoutMs: 20_000 });
    });
  }

  test("does not back off from a watch that is only quiet", async (t) => {
    const options = { labelSelector: "set=quiet", silenceMs: 500, backoff: { initialMs: 10, maxMs: 10_000 } };
    const pauses = [];
    for await (const seen of listWatch(admin, configMaps, options, systemClock, t.signal)) {
      if (seen.type === "failed" && pauses.push(seen.retryInMs) === 3) break;
    }
    assert.ok(Math.max(...pauses) <= 10, pauses.join());
  });

  test("lists again when the server comes back with older versions, as from a backup", async (t) => {
    await put("restored", "a");
    const { proxy, client } = await proxied();
    const beforeRestore = JSON.stringify({ items: [], metadata: { resourceVersion: "1000000000" } });
    proxy.inject(isList, { status: 200, body: beforeRestore }, { times: 1 });
    proxy.inject(({ watch }) => watch, { status: 503 }, { times: 1 });
    const cache = await startCache(t, client, "restored", { silenceMs: 500 });
    await until("what the backup holds", () => cache.size === 1);
  });

  test("shows a remembered write at once, and a late watch never takes it back", async (t) => {
    await put("own", "a", "1");
    const { proxy, client } = await proxied();
    const cache = await startCache(t, client, "own");
    const values = [];
    cache.onChange((current) => values.push(current.data.value));
    proxy.silence();
    await put("own", "a", "2");
    cache.remember(await put("own", "a", "3"));
    assert.deepEqual(values, ["1", "3"]);
    await put("own", "a", "4");
    proxy.cut();
    await until("the last change", () => values.includes("4"));
    assert.deepEqual(values, ["1", "3", "4"]);
  });
});

test("a leader that is cut off stops before another leads, within 20 s, and stands again", async (t) => {
  const clock = new ManualClock();
  const history = [];
  const stand = (identity, client) => {
    const election = new Election({ client, lease: { namespace: "default", name: "leader" }, identity, log, clock });
    const lead = async (term) => {
      history.push(`${identity} leads`);
      await aborted(term);
      history.push(`${identity} stops`);
    };
    return inBackground(t, (signal) => election.run(lead, signal));
  };
  const { proxy, client } = await proxied();
  stand("a", client);
  await until("a to lead", () => history.length === 1);
  const lift = proxy.inject(() => true, { status: 503 });
  const stopB = stand("b", admin);
  // Time moves only while every candidate waits on the clock. A leader also has a timer for its deadline.
  const advanceUntil = (entries, candidates) =>
    until(`entry ${entries} of the history`, async () => {
      if (history.length >= entries) return true;
      if (clock.pendingTimers >= candidates + (history.length % 2)) await clock.advance(1000);
    });
  await advanceUntil(3, 2);
  assert.deepEqual(history, ["a leads", "a stops", "b leads"]);
  assert.equal(clock.monotonic(), 15_000);

  lift();
  await stopB();
  await advanceUntil(5, 1);
  assert.deepEqual(history.slice(3), ["b stops", "a leads"]);
  assert.ok(clock.monotonic() < 25_000, "a released Lease is taken without waiting for it to expire");
});
