import assert from "node:assert/strict";
import { test } from "node:test";
import { chainIds } from "../../src/oci/digest.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { startContainerd } from "../support/lab/containerd.ts";
import { isolate } from "../support/lab/isolate.ts";
import { killDuringHandOver, layeredImage } from "../support/lab/kills.ts";
import { lookInto, openFastPath } from "../support/lab/runtime.ts";
import { startSocketProxy } from "../support/lab/socket-proxy.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const [containerd, registry] = await Promise.all([startContainerd(scope), startRegistry(scope)]);
const proxy = await startFaultProxy(scope, registry.host);
const node = await lookInto(scope, containerd);

async function publish(seed) {
  const built = layeredImage(seed);
  const name = proxy.through(await registry.push(`faults:${seed}`, built.manifest));
  return {
    name,
    layers: built.manifest.layers,
    async assertWhole() {
      await node.collectGarbage();
      built.assertTree(await node.tree(name));
      const blobs = await node.blobs();
      for (const { digest } of built.manifest.layers) assert.ok(blobs.includes(digest), digest);
      assert.deepEqual(await node.leftovers(), []);
    },
  };
}

/** The backend, with `before(method)` run ahead of each of its calls to containerd. */
async function intercepted(t, before) {
  const own = testScope(t);
  return openFastPath(own, { ...containerd, socket: await startSocketProxy(own, containerd.socket, before) });
}

test("the image is whole though containerd collects garbage before every step", async (t) => {
  const { name, layers, assertWhole } = await publish("collected");
  const fast = await intercepted(t, () => node.collectGarbage());
  assert.equal((await fast.pull(name)).method, "stream");
  await assertWhole();
  assert.equal(proxy.bytesServed({ name: layers[0].digest }), layers[0].size);
});

test("our stalled pull does not hold up the kubelet's, and ends well after it", async (t) => {
  const { name, layers, assertWhole } = await publish("ours-stalled");
  const gate = Promise.withResolvers();
  proxy.inject({ name: layers[0].digest }, { holdAt: { offset: 1000, until: gate.promise } }, { times: 1 });
  const ours = openFastPath(testScope(t), containerd).pull(name);
  await until("our download to start", () => proxy.bytesServed({ name: layers[0].digest }) > 0);
  await node.pull(name);
  gate.resolve();
  await ours;
  await assertWhole();
});

test("what an unfinished pull had downloaded goes when its tag has moved", async (t) => {
  const { name, layers } = await publish("superseded");
  proxy.inject({ name: layers[0].digest }, { holdAt: { offset: 1000, until: new Promise(() => {}) } });
  const [fast, cancel] = [openFastPath(testScope(t), containerd), new AbortController()];
  const cancelled = fast.pull(name, { signal: cancel.signal });
  await until("the download to start", () => proxy.bytesServed({ name: layers[0].digest }) > 0);
  cancel.abort(new Error("timed out"));
  await assert.rejects(cancelled, /timed out/);

  await registry.push("faults:superseded", layeredImage("successor").manifest);
  await fast.pull(name);
  await node.collectGarbage();
  assert.deepEqual(await node.leftovers(), []);
});

// containerd makes a second pull of a layer wait for the first, so our last call ends with the kubelet's.
test("the kubelet's stalled pull does not keep our layers from landing, and both end well", async (t) => {
  const { name, layers, assertWhole } = await publish("theirs-stalled");
  const gate = Promise.withResolvers();
  t.after(gate.resolve);
  proxy.inject({ name: layers[0].digest }, { holdAt: { offset: 1000, until: gate.promise } }, { times: 1 });
  const theirs = node.pull(name);
  await until("the kubelet's download to start", () => proxy.bytesServed({ name: layers[0].digest }) > 0);
  const ours = openFastPath(testScope(t), containerd).pull(name);
  const top = chainIds(layers.map(({ diffId }) => diffId)).at(-1);
  await until("our top layer to be committed", async () => (await node.snapshots()).some((each) => each.name === top));
  gate.resolve();
  await Promise.all([ours, theirs]);
  await assertWhole();
});

test("the kubelet may commit a layer between our Prepare and our Commit", async (t) => {
  const { name, assertWhole } = await publish("overtaken");
  let theirs;
  const fast = await intercepted(t, (method) => method === "Snapshots/Commit" && (theirs ??= node.pull(name)));
  await fast.pull(name);
  assert.ok(theirs);
  await assertWhole();
});

for (const step of ["Content/Write", "Snapshots/Commit", "ImageService/PullImage"]) {
  test(`after containerd is killed at ${step}, the next attempt finishes and fetches no layer again`, async (t) => {
    const { name, layers, assertWhole } = await publish(step.replace("/", "-"));
    let killed;
    const fast = await intercepted(t, (method) => method === step && (killed ??= containerd.stop("SIGKILL")));
    await assert.rejects(fast.pull(name), { reason: "RuntimeUnavailable", recovery: "retryable" });
    await containerd.start();
    await node.ready();
    await fast.pull(name);
    await assertWhole();
    assert.equal(proxy.bytesServed({ name: layers[0].digest }), layers[0].size);
  });
}

test("a pull that is killed during the hand-over leaves no partial image, and the next clears up", () =>
  killDuringHandOver(scope, { containerd, registry }, [1, 2, 3, 4, 5]));
