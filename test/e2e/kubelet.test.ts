// The real controller and the real daemon together, beside a real kubelet.
import assert from "node:assert/strict";
import { test } from "node:test";
import { apiVersion, startupTaintKey } from "../../src/api/v1alpha1/index.ts";
import { controllerKubeconfig, startController } from "../support/controller.ts";
import { daemonKubeconfig, watchNode } from "../support/daemon.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { layer, sampleImage } from "../support/image.ts";
import { busyboxImage, idle } from "../support/lab/busybox.ts";
import { isolate } from "../support/lab/isolate.ts";
import { startLab } from "../support/lab/lab.ts";
import { lookInto } from "../support/lab/runtime.ts";
import { never } from "../support/pulling.ts";
import { testScope } from "../support/scope.ts";
import { startService } from "../support/service.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const registerWithTaints = [{ key: startupTaintKey, effect: "NoSchedule" }];
const lab = await startLab(scope, { kubelet: { config: { registerWithTaints } } });
const { cluster, registry, nodeName } = lab;

// The cache must be there before the controller, which would otherwise release the node at once.
const slowLink = await startFaultProxy(scope, registry.host);
const heldPull = Promise.withResolvers();
slowLink.inject({ kind: "manifest" }, { hold: heldPull.promise });
const cached = slowLink.through(lab.busybox);
const cache = { apiVersion, kind: "ImageCache", metadata: { name: "hold" } };
await cluster.apply({ ...cache, spec: { images: [cached], holdNewNodes: {} } });

const flags = ["--node-name", nodeName, "--data-dir", scope.tempDir(), "--max-disk-percent", "100"];
const [asController, asDaemon] = [await controllerKubeconfig(cluster), await daemonKubeconfig(cluster)];
const [daemon] = await Promise.all([
  startService(scope, "daemon", asDaemon, flags),
  startController(scope, asController),
  registry.push("app:runnable", busyboxImage({ layers: [layer([{ name: "greeting", content: "hello\n" }])] })),
  ...["once", "pinned", "warm"].map((tag) => registry.push(`app:${tag}`, sampleImage(tag))),
]);
const app = `${registry.host}/app`;
const node = watchNode(cluster, nodeName, app, () => daemon.stderr);
const { cri } = await lookInto(scope, lab.containerd);
const onNode = async (tag) => (await cri.imageStatus(`${app}:${tag}`, never)) !== undefined;

test("a pod waits for the start-up taint, and then runs with no pull of its own", async () => {
  const started = lab.runPod("held", { image: cached, imagePullPolicy: "Never", command: ["true"] });
  await until("the cache's pull", () => slowLink.matching({ kind: "manifest", open: true }).length > 0);
  await until("the scheduler to refuse the node", async () => {
    const { status } = await cluster.api("GET", "/api/v1/namespaces/default/pods/held");
    return status.conditions.some(({ message }) => /untolerated taint/.test(message));
  });
  heldPull.resolve();
  assert.notEqual((await started).status.phase, "Failed");

  await cluster.kubectl("delete", "imagecache", "hold");
  await until("the request to go", async () => !(await node.get()).spec.requests?.length);
});

test("the controller makes the NodeImage, and removes a one-off entry when the daemon has pulled it", async () => {
  assert.equal((await node.ready()).backend, "containerd");
  await node.apply([{ tag: "once", pullPolicy: { ttlSecondsAfterFinished: 0 } }]);
  await until("the entry to go", async () => !(await node.get()).spec.images[app]);
  assert.equal((await node.ready()).desired, 0);
  assert.ok(await onNode("once"));
});

test("a pod that may not pull runs from the fast path's image, which Delete leaves until the pod has gone", async () => {
  await node.apply(["runnable", "warm"].map((tag) => ({ tag, reclaimPolicy: "Delete" })));
  await node.ready();
  assert.equal((await node.tag("runnable", {})).method, "stream");
  const command = ["sh", "-c", `cat /greeting; ${idle}`];
  await lab.runPod("never", { image: `${app}:runnable`, imagePullPolicy: "Never", command });
  await until("the pod's log", async () => (await cluster.kubectl("logs", "never")) === "hello\n");

  await node.apply([]);
  await until("the unused image to go", async () => !(await onNode("warm")));
  await node.apply([{ tag: "once", pin: true }]);
  await node.ready();
  assert.ok(await onNode("runnable"));
  await cluster.kubectl("delete", "pod", "never");
  await until("the pod's image to go", async () => !(await onNode("runnable")));
});

test("a pod runs from an image that came through a rewriting mirror, with the origin out of reach", async () => {
  const manifest = busyboxImage({ layers: [layer([{ name: "greeting", content: "rewritten\n" }])] });
  await registry.push("project/team/app:v1", manifest);
  const mirror = await startFaultProxy(scope, registry.host);
  lab.containerd.setHosts("origin.test", `[host."${mirror.origin}/v2".rewrite]\n"^team/(.*)" = "project/team/$1"`);
  const mirrored = watchNode(cluster, nodeName, "origin.test/team/app", () => daemon.stderr);
  await mirrored.apply([{ tag: "v1", pin: true }]);
  await mirrored.tag("v1", { phase: "Succeeded", method: "stream", pinned: true });

  await lab.runPod("rewritten", { image: "origin.test/team/app:v1", command: ["cat", "/greeting"] });
  await until("the pod's log", async () => (await cluster.kubectl("logs", "rewritten")) === "rewritten\n");
  assert.deepEqual([...new Set(mirror.requests.map(({ repository }) => repository))], ["project/team/app"]);
});

test("a pinned image survives the kubelet's clean-up, and one that it removes comes back", async () => {
  await node.apply([{ tag: "pinned", pin: true }, { tag: "warm" }]);
  await node.ready();
  const [pinned, warm] = await Promise.all([node.tag("pinned", { pinned: true }), node.tag("warm", {})]);
  await lab.kubelet.reclaimImages(async () => !(await onNode("once")) && !(await onNode("warm")));
  await node.tag("warm", { phase: "Succeeded" }, ({ startTime }) => startTime !== warm.startTime);
  await until("the image to be back", () => onNode("warm"));
  assert.ok(await onNode("pinned"));
  assert.deepEqual(await node.tag("pinned", {}), pinned);
});
