import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { describe, test } from "node:test";
import { CriClient } from "../../src/images/cri/client.ts";
import { Connection } from "../../src/images/runtime/connection.ts";
import { discoverRuntime } from "../../src/images/runtime/discovery.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { image, index, layer, sampleImage } from "../support/image.ts";
import { startContainerd } from "../support/lab/containerd.ts";
import { isolate } from "../support/lab/isolate.ts";
import { openCri } from "../support/lab/runtime.ts";
import { freePort, run } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const [containerd, registry] = await Promise.all([startContainerd(scope), startRegistry(scope)]);
const { signal } = new AbortController();

function connect(socket) {
  const connection = new Connection(socket);
  scope.defer(() => connection.close());
  return { ...openCri(scope, { socket }), client: new CriClient(connection) };
}
const { backend, client, inspect, pull } = connect(`unix://${containerd.socket}`);

/** Pushes an image of the test's own, and puts a proxy before it. */
async function published(repository, manifest = sampleImage(repository)) {
  const proxy = await startFaultProxy(scope, registry.host);
  return { proxy, manifest, name: proxy.through(await registry.push(`${repository}:v1`, manifest)) };
}

describe("the cri backend", { concurrency: true }, () => {
  test("removes nothing by a plan that a new name or a moved tag has overtaken", async () => {
    const { name, manifest } = await published("overtaken");
    const { id } = await pull(name);
    const { names } = (await backend.list(signal)).find((each) => each.id === id);
    const other = await registry.push("overtaken:other", manifest);
    await pull(other);
    assert.equal(await backend.remove({ id, names, whole: true }, signal), false);
    assert.ok(await inspect(other));

    await registry.push("overtaken:v1", sampleImage("overtaking"));
    await pull(name);
    assert.equal(await backend.remove({ id, names: [name], whole: false }, signal), false);
    assert.ok(await inspect(name));
  });

  test("pulls an image, finds it by tag and digest, and knows when it was there", async () => {
    const { name, manifest } = await published("plain");
    assert.equal(await inspect(name), undefined);
    const size = manifest.size + manifest.config.size + manifest.layers[0].size;
    const local = { id: manifest.config.digest, digest: manifest.digest, size };
    const sandbox = { labels: { team: "a" }, annotations: { note: "b" } };
    assert.deepEqual(await pull(name, { sandbox }), { ...local, method: "runtime" });
    assert.deepEqual(await inspect(name), local);
    assert.deepEqual(await inspect(`${name}@${manifest.digest}`), local);
    assert.deepEqual(await pull(name), { ...local, method: "present" });
  });

  test("follows a tag that moved, and reports an index by the index's digest", async () => {
    const { name } = await published("moving");
    await pull(name);
    const next = index([sampleImage("moved")]);
    await registry.push("moving:v1", next);
    const { id, digest, method } = await pull(name);
    assert.deepEqual([id, digest, method], [next.manifests[0].config.digest, next.digest, "runtime"]);
  });

  test("pulls a short name by the node's own route", async () => {
    const { proxy, manifest } = await published("library/short");
    containerd.routeTo("docker.io", proxy.origin);
    assert.equal((await pull("short:v1")).digest, manifest.digest);
  });

  test("tries each credential in turn, and names them when none works", async () => {
    const { name, proxy } = await published("private");
    const login = (password) => ({ kind: "password", username: "user", password, source: `Secret a/${password[0]}` });
    const challenge = { status: 401, headers: { "www-authenticate": 'Basic realm="test"' } };
    proxy.inject(({ headers }) => headers.authorization !== `Basic ${btoa("user:right")}`, challenge);
    await assert.rejects(pull(name), { reason: "Unauthorized", message: /add a pull secret/ });
    await assert.rejects(pull(name, { credentials: [login("wrong"), login("old")] }), {
      reason: "Unauthorized",
      message: /Secret a\/w, Secret a\/o/,
    });
    assert.equal((await pull(name, { credentials: [login("wrong"), login("right")] })).method, "runtime");
  });

  const layerOf = ({ layers }) => ({ name: layers[0].digest });
  const faults = [
    ["NotFound", "a missing tag", () => [{}, { status: 404 }]],
    ["NotFound", "a missing layer", (manifest) => [layerOf(manifest), { status: 404 }]],
    ["Unauthorized", "a 403", () => [{}, { status: 403 }]],
    ["RateLimited", "a 429", () => [{}, { status: 429 }]],
    ["RegistryUnavailable", "a 503", () => [{}, { status: 503, body: "<html>not found</html>" }]],
    ["RegistryUnavailable", "a reset", () => [{}, { reset: true }]],
    ["DigestMismatch", "a flipped byte", (manifest) => [layerOf(manifest), { flipAt: 100 }]],
  ];
  for (const [at, [reason, what, fault]] of faults.entries()) {
    test(`says ${reason} for ${what}, whatever the image is called`, async () => {
      const { name, proxy, manifest } = await published(`toomanyrequests/unauthorized-${at}`);
      proxy.inject(...fault(manifest));
      await assert.rejects(pull(name), { reason });
      assert.equal(await inspect(name), undefined);
    });
  }

  test("says PlatformMismatch for an index with no image for this platform", async () => {
    const foreign = image([[{ name: "a" }]], { platform: { os: "linux", architecture: "s390x" } });
    const { name } = await published("foreign", index([foreign]));
    await assert.rejects(pull(name), { reason: "PlatformMismatch" });
    assert.equal(await inspect(name), undefined);
  });

  test("says InvalidImage for a wrong diff ID", async () => {
    const lying = image([{ ...layer([{ name: "lie" }]), diffId: layer([{ name: "other" }]).diffId }]);
    await assert.rejects(pull((await published("lying", lying)).name), { reason: "InvalidImage" });
  });

  test("keeps a signed URL out of its message", async () => {
    const { name, proxy, manifest } = await published("signed");
    const store = `http://127.0.0.1:${await freePort()}`;
    proxy.inject(layerOf(manifest), { status: 307, headers: { location: `${store}/hush/blob?X-Amz-Credential=hush` } });
    const { reason, message } = await pull(name).catch((error) => error);
    assert.equal(reason, "RegistryUnavailable");
    assert.ok(message.includes(store), message);
    assert.doesNotMatch(message, /hush/);
  });

  test("stops the runtime's download when it is cancelled", async () => {
    const { name, proxy, manifest } = await published("cancelled");
    const lift = proxy.inject(layerOf(manifest), { stallAfter: 0 });
    const controller = new AbortController();
    const outcome = pull(name, { signal: controller.signal }).catch((error) => error);
    const request = await until("the download", () => proxy.matching(layerOf(manifest))[0]);
    controller.abort(new Error("enough"));
    assert.equal(await outcome, controller.signal.reason);
    await until("the download to end", () => !request.open);
    lift();
    assert.equal((await pull(name)).method, "runtime");
  });

  test("says DiskPressure when the runtime's disk is full", async () => {
    mkdirSync("/var/lib/small");
    await run("mount", ["-t", "tmpfs", "-o", "size=4m", "tmpfs", "/var/lib/small"]);
    const small = await startContainerd(scope, { name: "small" });
    const { name } = await published("big", image([[{ name: "zeros", content: Buffer.alloc(8 << 20) }]]));
    await assert.rejects(connect(small.socket).pull(name), { reason: "DiskPressure" });
  });

  test("says RuntimeUnavailable while the runtime is away, and works as soon as it is back", async () => {
    const { name, proxy, manifest } = await published("restarted");
    const own = connect("/run/late/containerd.sock");
    const missing = { reason: "RuntimeUnavailable", message: /\/run\/late\/containerd.sock does not exist/ };
    await assert.rejects(own.inspect(name), missing);
    await assert.rejects(own.pull(name), missing);
    const late = await startContainerd(scope, { name: "late" });
    for (const how of ["SIGKILL", "SIGTERM"]) {
      assert.equal(await own.inspect(name), undefined);
      const lift = proxy.inject(layerOf(manifest), { stallAfter: 0 });
      const interrupted = assert.rejects(own.pull(name), { reason: "RuntimeUnavailable" });
      await until("the download", () => proxy.matching({ ...layerOf(manifest), open: true })[0]);
      await late.stop(how);
      await interrupted;
      await assert.rejects(own.inspect(name), { reason: "RuntimeUnavailable" });
      lift();
      await late.start();
    }
    assert.equal((await own.pull(name)).method, "runtime");
  });
});

describe("the CRI client", { concurrency: true }, () => {
  test("lists and removes images", async () => {
    const { name } = await published("listed");
    const { id } = await pull(name);
    assert.deepEqual((await client.listImages(signal)).find((each) => each.id === id).repoTags, [name]);
    await client.removeImage(name, signal);
    assert.equal(await inspect(name), undefined);
    await client.removeImage(name, signal);
  });

  test("describes the runtime", async () => {
    const [{ mountPoint }] = await client.imageFsInfo(signal);
    assert.equal(mountPoint, `${containerd.root}/io.containerd.snapshotter.v1.overlayfs`);
    const { conditions, info } = await client.status(signal);
    assert.equal(conditions.find(({ type }) => type === "RuntimeReady").status, true);
    assert.equal(JSON.parse(info.config).containerdEndpoint, containerd.socket);
  });
});

describe("socket discovery", { concurrency: true }, () => {
  test("takes the first socket that serves CRI, and says why not the others", async () => {
    const config = { disabled_plugins: ["io.containerd.grpc.v1.cri"] };
    const [plain, dead, second] = await Promise.all(
      [{ name: "no-cri", config }, { name: "dead" }, { name: "second" }].map((each) => startContainerd(scope, each)),
    );
    await dead.stop("SIGKILL");
    writeFileSync("/run/file.sock", "");
    const sockets = ["/run/none.sock", "/run/file.sock", dead.socket, plain.socket, containerd.socket, second.socket];
    const { runtime, passedOver } = await discoverRuntime(sockets, signal);
    assert.deepEqual([runtime.socket, runtime.runtimeName], [containerd.socket, "containerd"]);
    assert.match(runtime.runtimeVersion, new RegExp(`^v?${containerd.version}\\.`));
    const endpointAdvice =
      "if the runtime listens elsewhere, set the chart value daemon.runtimeEndpoint (--runtime-endpoint)";
    assert.deepEqual(
      passedOver.map(({ exists, why }) => [exists, why]),
      [
        [false, "/run/none.sock does not exist"],
        [false, "/run/file.sock is not a socket"],
        [true, `the runtime's socket ${dead.socket} has nothing listening on it; ${endpointAdvice}`],
        [true, `${plain.socket} does not serve CRI v1: check containerd's disabled_plugins`],
        [true, `${second.socket} serves containerd too, but ${containerd.socket} comes first`],
      ],
    );
  });

  test("gives up on a socket that never answers", async (t) => {
    const silent = createServer((socket) => t.after(() => socket.destroy()));
    await new Promise((resolve) => silent.listen("/run/silent.sock", resolve));
    t.after(() => void silent.close());
    const { runtime, passedOver } = await discoverRuntime(["/run/silent.sock"], signal, 200);
    assert.equal(runtime, undefined);
    assert.match(passedOver[0].why, /did not answer in time/);
  });

  test("reports a socket that is closed to this user", async () => {
    const script = `
      import "@grpc/grpc-js";
      import { discoverRuntime } from "./src/images/runtime/discovery.ts";
      process.setgroups([]), process.setgid(65534), process.setuid(65534);
      const { passedOver } = await discoverRuntime(["${containerd.socket}"], new AbortController().signal);
      console.log(passedOver[0].why);`;
    const cwd = `${import.meta.dirname}/../..`;
    assert.match(await run("node", ["--input-type=module", "--eval", script], { cwd }), /denies access to this user/);
  });
});
