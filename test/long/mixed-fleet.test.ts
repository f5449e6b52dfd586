// As in the middle of an upgrade: daemons of the last release, which have no peers, beside this checkout's.
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { apiVersion } from "../../src/api/v1alpha1/index.ts";
import { startCluster } from "../support/cluster.ts";
import { controllerKubeconfig, startController } from "../support/controller.ts";
import { daemonKubeconfig } from "../support/daemon.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { sampleImage } from "../support/image.ts";
import { applyCache, startPeer } from "../support/peer-fleet.ts";
import { checkOutPrevious, previous } from "../support/previous-release.ts";
import { run } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

test(`daemons of ${previous.version} pull from the registry, and the others share one more download`, async (t) => {
  const scope = testScope(t);
  const [cluster, registry, old] = await Promise.all([
    startCluster(scope),
    startRegistry(scope),
    checkOutPrevious(scope),
  ]);
  await run(process.execPath, ["scripts/build.ts"], { cwd: old });
  const proxy = await startFaultProxy(scope, registry.host);
  const lab = { cluster, kubeconfig: await daemonKubeconfig(cluster) };
  await startController(scope, await controllerKubeconfig(cluster));
  const outdated = { peers: false, bundle: join(old, "dist/nodeimage.js") };
  const nodes = await Promise.all(
    ["a-old", "b", "c-old", "d", "e"].map((name) => startPeer(scope, lab, name, name.endsWith("old") ? outdated : {})),
  );
  assert.match(nodes[0].daemon.stderr, new RegExp(`"version":"${previous.version}"`));

  const manifest = sampleImage("mixed", 8_000_000);
  const name = proxy.through(await registry.push("mixed:v1", manifest));
  await applyCache(cluster, "mixed", { images: [name] });
  await Promise.all(nodes.map((node) => node.has({ name, manifest })));
  const status = async () => (await cluster.api("GET", `/apis/${apiVersion}/imagecaches/mixed`)).status;
  await until("the cache to count them all", async () => (await status()).succeeded === nodes.length);
  const [{ digest, size }] = manifest.layers;
  assert.deepEqual([proxy.bytesServed({ name: digest }), (await status()).bytesFromPeers], [3 * size, 2 * size]);
});
