// A pull of ours and containerd's own, which the kubelet asks for, meet at the same layer.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { sampleImage } from "../support/image.ts";
import { startContainerd } from "../support/lab/containerd.ts";
import { isolate } from "../support/lab/isolate.ts";
import { lookInto, openFastPath } from "../support/lab/runtime.ts";
import { never, startPull } from "../support/pulling.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const registry = await startRegistry(scope);
const MB = 1_000_000;

async function startNode(version, title = `containerd-${version}`) {
  const containerd = await startContainerd(scope, { version, name: title });
  const node = await lookInto(scope, containerd);

  /** One layer, which we and the runtime each get through a proxy of their own. */
  return async function meet(t, seed, engine = {}, size = 3 * MB) {
    const own = testScope(t);
    const built = sampleImage(`${seed} ${version}`, size);
    const [layer] = built.layers;
    const name = await registry.push(`shared:${seed}-${version}`, built);
    const side = async () => {
      const proxy = await startFaultProxy(own, registry.host);
      const ofLayer = { name: layer.digest };
      const served = () => proxy.bytesServed(ofLayer);
      const fault = (settings) => proxy.inject(ofLayer, settings);
      const begun = () => until("a part of the layer to be sent", () => served() >= 100_000);
      return { name: proxy.through(name), served, fault, begun };
    };
    const [ours, theirs] = await Promise.all([side(), side()]);
    return { own, containerd, node, layer, ours, theirs, store: openFastPath(own, containerd, engine) };
  };
}

const [meetOn1, meetOn2] = await Promise.all([startNode(1), startNode(2)]);
const stall = { holdAt: { offset: MB, until: new Promise(() => {}) } };

describe("a layer that both want", { concurrency: true }, () => {
  for (const [version, meet] of [
    [1, meetOn1],
    [2, meetOn2],
  ]) {
    test(`is downloaded by us alone if we were first, on containerd ${version}`, async (t) => {
      const { node, layer, ours, theirs, store } = await meet(t, "we-first");
      ours.fault({ bytesPerSecond: 250_000 });
      const pulling = store.pull(ours.name);
      await until("the first hold's life to have passed", () => ours.served() > 2.55 * MB);
      await Promise.all([pulling, node.pull(theirs.name)]);
      assert.deepEqual([ours.served(), theirs.served()], [layer.size, 0]);
    });

    test(`is downloaded by the runtime alone if it was first, on containerd ${version}`, async (t) => {
      const { node, layer, ours, theirs, store } = await meet(t, "they-first");
      const rest = Promise.withResolvers();
      theirs.fault({ holdAt: { offset: 2 * MB, until: rest.promise } });
      const pulling = node.pull(theirs.name);
      await theirs.begun();
      const waiting = store.pull(ours.name);
      await until("our wait to show", () => store.progress.some((each) => each.busySeconds.kubelet && each.bytesDone));
      rest.resolve();
      await Promise.all([pulling, waiting]);
      assert.deepEqual([ours.served(), theirs.served()], [0, layer.size]);
    });
  }

  for (const [how, fault, engine] of [
    ["stalled", stall],
    ["trickling", { bytesPerSecond: 10_000, stepBytes: 2000 }],
    ["capped", {}, { registry: { bytesPerSecond: 100_000 } }],
  ]) {
    test(`is let go by a pull that is ${how}, which then ends with the runtime's`, async (t) => {
      const { node, layer, ours, theirs, store } = await meetOn1(t, how, engine);
      ours.fault(fault);
      const pulling = store.pull(ours.name);
      await until("our download to begin", () => ours.served() > 0);
      await node.pull(theirs.name);
      assert.equal(theirs.served(), layer.size);
      await pulling;
      assert.ok(store.progress.at(-1).busySeconds.kubelet > 0);
    });
  }

  test("is not held if it is tiny", async (t) => {
    const { node, layer, ours, theirs, store } = await meetOn1(t, "tiny", {}, 200_000);
    const rest = Promise.withResolvers();
    ours.fault({ holdAt: { offset: 100_000, until: rest.promise } });
    const pulling = store.pull(ours.name);
    await ours.begun();
    assert.deepEqual(await node.api.content.listStatuses([`ref==layer-${layer.digest}`], never), []);
    await node.pull(theirs.name);
    rest.resolve();
    assert.equal((await pulling).method, "stream");
  });

  for (const signal of ["SIGKILL", "SIGSTOP"]) {
    test(`is let go by a process that gets ${signal}`, async (t) => {
      const { own, containerd, node, layer, ours, theirs } = await meetOn2(t, signal);
      ours.fault({ bytesPerSecond: 200_000 });
      const runtime = [`--runtime-endpoint=${containerd.socket}`, `--containerd-config=${containerd.configFile}`];
      const puller = startPull(own, ["--backend=containerd", ...runtime, ours.name]);
      await ours.begun();
      const held = await node.api.content.listStatuses([`ref==layer-${layer.digest}`], never);
      assert.partialDeepStrictEqual(held, [{ offset: 0 }]);
      process.kill(puller.pid, signal);
      await node.pull(theirs.name);
      assert.equal(theirs.served(), layer.size);
      await puller.stop("SIGKILL");
    });
  }

  test("is downloaded by us once the runtime has given it up", async (t) => {
    const { node, layer, ours, theirs, store } = await meetOn1(t, "given-up");
    theirs.fault(stall);
    const stop = new AbortController();
    const pulling = node.cri.pullImage({ image: { image: theirs.name } }, stop.signal);
    await theirs.begun();
    const waiting = store.pull(ours.name);
    await until("our wait to show", () => store.progress.some(({ busySeconds }) => busySeconds.kubelet > 0));
    stop.abort();
    await assert.rejects(pulling);
    await waiting;
    assert.equal(ours.served(), layer.size);
  });

  test("is downloaded by us if the runtime has stalled", async (t) => {
    const { node, layer, ours, theirs, store } = await (await startNode(1, "stalling"))(t, "they-stall");
    const rest = Promise.withResolvers();
    theirs.fault({ holdAt: { offset: MB, until: rest.promise } });
    const pulling = node.pull(theirs.name);
    await theirs.begun();
    const waiting = store.pull(ours.name);
    await until("our own download", () => ours.served() === layer.size);
    rest.resolve();
    await Promise.all([pulling, waiting]);
  });
});
