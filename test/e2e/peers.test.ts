// The chart with its defaults, on real kubelets that each have a containerd and a network of their own.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { apiVersion } from "../../src/api/v1alpha1/index.ts";
import { nodeImagesPath } from "../support/daemon.ts";
import { dockerConfig, startDistribution } from "../support/distribution.ts";
import { startFaultProxy } from "../support/fault-proxy.ts";
import { installChart } from "../support/helm.ts";
import { image, layer, noise } from "../support/image.ts";
import { busyboxImage } from "../support/lab/busybox.ts";
import { isolate } from "../support/lab/isolate.ts";
import { nodeAddress } from "../support/lab/kubelet.ts";
import { startLab } from "../support/lab/lab.ts";
import { addNode } from "../support/lab/machine.ts";
import { applyCache } from "../support/peer-fleet.ts";
import { run } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { projectRoot } from "../support/tools.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const kubelet = { config: { featureGates: { KubeletEnsureSecretPulledImages: true } } };
const lab = await startLab(scope, { cluster: { crds: false }, kubelet });
const { cluster, containerd } = lab;

const open = await startFaultProxy(scope, lab.registry.host, { address: nodeAddress });
containerd.routeTo("lab.test", open.origin);
const locked = await startDistribution(scope, { auth: "basic" });
const files = await cluster.authority.issue("registry", { hosts: [nodeAddress] });
const tls = { cert: readFileSync(files.cert), key: readFileSync(files.key) };
const registry = await startFaultProxy(scope, locked.host, { address: nodeAddress, tls });
containerd.setHosts(registry.host, { server: registry.origin, host: { [registry.origin]: { skip_verify: true } } });

/** As on EKS. */
function discardLayers({ plugins }) {
  const [v1, v2] = [plugins["io.containerd.grpc.v1.cri"], plugins["io.containerd.cri.v1.images"]];
  Object.assign(v2 ?? (v1.containerd = {}), { discard_unpacked_layers: true });
}
const [edge] = await Promise.all([
  addNode(scope, lab, "edge", { kubelet, edit: discardLayers }),
  addNode(scope, lab, "worker", { kubelet }),
  run("make", ["--silent", "-C", projectRoot, "image", `IMAGE=${lab.registry.host}/nodeimage:v1`]),
]);
const nodeNames = ["edge", "lab", "worker"];
await installChart(cluster, {
  image: { repository: "lab.test/nodeimage", tag: "v1" },
  controller: { replicas: 1, nodeSelector: { "kubernetes.io/hostname": "lab" } },
  daemon: { maxDiskPercent: 100 },
});
for (const namespace of ["nodeimage-system", "default"]) {
  await cluster.api("POST", `/api/v1/namespaces/${namespace}/secrets`, {
    metadata: { name: "login" },
    type: "kubernetes.io/dockerconfigjson",
    stringData: { ".dockerconfigjson": dockerConfig(registry.host) },
  });
}
for (const name of nodeNames) {
  const published = async () => (await cluster.api("GET", `${nodeImagesPath}/${name}`)).status.peer;
  await until(`${name} to serve its peers`, published, { timeoutMs: 300_000, intervalMs: 500 });
}

async function warm(name, images, on) {
  await applyCache(cluster, name, { images, nodeNames: on, pullSecrets: [{ name: "login" }] });
  return until(`${name} to be on ${on}`, async () => {
    const { status } = await cluster.api("GET", `/apis/${apiVersion}/imagecaches/${name}`);
    assert.equal(status.succeeded, on.length, JSON.stringify(status));
    return status;
  });
}

const copiesOf = ({ digest, size }) => registry.bytesServed({ name: digest }) / size;
const dataLayer = (seed) => layer([{ name: "weights", content: noise(3_000_000, seed) }]);

test("three nodes warm a private image from one download, and a pod starts from a peer's copy", async () => {
  const { layers: base, config } = busyboxImage();
  const manifest = image([...base, dataLayer("cold")], { config: JSON.parse(config.bytes).config });
  const name = registry.through(await locked.push("team/app:v1", manifest));
  const { bytesFromPeers, bytesFromRegistry } = await warm("cold", [name], nodeNames);
  assert.ok(bytesFromRegistry >= manifest.layers.at(-1).size && bytesFromPeers >= 2 * manifest.layers.at(-1).size);

  const container = { image: name, command: ["sh", "-c", "sha256sum /weights >/dev/termination-log"] };
  await lab.runPod("app", container, { nodeName: "worker", hostNetwork: true, imagePullSecrets: [{ name: "login" }] });
  const { status } = await lab.untilPod("app", ["Succeeded"]);
  const expected = await run("sha256sum", [], { input: noise(3_000_000, "cold") });
  assert.equal(status.containerStatuses[0].state.terminated.message.slice(0, 64), expected.slice(0, 64));
  assert.equal(copiesOf(manifest.layers.at(-1)), 1);
});

test("a node whose containerd discards layers serves a private image to nodes that come later", async () => {
  const manifest = image([dataLayer("later")]);
  const name = registry.through(await locked.push("team/later:v1", manifest));
  await warm("later", [name], ["edge"]);
  await edge.ctr("leases", "create", "--id", "collect");
  await edge.ctr("leases", "delete", "--sync", "collect");
  await warm("later", [name], nodeNames);
  assert.equal(copiesOf(manifest.layers[0]), 1);
  assert.equal((await cluster.api("GET", `${nodeImagesPath}/edge`)).status.peer.keepsBlobsSeconds, 3600);
});
