// Half an hour on the real clock: ten minutes is the shortest life that a request may ask of the signer.
import assert from "node:assert/strict";
import { mkdtempSync } from "node:fs";
import { test } from "node:test";
import { startCluster } from "../support/cluster.ts";
import { applyImages, nodeImagesPath, startDaemon } from "../support/daemon.ts";
import { installChart } from "../support/helm.ts";
import { certificateIn, joinable, joinHost } from "../support/joining.ts";
import { busyboxImage } from "../support/lab/busybox.ts";
import { isolate } from "../support/lab/isolate.ts";
import { podsOn, setUpNamespaces, sh } from "../support/lab/process-node.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { startVirtualNode } from "../support/virtual-node.ts";
import { until } from "../support/wait.ts";

await isolate();

const lifeMs = 600_000;
const scope = testScope();

test("a process node and a host's daemon join with tokens, and outlive three certificates", async (t) => {
  const [cluster, registry] = await Promise.all([
    startCluster(scope, {
      ...joinable,
      crds: false,
      controllerManager: [...joinable.controllerManager, ...setUpNamespaces],
      controllerManagerFlags: [`--cluster-signing-duration=${lifeMs}ms`],
    }),
    startRegistry(scope),
  ]);
  await installChart(cluster);
  const image = await registry.push("busybox:1", busyboxImage());
  const hosts = [await joinHost(cluster, "edge", scope.tempDir()), await joinHost(cluster, "host", scope.tempDir())];
  const joinedAt = Date.now();
  const agents = [
    await startVirtualNode(scope, cluster, {
      provider: "process",
      nodeName: "edge",
      kubeconfig: hosts[0].kubeconfig,
      dataDir: mkdtempSync("/var/lib/edge-"),
    }),
    await startDaemon(scope, hosts[1].kubeconfig, "host"),
  ];
  const pods = await podsOn(cluster, "edge", image, scope);
  await pods.run("lasting");

  const seen = hosts.map(() => new Map());
  const lease = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/edge";
  const worst = { leaseAgeMs: 0, leftMs: Infinity };
  async function observe() {
    const { spec } = await cluster.api("GET", lease);
    worst.leaseAgeMs = Math.max(worst.leaseAgeMs, Date.now() - Date.parse(spec.renewTime));
    hosts.forEach(({ certificate }, at) => {
      const { serialNumber, validToDate } = certificateIn(certificate);
      seen[at].set(serialNumber, validToDate.getTime());
      worst.leftMs = Math.min(worst.leftMs, validToDate - Date.now());
    });
    return Date.now() > joinedAt + 3 * lifeMs;
  }
  await until("three lifetimes to pass", observe, { timeoutMs: 4 * lifeMs, intervalMs: 2000 });

  const expired = seen.map((ends) => [...ends.values()].filter((end) => end < Date.now()).length);
  t.diagnostic(JSON.stringify({ ...worst, certificates: seen.map(({ size }) => size), expired }));
  assert.ok(Math.min(...expired) >= 3, "three certificates of each have ended");
  assert.ok(worst.leftMs > 0, "no certificate was kept to its end");
  assert.ok(worst.leaseAgeMs < 40_000, "the Node's Lease never ran out");
  for (const agent of agents) assert.equal(agent.child.exitCode, null, agent.stderr);

  assert.equal((await pods.get("lasting")).status.containerStatuses[0].restartCount, 0);
  assert.equal(await pods.kubectl("exec", "lasting", "--", "echo", "still here"), "still here\n");
  await pods.run("late", sh("true"), {}, "Succeeded");
  for (const { nodeName } of hosts) {
    await applyImages(cluster, nodeName, { [image.slice(0, -2)]: { tags: [{ tag: "1" }] } });
    await until(
      `${nodeName} to pull`,
      async () => (await cluster.api("GET", `${nodeImagesPath}/${nodeName}`)).status.succeeded === 1,
    );
  }
  for (const name of ["lasting", "late"]) await pods.remove(name);
});
