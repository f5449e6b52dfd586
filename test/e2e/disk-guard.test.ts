import assert from "node:assert/strict";
import { rmSync, statfsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { measureHost, runChecks } from "../../src/daemon/tasks/checks.ts";
import { parseReference } from "../../src/oci/reference.ts";
import { systemClock } from "../../src/time/clock.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { image, noise, sampleImage } from "../support/image.ts";
import { startContainerd } from "../support/lab/containerd.ts";
import { smallDisk } from "../support/lab/daemon-node.ts";
import { isolate } from "../support/lab/isolate.ts";
import { lookInto, openCri, openFastPath } from "../support/lab/runtime.ts";
import { run } from "../support/process.ts";
import { never, openStore, testEngine } from "../support/pulling.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

await isolate();

const MB = 1 << 20;
const registry = await startRegistry(testScope());
const zeros = (name, megabytes) => [{ name, content: Buffer.alloc(megabytes * MB) }];
const files = (count, file) => Array.from({ length: count }, (_, index) => file(index));
const limit = { maxDiskPercent: 50 };

async function runtimeOn(scope, volume) {
  const containerd = await startContainerd(scope, { root: join(volume, "containerd") });
  await lookInto(scope, containerd);
  return containerd;
}

const backends = {
  native: (scope, dataDir) => openStore(scope, { dataDir, engine: testEngine(scope, limit) }),
  containerd: async (scope, volume) => openFastPath(scope, await runtimeOn(scope, volume), limit),
  cri: async (scope, volume) => openCri(scope, await runtimeOn(scope, volume), limit),
};

/** A backend on a volume of 100 MiB, of which it may fill half. */
async function setUp(t, backend, { mountOptions = "size=100m", snapshotsApart = false } = {}) {
  const scope = testScope(t);
  const volume = (await smallDisk(scope, mountOptions)).path;
  if (snapshotsApart) {
    // It is unmounted with the volume above it.
    const snapshots = join(volume, "containerd/io.containerd.snapshotter.v1.overlayfs");
    await run("mount", ["--mkdir", "-t", "tmpfs", "-o", "size=400m", "none", snapshots]);
  }
  const proxy = await startFaultProxy(scope, registry.host);
  const usedMB = () => {
    const { blocks, bavail, bsize } = statfsSync(volume);
    return ((blocks - bavail) * bsize) / MB;
  };
  const publish = async (tag, manifest) => proxy.through(await registry.push(`disk:${tag}`, manifest));
  return { ...(await backends[backend](scope, volume)), volume, proxy, publish, usedMB };
}

const waiting = { reason: "DiskPressure", recovery: "waiting", message: /--max-disk-percent/ };

for (const backend of Object.keys(backends)) {
  test(`${backend}: a pull waits while the disk is past the limit, and goes on when there is room`, async (t) => {
    const { pull, inspect, volume, proxy, publish, ...store } = await setUp(t, backend);
    const manifest = sampleImage("waits", MB);
    const name = await publish("waits", manifest);
    writeFileSync(join(volume, "ballast"), Buffer.alloc(55 * MB));
    await assert.rejects(pull(name), waiting);
    const jobCheck = runChecks(["disk"], measureHost(store.backend, systemClock), never);
    await assert.rejects(jobCheck, /disk is [5-9]\d% used, above the limit of 50%/);
    assert.equal(proxy.bytesServed({ name: manifest.layers[0].digest }), 0);
    rmSync(join(volume, "ballast"));
    await pull(name);
    assert.ok(await inspect(name));
  });
}

/** Images that look small. Half of each volume may be used. */
const oversized = {
  "two layers of which the lower finishes first": {
    layers: () => [zeros("lower", 35), zeros("upper", 45)],
    mount: "size=100m",
    tooSmall: "size=150m",
    enough: "size=170m",
    message: /needs at least 8\d\.\d MB/,
  },
  "files of one byte": {
    layers: () => [files(6000, (index) => ({ name: `file-${index}`, content: "x" }))],
    mount: "size=36m",
    tooSmall: "size=48m",
    enough: "size=60m",
    message: /needs at least 2\d\.\d MB/,
  },
  "too many inodes, most for directories that the archive does not list": {
    layers: () => [files(30, (index) => ({ name: `${index}/${"d/".repeat(98)}file` }))],
    mount: "nr_inodes=2000",
    tooSmall: "nr_inodes=5800",
    enough: "nr_inodes=6600",
    message: /needs at least 3\d{3} inodes/,
  },
};

for (const backend of ["native", "containerd"]) {
  describe(backend, () => {
    for (const [what, { layers, mount, tooSmall, enough, message }] of Object.entries(oversized)) {
      test(`${what}: it is fetched once and freed, and waits until all of it fits`, async (t) => {
        const { pull, proxy, publish, usedMB, volume } = await setUp(t, backend, { mountOptions: mount });
        const manifest = image(layers());
        const name = await publish("oversized", manifest);
        const [lower, upper] = manifest.layers;
        if (upper) proxy.inject({ name: upper.digest }, { hold: until("the lower layer", () => usedMB() > 30) });
        await assert.rejects(pull(name), waiting);
        assert.ok(usedMB() < 2, `${usedMB()} MiB are used`);
        for (const size of [mount, tooSmall]) {
          await run("mount", ["-o", `remount,${size}`, volume]);
          await assert.rejects(pull(name), { ...waiting, message });
        }
        assert.equal(proxy.bytesServed({ name: lower.digest }), lower.size);
        assert.equal(proxy.matching({ kind: "manifest", method: "GET" }).length, 1);
        await run("mount", ["-o", `remount,${enough}`, volume]);
        await pull(name);
      });
    }

    test("a pull counts the one in flight, with its unpacked size", async (t) => {
      const { pull, proxy, publish } = await setUp(t, backend);
      const [first, second] = [sampleImage("first", 15 * MB), sampleImage("second", 15 * MB)];
      const gate = Promise.withResolvers();
      proxy.inject({ name: first.layers[0].digest }, { hold: gate.promise });
      const inFlight = pull(await publish("first", first));
      await until("the first pull to start", () => proxy.matching({ name: first.layers[0].digest }).length > 0);
      await assert.rejects(pull(await publish("second", second)), { ...waiting, message: /other pulls need 31\.5 MB/ });
      gate.resolve();
      await inFlight;
    });
  });
}

const large = image([[{ name: "data", content: noise(60 * MB, "large") }]]);
const contentStore = { ...waiting, message: /io\.containerd\.content\.v1\.content/ };

test("containerd: with snapshots on a volume of their own, the content store is guarded too", async (t) => {
  const { pull, proxy, publish, volume, usedMB } = await setUp(t, "containerd", { snapshotsApart: true });
  await assert.rejects(pull(await publish("large", large)), contentStore);
  assert.equal(proxy.bytesServed({ name: large.layers[0].digest }), 0);

  // This one is admitted, and then the volume fills.
  const manifest = sampleImage("copied", 20 * MB);
  const gate = Promise.withResolvers();
  proxy.inject({ name: manifest.layers[0].digest }, { hold: gate.promise });
  const name = await publish("copied", manifest);
  const pulling = pull(name);
  await until("the pull to start", () => proxy.matching({ name: manifest.layers[0].digest }).length > 0);
  writeFileSync(join(volume, "ballast"), Buffer.alloc(40 * MB));
  gate.resolve();
  await assert.rejects(pulling, contentStore);
  assert.ok(usedMB() < 42, `${usedMB()} MiB are used`);
  rmSync(join(volume, "ballast"));
  await pull(name);
});

for (const snapshotsApart of [false, true]) {
  test(`cri: a pull that reaches the limit is cancelled, and not begun again (apart: ${snapshotsApart})`, async (t) => {
    const { pull, inspect, proxy, publish } = await setUp(t, "cri", { snapshotsApart });
    const name = await publish("large", large);
    proxy.inject({ name: large.layers[0].digest }, { stallAfter: 55 * MB });
    await assert.rejects(pull(name), snapshotsApart ? contentStore : waiting);
    assert.equal(await inspect(name), undefined);
    await assert.rejects(pull(name), { ...waiting, message: /needs at least [67]\d\.\d MB/ });
  });
}

test("an image's copy stops at the limit too", async (t) => {
  const { backend, pull, publish, volume, usedMB } = await setUp(t, "native");
  const name = await publish("copy", image([zeros("zeros", 30)]));
  await pull(name);
  await assert.rejects(backend.flatten(await backend.open(parseReference(name)), join(volume, "copy"), never), waiting);
  assert.ok(usedMB() < 32, `${usedMB()} MiB are used`);
});
