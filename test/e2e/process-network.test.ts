// A process node's pods with networks of their own, through faults of the agent, the machine and the plugins.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { startCluster } from "../support/cluster.ts";
import { busyboxImage } from "../support/lab/busybox.ts";
import { writeCniNetwork } from "../support/lab/cni.ts";
import { isolate } from "../support/lab/isolate.ts";
import { nodeAddress } from "../support/lab/kubelet.ts";
import { page, podsOn, setUpNamespaces, sh, startProcessNode, webServer } from "../support/lab/process-node.ts";
import { freePort, run } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const [cluster, registry] = await Promise.all([
  startCluster(scope, { controllerManager: setUpNamespaces }),
  startRegistry(scope),
]);
const busybox = await registry.push("busybox:1", busyboxImage());

/** The last plugin passes the result on. A file such as `fail-ADD` or `hold-ADD` in its folder makes it do that. */
const faults = scope.tempDir();
const faulty = `#!/bin/sh
cd '${faults}'; input=$(cat)
while [ -e hold-$CNI_COMMAND ]; do touch holding; sleep 0.1; done
if [ -e fail-$CNI_COMMAND ]; then echo '{"code":11,"msg":"out of order"}'; exit 1; fi
if [ $CNI_COMMAND = ADD ]; then echo "$input" | sed 's/.*"prevResult"://; s/}$//'; fi
`;
writeFileSync(join(faults, "faulty"), faulty, { mode: 0o755 });
function fault(name) {
  writeFileSync(join(faults, name), "");
  return () => rmSync(join(faults, name));
}

const network = writeCniNetwork("/etc/cni/edge", {
  name: "edge",
  subnet: "10.245.0",
  plugin: { type: "bridge", isGateway: true, ipMasq: true },
  more: [{ type: "faulty" }],
  binDirs: [faults],
});
const node = await startProcessNode(scope, cluster, { nodeName: "edge" });
const pods = await podsOn(cluster, "edge", busybox);
const untilReady = (name, restarts = 0) =>
  pods.until(name, ({ ready, restartCount }) => ready && restartCount === restarts);
/** The command may die with the container, so its own exit code says nothing. */
const endContainer = (name) => pods.tryKubectl("exec", name, "--", "kill", "1");
const untilTaken = (...holders) =>
  until("the addresses to be those of the pods", () => {
    assert.deepEqual(network.addresses(), holders.map(({ status }) => status.podIP).sort());
    return true;
  });

test("a pod that ran before CNI was set up stays on the host's network", async () => {
  await pods.create("earlier", webServer("earlier"), { restartPolicy: "Always" });
  await untilReady("earlier");
  await node.kill();
  writeFileSync(join(node.dataDir, "node.toml"), network.settings);
  await node.start();
  await endContainer("earlier");
  assert.equal((await untilReady("earlier", 1)).status.podIP, nodeAddress);
  await pods.remove("earlier");
});

test("a pod keeps its address while its container and the agent restart, and gives it back when it ends", async () => {
  await Promise.all(
    ["kept", "orphan", "corrupt"].map((name) => pods.create(name, webServer(name), { restartPolicy: "Always" })),
  );
  const [kept, , corrupt] = await Promise.all(["kept", "orphan", "corrupt"].map((name) => untilReady(name)));
  await pods.run("job", sh(`wget -qO- ${kept.status.podIP}:8080`), {}, "Succeeded");
  assert.equal(await pods.logs("job"), "kept\n");

  await node.kill();
  await pods.remove("orphan", { gracePeriodSeconds: 0 });
  for (const file of ["state.json", "network/attachment.json"]) writeFileSync(join(node.podDir(corrupt), file), "{");
  assert.equal(await page(kept.status.podIP), "kept");
  await node.start();
  await untilTaken(kept);
  assert.equal((await pods.get("kept")).metadata.resourceVersion, kept.metadata.resourceVersion);
  await endContainer("kept");
  assert.equal((await untilReady("kept", 1)).status.podIP, kept.status.podIP);
  await pods.remove("kept");
  await untilTaken();
});

test("a pod that is not root may listen on a low port of its own network, and the host's rule stays", async () => {
  const container = { ...sh("httpd -p 80 && echo listens"), securityContext: { runAsUser: 1000 } };
  await pods.run("low", container, {}, "Succeeded");
  await pods.run("low-on-host", container, { hostNetwork: true }, "Failed");
  assert.match(await pods.logs("low-on-host"), /Permission denied/);
});

test("a plugin that fails holds a pod back with its reason, and costs no address", async () => {
  const [mendAdd, mendDelete] = [fault("fail-ADD"), fault("fail-DEL")];
  await pods.create("unlucky");
  const { message } = await pods.untilEvent("unlucky", "FailedCreatePodSandBox");
  assert.match(message, /plugin faulty failed to ADD: out of order/);
  await untilTaken();
  mendAdd();
  mendDelete();
  // A change to the pod cuts its wait short.
  const touch = () => pods.api("PATCH", "pods/unlucky", { metadata: { annotations: { at: String(Date.now()) } } });
  await until("the next try", async () => (await touch()).status.phase === "Running", { intervalMs: 500 });
  const pod = await pods.until("unlucky", "Running");
  await untilTaken(pod);

  const mend = fault("fail-DEL");
  await endContainer("unlucky");
  await pods.untilEvent("unlucky", "FailedKillPod");
  mend();
  await until("the network to go", () => !existsSync(join(node.podDir(pod), "network")));
  await untilTaken();
});

test("an agent that is killed while a plugin works leaves the pod one address", async () => {
  const letGo = fault("hold-ADD");
  await pods.create("halfway", webServer("halfway"));
  await until("the plugin", () => existsSync(join(faults, "holding")));
  await node.kill();
  await node.start();
  letGo();
  await untilTaken(await untilReady("halfway"));
  await pods.remove("halfway");
});

test("the node is not ready while its CNI folder has no network", async () => {
  const untilCondition = (status) =>
    until("the Node", async () => {
      const { conditions } = (await cluster.api("GET", "/api/v1/nodes/edge")).status;
      return conditions.find((each) => each.type === "Ready" && each.status === status);
    });
  await node.kill();
  renameSync(network.file, `${network.file}.off`);
  await node.start();
  assert.match((await untilCondition("False")).message, /NetworkPluginNotReady: \/etc\/cni\/edge has no/);
  await pods.run("installer", sh("true"), { hostNetwork: true }, "Succeeded");
  renameSync(`${network.file}.off`, network.file);
});

test("after a reboot, a pod has a new network and its hostPort, and the old addresses are free", async () => {
  const hostPort = await freePort();
  const ports = [{ containerPort: 8080, hostPort }];
  await pods.create("always", { ...webServer("always"), ports }, { restartPolicy: "Always" });
  await Promise.all([untilReady("always"), pods.run("never"), pods.run("deleted")]);
  await node.powerOff();
  writeFileSync("/run/boot-id", `${randomUUID()}\n`);
  execFileSync("mount", ["--bind", "/run/boot-id", "/proc/sys/kernel/random/boot_id"]);
  await run("/run/lab/bin/iptables", ["-t", "nat", "--flush"]);
  await pods.remove("deleted", { gracePeriodSeconds: 0 });
  await node.start();

  await untilTaken(await untilReady("always", 1));
  assert.equal(await page(nodeAddress, hostPort), "always");
  await pods.remove("always");
  await untilTaken();
  await until("nothing to be left", async () => {
    assert.deepEqual(readdirSync("/run/nodeimage-pods"), []);
    assert.doesNotMatch(readFileSync("/proc/net/dev", "utf8"), /veth/);
    assert.doesNotMatch(await run("/run/lab/bin/iptables", ["-t", "nat", "-S"]), /CNI-DN-/);
    return true;
  });
});
