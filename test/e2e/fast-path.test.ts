import assert from "node:assert/strict";
import { mkdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { chainIds } from "../../src/oci/digest.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { blob, descriptor, image, index, layer, noise, sampleImage } from "../support/image.ts";
import { startContainerd } from "../support/lab/containerd.ts";
import { isolate } from "../support/lab/isolate.ts";
import { lookInto, openFastPath } from "../support/lab/runtime.ts";
import { run } from "../support/process.ts";
import { attemptPull, never } from "../support/pulling.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { trickyLayers } from "../support/tricky-layers.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const registry = await startRegistry(scope);
const proxy = await startFaultProxy(scope, registry.host);
const publish = async (name, manifest) => proxy.through(await registry.push(name, manifest));
const containerd = await startContainerd(scope);
const [node, fast] = [await lookInto(scope, containerd), openFastPath(scope, containerd)];

let others = 0;
async function anotherNode(t, options = {}) {
  const own = testScope(t);
  const runtime = await startContainerd(own, { name: `other-${others++}`, ...options });
  return { runtime, look: await lookInto(own, runtime), open: () => openFastPath(own, runtime) };
}

/** A setting of CRI's image service, which moved in containerd 2. */
function imageSetting(settings) {
  const [one, two] = [
    { "io.containerd.grpc.v1.cri": { containerd: settings } },
    { "io.containerd.cri.v1.images": settings },
  ];
  return { plugins: containerd.version === 1 ? one : two };
}

for (const [what, config] of [
  ["by default", {}],
  ["that discards unpacked layers", imageSetting({ discard_unpacked_layers: true })],
]) {
  test(`records, content, snapshots and tree equal those of containerd's own pull, on a node ${what}`, async (t) => {
    const elsewhere = image([[{ name: "other" }]], { platform: { os: "linux", architecture: "s390x" } });
    const name = await publish("team/tricky:v1", index([elsewhere, image(trickyLayers)]));
    const [ours, theirs] = [await anotherNode(t, { config }), await anotherNode(t, { config })];
    assert.equal((await ours.open().pull(name)).method, "stream");
    await theirs.look.pull(name);

    assert.deepEqual(await ours.look.everything(), await theirs.look.everything());
    assert.deepEqual(await ours.look.leftovers(), []);
    if (config.plugins) return;
    const tree = await ours.look.tree(name);
    assert.deepEqual(tree, await theirs.look.tree(name));
    assert.equal(tree["/tmp"].mode, "1777");
  });
}

test("each blob and manifest is fetched once, and ctr exports the image", async () => {
  const manifest = image([[{ name: "a", content: noise(5_000_000, "once") }], [{ name: "b" }]], { format: "docker" });
  const name = await publish("once:v1", manifest);
  await fast.pull(name);
  for (const { digest, size } of [manifest.config, ...manifest.layers])
    assert.equal(proxy.bytesServed({ name: digest }), size);
  assert.equal(proxy.matching({ repository: "once", kind: "manifest", method: "GET" }).length, 1);

  const folder = scope.tempDir();
  await containerd.ctr("images", "export", join(folder, "image.tar"), name);
  await run("tar", ["-xf", "image.tar"], { cwd: folder });
  for (const { digest, bytes } of manifest.layers)
    assert.ok(readFileSync(join(folder, "blobs", digest.replace(":", "/"))).equals(bytes));
});

test("what containerd pulled is present, and its layers are built upon", async () => {
  const base = layer([{ name: "shared/", mode: 0o750, uid: 9 }]);
  const manifest = image([base]);
  const [first, second] = [
    await publish("base:v1", manifest),
    await publish("base:v2", image([base, [{ name: "shared/file" }]])),
  ];
  await node.pull(first);
  assert.equal((await fast.inspect(first)).digest, manifest.digest);
  assert.equal((await fast.pull(first)).method, "present");
  await fast.pull(second);
  assert.equal(proxy.bytesServed({ name: base.digest }), base.size);
  const { mode, owner } = (await node.tree(second))["/shared"];
  assert.deepEqual([mode, owner], ["750", "9:0"]);
});

test("a lost blob is fetched again, and lost snapshots are rebuilt from their blobs", async () => {
  const manifest = sampleImage("lost");
  const [{ digest, diffId, size }] = manifest.layers;
  const name = await publish("lost:v1", manifest);
  await fast.pull(name);
  await containerd.ctr("content", "rm", digest);
  await node.collectGarbage();
  await fast.pull(name);
  assert.ok((await node.blobs()).includes(digest));

  await node.api.snapshots("overlayfs").remove(chainIds([diffId])[0], never);
  assert.ok(await node.cri.imageStatus(name, never));
  assert.equal(await fast.inspect(name), undefined);
  await fast.pull(name);
  await node.collectGarbage();
  assert.equal((await fast.inspect(name)).id, manifest.config.digest);
  assert.equal(proxy.bytesServed({ name: digest }), 2 * size);
});

test("an image in another snapshotter, as a runtime handler's is, does not count as damaged", async () => {
  const name = await publish("elsewhere:v1", sampleImage("elsewhere"));
  await containerd.ctr("images", "pull", "--local", "--plain-http", "--snapshotter", "native", name);
  const { id } = await until("CRI to list it", () => node.cri.imageStatus(name, never));
  assert.equal((await fast.inspect(name))?.id, id);
  assert.deepEqual(await fast.backend.damaged(new Set([id]), never), []);
});

test("a short name follows the node's hosts.toml, and a digest works as a name", async () => {
  const manifest = sampleImage("short");
  await registry.push("library/short:latest", manifest);
  containerd.routeTo("docker.io", proxy.origin);
  assert.equal((await fast.pull("short")).method, "stream");
  assert.ok(await fast.inspect("docker.io/library/short:latest"));
  assert.ok(await fast.inspect(`short@${manifest.digest}`));
  assert.equal(
    (
      await fast.pull(
        await publish(`by-digest:v1`, manifest).then((name) => name.replace(":v1", `@${manifest.digest}`)),
      )
    ).digest,
    manifest.digest,
  );
});

test("a content store on a file system of its own gets the blob over gRPC", async (t) => {
  const content = "/var/lib/split/io.containerd.content.v1.content";
  mkdirSync(content, { recursive: true });
  await run("mount", ["-t", "tmpfs", "none", content]);
  const { open } = await anotherNode(t, { name: "split" });
  const manifest = sampleImage("split", 3_000_000);
  assert.equal((await open().pull(await publish("split:v1", manifest))).method, "stream");
  const file = join(content, "blobs", manifest.layers[0].digest.replace(":", "/"));
  assert.ok(readFileSync(file).equals(manifest.layers[0].bytes));
  assert.notEqual(statSync(file).dev, statSync("/var/lib/split").dev);
});

test("a tag that moves before containerd's own look gives the newer image, and says who pulled it", async () => {
  const [older, newer] = [sampleImage("older"), sampleImage("newer")];
  const name = await publish("moving:v1", older);
  proxy.inject({ name: older.layers[0].digest }, () => ({ hold: registry.push("moving:v1", newer) }), { times: 1 });
  const { id, method } = await fast.pull(name);
  assert.deepEqual([id, method], [newer.config.digest, "runtime"]);
});

test("when only containerd cannot reach the registry, the error names its setting and the layers are kept", async () => {
  const manifest = sampleImage("unreachable");
  const name = await publish("unreachable:v1", manifest);
  const lift = proxy.inject(({ headers }) => headers["user-agent"]?.startsWith("containerd"), { status: 503 });
  await assert.rejects(fast.pull(name), {
    reason: "RegistryUnavailable",
    message: /layers are in place.*hosts\.toml.*config_path/,
  });
  lift();
  await node.collectGarbage();
  await fast.pull(name);
  assert.equal(proxy.bytesServed({ name: manifest.layers[0].digest }), manifest.layers[0].size);
});

test("a 429 is never handed to the runtime", async (t) => {
  const limited = await startFaultProxy(testScope(t), registry.host, { status: 429, headers: { "retry-after": "60" } });
  await assert.rejects(fast.pull(`${limited.host}/any:v1`), { reason: "RateLimited" });
  assert.deepEqual(
    limited.requests.filter(({ headers }) => headers["user-agent"].startsWith("containerd")),
    [],
  );
});

test("a broken image leaves nothing in containerd", async (t) => {
  const { look, open } = await anotherNode(t);
  const name = await publish("broken:v1", image([[{ name: "good" }], layer(Buffer.alloc(512, "junk"))]));
  await assert.rejects(open().pull(name), { reason: "InvalidImage" });
  assert.deepEqual([await look.leftovers(), await look.blobs(), await look.snapshots()], [[], [], []]);
});

test("the runtime pulls for a runtime handler, a layer that it unpacks its own way, and a sparse file", async () => {
  const folder = scope.tempDir();
  await run("sh", ["-c", "truncate -s 1M holes && tar --sparse --format=pax -cf sparse.tar holes"], { cwd: folder });
  const handler = { sandbox: { annotations: { "io.containerd.cri.runtime-handler": "runc" } } };
  for (const [tag, manifest, request, why] of [
    ["handler", sampleImage("handler"), handler, /runtime handler/],
    ["unusual", image([[{ name: "a/old" }], [{ name: ".wh.a" }, { name: "a/" }]]), {}, /both removes and makes/],
    ["sparse", image([layer(readFileSync(join(folder, "sparse.tar")))]), {}, /sparse file/],
  ]) {
    assert.equal((await fast.pull(await publish(`fallback:${tag}`, manifest), request)).method, "runtime");
    assert.equal(fast.notices.at(-1).reason, "PulledByRuntime");
    assert.match(fast.notices.at(-1).message, why);
  }
  assert.deepEqual(await node.leftovers(), []);
});

test("the runtime gets an encrypted layer, and a Helm chart keeps its specific error", async () => {
  const sealed = { ...layer([{ name: "sealed" }]), mediaType: "application/vnd.oci.image.layer.v1.tar+gzip+encrypted" };
  await assert.rejects(fast.pull(await publish("encrypted:v1", image([sealed]))));
  assert.match(fast.notices.at(-1).message, /pulls this image itself.*encrypted/);

  const config = blob("application/vnd.cncf.helm.config.v1+json", { name: "chart" });
  const layers = [blob("application/vnd.cncf.helm.chart.content.v1.tar+gzip", Buffer.from("chart"))];
  const mediaType = "application/vnd.oci.image.manifest.v1+json";
  const chart = blob(mediaType, {
    schemaVersion: 2,
    mediaType,
    config: descriptor(config),
    layers: layers.map(descriptor),
  });
  await assert.rejects(fast.pull(await publish("chart:v1", { ...chart, config, layers })), {
    reason: "UnsupportedImage",
    message: /Helm/,
  });
});

test("the runtime pulls on a node with another snapshotter", async (t) => {
  const other = (
    await anotherNode(t, {
      config: imageSetting({ snapshotter: "native", ...(containerd.version === 2 && { use_local_image_pull: true }) }),
    })
  ).open();
  const name = await publish("snapshotter:v1", sampleImage("snapshotter"));
  assert.equal((await other.pull(name)).method, "runtime");
  assert.match(other.notices[0].message, /v1\.native/);
  assert.ok(await other.inspect(name));
});

test("nodeimage pull finds containerd by itself, and says why", async () => {
  const name = await publish("command:v1", sampleImage("command"));
  const { code, stdout, stderr } = await attemptPull([name, "--backend", "auto", "--log-level", "info", "-o", "json"]);
  assert.equal(code, 0, stderr);
  assert.match(stderr, /"backend":"containerd","why":"\/run\/containerd\/containerd\.sock serves containerd/);
  assert.equal(JSON.parse(stdout)[0].method, "stream");
  assert.ok(await node.cri.imageStatus(name, never));
});
