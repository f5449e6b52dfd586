// The route that a pull takes on a real containerd, and when the runtime takes over.
import assert from "node:assert/strict";
import { once } from "node:events";
import { appendFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { dirname } from "node:path";
import { pipeline } from "node:stream";
import { test } from "node:test";
import { parse, stringify } from "smol-toml";
import { foldersOutOfSight } from "../../src/images/containerd/setup.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { artifact, titled } from "../support/artifact.ts";
import { dockerConfig, startDistribution } from "../support/distribution.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { image, index, sampleImage } from "../support/image.ts";
import { startContainerd } from "../support/lab/containerd.ts";
import { isolate } from "../support/lab/isolate.ts";
import { lookInto, openFastPath } from "../support/lab/runtime.ts";
import { createAuthority } from "../support/pki.ts";
import { run } from "../support/process.ts";
import { attemptPull } from "../support/pulling.ts";
import { startClient } from "../support/registry-client.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const [registry, containerd] = await Promise.all([startRegistry(scope), startContainerd(scope)]);
const [node, fast] = [await lookInto(scope, containerd), openFastPath(scope, containerd)];
const fromContainerd = ({ headers }) => headers["user-agent"].startsWith("containerd");

/** An image of its own, at an origin and a mirror. */
async function publish(t, tag) {
  const manifest = sampleImage(tag);
  const [origin, mirror] = await Promise.all([0, 1].map(() => startFaultProxy(testScope(t), registry.host)));
  return { manifest, origin, mirror, name: origin.through(await registry.push(`app:${tag}`, manifest)) };
}

/** Pulls, and gives the reason why the runtime did it. */
async function pullByRuntime(name) {
  assert.equal((await fast.pull(name)).method, "runtime");
  assert.equal(fast.notices.at(-1).reason, "PulledByRuntime");
  assert.deepEqual(await node.leftovers(), []);
  return fast.notices.at(-1).message;
}

test("a rewritten image gets the records and labels of containerd's own pull, also when its tag moves", async (t) => {
  const own = testScope(t);
  const [ours, theirs] = await Promise.all(["ours", "theirs"].map((name) => startContainerd(own, { name })));
  const origin = `http://${registry.host}`;
  ours.setHosts("origin.test", { host: { [origin]: { rewrite: { "^team/(.*)": "project/team/$1" } } } });
  theirs.routeTo("origin.test", origin);
  const [here, there, puller] = [await lookInto(own, ours), await lookInto(own, theirs), openFastPath(own, ours)];
  const elsewhere = image([[{ name: "other" }]], { platform: { os: "linux", architecture: "s390x" } });
  for (const manifest of [index([elsewhere, sampleImage("first")]), sampleImage("second")]) {
    await registry.push("project/team/app:v1", manifest);
    const { method, digest } = await puller.pull("origin.test/team/app:v1");
    assert.deepEqual([method, digest], ["stream", manifest.digest]);
    await registry.push("team/app:v1", manifest);
    await there.pull("origin.test/team/app:v1");
    assert.deepEqual(await here.everything(), await there.everything());
  }
  assert.equal((await puller.pull("origin.test/team/app:v1")).method, "present");
});

test("the runtime pulls through a mirror whose ca file only it can read", async (t) => {
  const { origin, name } = await publish(t, "ca");
  const authority = await createAuthority(scope.tempDir());
  const { cert, key } = await authority.issue("mirror", { hosts: ["127.0.0.1"] });
  const mirror = await startFaultProxy(testScope(t), registry.host, {
    tls: { cert: readFileSync(cert), key: readFileSync(key) },
  });
  // Each process finds another file here, as the daemon's container and the node would.
  writeFileSync("/run/mirror-ca.pem", readFileSync(authority.cert));
  const ca = `/proc/self/cwd/run/mirror-ca.pem`;
  const node = await inFolder("/", () => startContainerd(testScope(t), { name: "k3s" }));
  node.setHosts(origin.host, { host: { [mirror.origin]: { ca } } });
  const puller = openFastPath(testScope(t), node);
  await lookInto(testScope(t), node);
  assert.equal((await puller.pull(name)).method, "runtime");
  assert.match(puller.notices[0].message, /because cannot read .*mirror-ca\.pem/);
  assert.ok(mirror.requests.length > 0 && mirror.requests.every(fromContainerd));
  assert.deepEqual(origin.requests, []);
});

async function inFolder(folder, action) {
  const before = process.cwd();
  process.chdir(folder);
  return action().finally(() => process.chdir(before));
}

test("the runtime pulls when hosts.toml has a key that we do not know, and we send nothing", async (t) => {
  const { origin, mirror, name } = await publish(t, "unknown");
  containerd.setHosts(origin.host, { host: { [mirror.origin]: { dynamic_scheme: true } } });
  assert.match(await pullByRuntime(name), /the key "dynamic_scheme" in .*hosts\.toml/);
  assert.ok(mirror.requests.length > 0 && mirror.requests.every(fromContainerd));
  assert.deepEqual(origin.requests, []);
});

test("the runtime pulls when only our proxy is unusable", async (t) => {
  await registry.push("proxied:v1", sampleImage("proxied"));
  appendFileSync("/etc/hosts", "127.0.0.1 proxied.test\n");
  containerd.routeTo("proxied.test", `http://${registry.host.replace("127.0.0.1", "proxied.test")}`);
  const puller = openFastPath(testScope(t), containerd, { registry: { environment: { HTTP_PROXY: "127.0.0.1:9" } } });
  assert.equal((await puller.pull("proxied.test/proxied:v1")).method, "runtime");
  assert.match(puller.notices[0].message, /cannot reach the proxy/);
});

test("the runtime pulls through a mirror that refuses only us, and we pass it over if the runtime cannot pull", async (t) => {
  const { origin, mirror, name } = await publish(t, "picky");
  containerd.setHosts(origin.host, { server: origin.origin, host: { [mirror.origin]: {} } });
  mirror.inject((request) => !fromContainerd(request), { status: 400 });
  assert.match(await pullByRuntime(name), /400 Bad Request/);
  assert.deepEqual(origin.requests, []);

  const model = origin.through(await registry.push("app:model", artifact([titled("weights")])));
  assert.equal((await fast.pull(model)).method, "stream");
});

test("a private pull passes over a dead mirror, and an outage or a refusal keeps its reason", async (t) => {
  const { origin, name } = await publish(t, "private");
  containerd.setHosts(origin.host, { server: origin.origin, host: { "http://gone.test": {} } });
  for (const [status, reason] of [
    [503, "RegistryUnavailable"],
    [401, "Unauthorized"],
    [403, "Unauthorized"],
  ]) {
    const lift = origin.inject({}, { status });
    await assert.rejects(fast.pull(name, { private: true }), { reason });
    lift();
  }
  assert.equal((await fast.pull(name, { private: true })).method, "stream");
  assert.deepEqual(origin.matching(fromContainerd), []);
});

test("the runtime pulls through a proxy that only it has, and is left alone for a while once it fails too", async (t) => {
  const own = testScope(t);
  const proxy = await startFaultProxy(own, registry.host);
  proxy.inject({}, ({ path }) => ({ path }));
  const binary = `${own.tempDir()}/containerd`;
  writeFileSync(binary, `#!/bin/sh\nHTTP_PROXY=${proxy.origin} exec containerd "$@"\n`, { mode: 0o755 });
  const runtime = await startContainerd(own, { name: "proxied", binary });
  await lookInto(own, runtime);
  appendFileSync("/etc/hosts", "127.0.0.1 walled.test\n");
  runtime.routeTo("walled.test", "http://walled.test:9");
  const puller = openFastPath(own, runtime);
  for (const tag of ["v1", "v2"]) {
    await registry.push(`walled:${tag}`, sampleImage(`walled ${tag}`));
    assert.equal((await puller.pull(`walled.test/walled:${tag}`)).method, "runtime");
  }
  const failure = { reason: "RegistryUnavailable", message: /HTTPS_PROXY/ };
  await assert.rejects(puller.pull("walled.test/walled:v3", { private: true }), failure);
  proxy.inject({}, { status: 502 });
  await assert.rejects(puller.pull("walled.test/walled:v3"), failure);
  const asked = proxy.requests.length;
  await assert.rejects(puller.pull("walled.test/walled:v4"), failure);
  assert.equal(proxy.requests.length, asked);
});

test("a host that drops our connections is waited for once", async (t) => {
  for (const command of [
    "link add wall type veth peer wall-end",
    "addr add 198.51.100.1/24 dev wall",
    "link set wall up",
    "link set wall-end up",
    "neigh add 198.51.100.9 lladdr 02:00:00:00:00:09 dev wall",
  ]) {
    await run("ip", command.split(" "));
  }
  containerd.setHosts("dropped.test", { server: "http://198.51.100.9", dial_timeout: "50ms" });
  const client = startClient(testScope(t), { hostsDirs: [containerd.hostsDir] });
  await assert.rejects(client.pull("dropped.test/app:v1"), /no connection within.*HTTPS_PROXY/);
  assert.equal(client.log.filter((line) => line.includes("a registry request failed")).length, 1);
});

test("a hosts folder that a pod lacks is empty only inside a mount", () => {
  // In the lab, /etc/containerd is a mount and /opt is not.
  for (const [configPath, inPod, hidden] of [
    ["/opt/certs.d", true, ["/opt/certs.d"]],
    ["/opt/certs.d", false, []],
    ["/etc/containerd/none/certs.d:/opt/certs.d", true, ["/opt/certs.d"]],
    ["/etc/containerd/certs.d:/etc/docker/certs.d", true, []],
    ["/etc/containerd/certs.d:/etc/docker/certs.d", false, []],
    ["/etc/containerd/certs.d:/none/certs.d", false, ["/none/certs.d"]],
  ]) {
    assert.deepEqual(foldersOutOfSight(configPath, inPod), hidden, configPath);
  }
});

for (const [what, match, fault, reason] of [
  ["a rate limit", {}, { status: 429 }, "RateLimited"],
  ["an outage", {}, { status: 503 }, "RegistryUnavailable"],
  ["resets", { kind: "blob" }, { reset: true }, "RegistryUnavailable"],
  ["a corrupt layer", { kind: "blob" }, { flipAt: 900 }, "DigestMismatch"],
]) {
  test(`the runtime gets no try after ${what}`, async (t) => {
    const { origin, name } = await publish(t, what.replaceAll(" ", "-"));
    origin.inject(match, fault);
    await assert.rejects(fast.pull(name), { reason });
    assert.deepEqual(origin.matching(fromContainerd), []);
  });
}

test("the kubelet's own config.json logs in both us and the runtime", async (t) => {
  const secured = await startDistribution(testScope(t), { auth: "basic" });
  mkdirSync("/var/lib/kubelet", { recursive: true });
  writeFileSync("/var/lib/kubelet/config.json", dockerConfig(secured.host));
  for (const [backend, method] of Object.entries({ containerd: "stream", cri: "runtime" })) {
    const name = await secured.push(`private:${backend}`, sampleImage(backend));
    const { code, stdout, stderr } = await attemptPull([name, "--backend", backend, "-o", "json"]);
    assert.equal(code, 0, stderr);
    assert.equal(JSON.parse(stdout)[0].method, method);
  }
});

const [older, images] = ["io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images"];
const hostsIn = (path, more = {}) => ({ ...more, registry: { config_path: path } });
let routed = 0;

/** `hosts` is the hosts.toml in /etc/mirrored. Gives who asked the mirror. */
async function askersOfMirror(t, runtime, hosts = (mirror) => ({ host: { [mirror]: {} } })) {
  const { origin, mirror, name } = await publish(t, `routed-${routed++}`);
  const file = `/etc/mirrored/${origin.host}/hosts.toml`;
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, stringify(hosts(mirror.origin)));
  await lookInto(testScope(t), runtime);
  assert.equal((await openFastPath(testScope(t), runtime).pull(name)).method, "stream");
  return { us: mirror.requests.some((each) => !fromContainerd(each)), it: mirror.requests.some(fromContainerd) };
}

test("containerd 1 and we agree on a hosts.toml with only a server", async (t) => {
  const config = { plugins: { [older]: hostsIn("/etc/mirrored") } };
  const runtime = await startContainerd(testScope(t), { version: 1, name: "one", config });
  const { us, it } = await askersOfMirror(t, runtime, (server) => ({ server }));
  assert.equal(us, it);
});

test("containerd 2 and we agree on which of its settings count", async (t) => {
  const runtime = await startContainerd(testScope(t), { version: 2, name: "two" });
  const { plugins, ...base } = parse(readFileSync(runtime.configFile, "utf8"));
  const { [images]: _, "io.containerd.transfer.v1.local": __, ...others } = plugins;
  const answers = new Set();
  for (const [version, tables, dropIn] of [
    [3, { [images]: hostsIn("/etc/mirrored") }],
    [3, { [older]: hostsIn("/etc/mirrored") }],
    [2, { [older]: hostsIn("/etc/mirrored"), [images]: hostsIn("/etc/other") }],
    [1, { cri: hostsIn("/etc/mirrored") }],
    [3, { [images]: hostsIn("/etc/other") }, { version: 2, plugins: { [older]: hostsIn("/etc/mirrored") } }],
    [3, { "io.containerd.transfer.v1.local": { config_path: "/etc/mirrored" } }],
    [3, { [images]: hostsIn("/etc/other:/etc/mirrored") }],
    [3, { [images]: hostsIn("/etc/other:/etc/mirrored", { use_local_image_pull: true }) }],
  ]) {
    writeFileSync("/etc/two/drop-in.toml", stringify(dropIn ?? {}));
    writeFileSync(
      runtime.configFile,
      stringify({ ...base, version, imports: ["drop-in.toml"], plugins: { ...others, ...tables } }),
    );
    await runtime.restart();
    const { us, it } = await askersOfMirror(t, runtime);
    assert.equal(us, it, JSON.stringify([version, tables, dropIn]));
    answers.add(it);
  }
  assert.equal(answers.size, 2, "some of these configs use the mirror, and some do not");
});

test("a name with an IPv6 address that has no route, and a slow IPv4 one, is reached", async (t) => {
  // Packets for 192.0.2.9 leave by a link with nobody at its other end.
  for (const command of [
    "link add far type veth peer far-end",
    "addr add 192.0.2.1/24 dev far",
    "link set far up",
    "link set far-end up",
    "neigh add 192.0.2.9 lladdr 02:00:00:00:00:09 dev far",
  ]) {
    await run("ip", command.split(" "));
  }
  appendFileSync("/etc/hosts", "192.0.2.9 dual.test\n2001:db8::9 dual.test\n");
  const [upstreamHost, upstreamPort] = registry.host.split(":");
  const relay = createServer((socket) =>
    pipeline(socket, connect(Number(upstreamPort), upstreamHost), socket, () => {}),
  );
  await once(relay.listen(0, "0.0.0.0"), "listening");
  const { port } = relay.address();
  const manifest = sampleImage("dual");
  await registry.push("dual:v1", manifest);
  const server = `http://dual.test:${port}`;
  const api = new KubeClient({ cluster: { server }, user: {} });
  t.after(() => (relay.close(), api.close()));

  // Nobody has the address until Node.js's own way has given up, so each handshake takes longer than that.
  const client = startClient(testScope(t), { retries: 0 });
  const pulled = client.pull("slow.test/dual:v1", [], { mirrors: { "slow.test": { endpoint: [server] } } });
  const answered = api.request("GET", "/v2/dual/tags/list");
  const waiting = async () => (await run("ss", ["-Htn", "state", "syn-sent"])).split("\n").filter(Boolean).length;
  await until("both handshakes to start", async () => (await waiting()) === 2);
  await assert.rejects(once(connect(port, "dual.test"), "connect"), { code: "ETIMEDOUT" });
  await run("ip", ["addr", "add", "192.0.2.9/32", "dev", "lo"]);
  assert.equal(await pulled, manifest.digest);
  assert.deepEqual((await answered).tags, ["v1"]);
});
