import assert from "node:assert/strict";
import { mkdirSync, rmSync, statfsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { measureHost, runChecks } from "../../src/daemon/tasks/checks.ts";
import { systemClock } from "../../src/time/clock.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { image, sampleImage } from "../support/image.ts";
import { startContainerd } from "../support/lab/containerd.ts";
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
const bomb = image([[{ name: "zeros", content: Buffer.alloc(200 * MB) }]]);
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
async function setUp(t, backend, mountOptions = "size=100m") {
  const scope = testScope(t);
  const volume = join(scope.tempDir(), "volume");
  mkdirSync(volume);
  await run("mount", ["-t", "tmpfs", "-o", mountOptions, "none", volume]);
  scope.defer(() => run("umount", ["--lazy", volume]));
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

for (const backend of ["native", "containerd"]) {
  describe(backend, () => {
    test("a layer that expands past the limit is stopped, freed, and not fetched again in vain", async (t) => {
      const { pull, proxy, publish, usedMB } = await setUp(t, backend);
      const name = await publish("bomb", bomb);
      await assert.rejects(pull(name), { ...waiting, message: /does not fit on the disk.*50%/ });
      assert.ok(usedMB() < 2, `${usedMB()} MiB are used`);
      const served = proxy.bytesServed({ name: bomb.layers[0].digest });
      await assert.rejects(pull(name), { ...waiting, message: /needs at least/ });
      assert.equal(proxy.bytesServed({ name: bomb.layers[0].digest }), served);
    });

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

test("a layer that would use up the inodes is stopped", async (t) => {
  const { pull, publish } = await setUp(t, "native", "size=100m,nr_inodes=4000");
  const name = await publish(
    "inodes",
    image([Array.from({ length: 5000 }, (_, index) => ({ name: `file-${index}` }))]),
  );
  await assert.rejects(pull(name), { ...waiting, message: /too few inodes/ });
});

test("cri: a pull that reaches the limit is cancelled", async (t) => {
  const { pull, inspect, proxy, publish } = await setUp(t, "cri");
  const manifest = sampleImage("cancelled", 60 * MB);
  const name = await publish("cancelled", manifest);
  proxy.inject({ name: manifest.layers[0].digest }, { stallAfter: 55 * MB });
  await assert.rejects(pull(name), waiting);
  assert.equal(await inspect(name), undefined);
});
