// A control plane with no machines, whose one node runs its pods on the lab's real kubelet.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { remoteNamespace } from "../../src/virtual-node/remote/names.ts";
import { startCluster } from "../support/cluster.ts";
import { idle } from "../support/lab/busybox.ts";
import { hostNodeContainer } from "../support/lab/host-node.ts";
import { isolate } from "../support/lab/isolate.ts";
import { addAddress } from "../support/lab/kubelet.ts";
import { startLab } from "../support/lab/lab.ts";
import { start } from "../support/process.ts";
import { installRemoteAccess, remoteKubeconfig, startRemoteNode } from "../support/remote-node.ts";
import { testScope } from "../support/scope.ts";
import { tolerations } from "../support/virtual-node.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const localAddress = "10.201.0.1";
await addAddress(localAddress);
const forPods = ["serviceaccount", "root-ca-cert-publisher"];
const [lab, local] = await Promise.all([
  startLab(scope, { cluster: { crds: false, controllerManager: [...forPods, "namespace"] } }),
  startCluster(scope, {
    address: localAddress,
    scheduler: true,
    controllerManager: [...forPods, "deployment", "replicaset", "garbagecollector", "nodelifecycle"],
  }),
]);
const remote = lab.cluster;
await installRemoteAccess(remote);
await startRemoteNode(scope, local, {
  nodeName: "far",
  address: localAddress,
  access: await remoteKubeconfig(remote, "far"),
  settings: { pods: { allow_host_path: true } },
});

const here = "/api/v1/namespaces/default";
const there = `/api/v1/namespaces/${remoteNamespace("far", "default")}`;
const deployments = "/apis/apps/v1/namespaces/default/deployments";
const script = `cat /settings/greeting; echo " $PASSWORD"; httpd -p 8080 -h /settings; ${idle}`;
const container = {
  name: "main",
  image: lab.busybox,
  command: ["sh", "-c", script],
  env: [{ name: "PASSWORD", valueFrom: { secretKeyRef: { name: "login", key: "password" } } }],
  readinessProbe: { tcpSocket: { port: 8080 }, periodSeconds: 1, timeoutSeconds: 30 },
  volumeMounts: [{ name: "settings", mountPath: "/settings" }],
};
await local.api("POST", `${here}/configmaps`, { metadata: { name: "settings" }, data: { greeting: "hello" } });
await local.api("POST", `${here}/secrets`, { metadata: { name: "login" }, stringData: { password: "sesame" } });
await local.api("POST", deployments, {
  metadata: { name: "web" },
  spec: {
    selector: { matchLabels: { app: "web" } },
    template: {
      metadata: { labels: { app: "web" } },
      spec: { tolerations, containers: [container], volumes: [{ name: "settings", configMap: { name: "settings" } }] },
    },
  },
});

/** The name of the Deployment's ready pod. */
const untilWeb = (other?) =>
  until("a ready pod", async () => {
    const { items } = await local.api("GET", `${here}/pods?labelSelector=app%3Dweb`);
    const isReady = ({ status }) => status.conditions?.some((each) => each.type === "Ready" && each.status === "True");
    const pod = items.find((each) => isReady(each) && each.metadata.name !== other);
    assert.ok(pod, JSON.stringify(items.map(({ status }) => status)));
    return pod.metadata.name;
  });
const web = await untilWeb();

async function runPod(name, main, phase, spec = {}) {
  const containers = [{ name: "main", image: lab.busybox, ...main }];
  await local.api("POST", `${here}/pods`, {
    metadata: { name },
    spec: { tolerations, restartPolicy: "Never", containers, ...spec },
  });
  await untilPhase(name, phase);
}
const untilPhase = (name, phase) =>
  until(`${name} to be ${phase}`, async () => {
    const { status } = await local.api("GET", `${here}/pods/${name}`);
    assert.equal(status.phase, phase, JSON.stringify(status));
    return true;
  });

describe("a pod of the local cluster", { concurrency: 3 }, () => {
  test("reads its ConfigMap and Secret, and shows its log and the kubelet's Events", async () => {
    await until("its log", async () => (await local.kubectl("logs", web)) === "hello sesame\n");
    await until("an Event", async () =>
      (await local.api("GET", `${here}/events`)).items.some(({ reason }) => reason === "Started"),
    );
    await assert.rejects(local.api("GET", `${here}/pods/${web}/log?previous=true`), /previous terminated container/);
  });

  test("answers exec, with input, both outputs and the exit code", async () => {
    const command = "cat; cat /var/run/secrets/kubernetes.io/serviceaccount/namespace >&2; exit 4";
    const result = await local.tryKubectl("exec", "-i", web, "--", "sh", "-c", command, { input: "in" });
    assert.deepEqual(result, { code: 4, stdout: "in", stderr: "defaultcommand terminated with exit code 4\n" });
    assert.match((await local.tryKubectl("exec", web, "--", "absent")).stderr, /executable file not found/);
  });

  test("gets a terminal of the caller's size", async (t) => {
    const inside = `until stty size 2>&1 | grep '17 91'; do sleep 0.1; done`;
    const command = `stty cols 91 rows 17; kubectl --kubeconfig ${local.kubeconfig} --cache-dir ${local.dir}/kubectl exec -it ${web} -- sh -c "${inside}"`;
    const terminal = start(testScope(t), "script", ["-qec", command, "/dev/null"], { stdio: "pipe" });
    await until("the size", () => terminal.stdout.includes("17 91"));
    assert.equal(await terminal.exited, 0);
  });

  test("takes and gives a file by kubectl cp", async () => {
    const [dir, content] = [scope.tempDir(), randomBytes(4 << 20)];
    writeFileSync(join(dir, "sent"), content);
    await local.kubectl("cp", join(dir, "sent"), `${web}:/tmp/file`);
    await local.kubectl("cp", `${web}:/tmp/file`, join(dir, "back"));
    assert.ok(readFileSync(join(dir, "back")).equals(content));
  });

  test("serves HTTP through port-forward, which says when a port is closed", async (t) => {
    const args = [
      "--kubeconfig",
      local.kubeconfig,
      "--cache-dir",
      `${local.dir}/kubectl`,
      "port-forward",
      "--address=127.0.0.1",
    ];
    const kubectl = start(testScope(t), "kubectl", [...args, web, "18080:8080", "18081:9"]);
    await until("the forward", () => kubectl.stdout.includes("18081"));
    const page = () => fetch("http://127.0.0.1:18080/greeting").then((response) => response.text());
    const pages = await Promise.all([page(), page()].map((each) => each.catch(() => kubectl.stderr)));
    assert.deepEqual([...pages, await page().catch(() => kubectl.stderr)], ["hello", "hello", "hello"]);
    await assert.rejects(fetch("http://127.0.0.1:18081/"));
    await until("the reason", () => kubectl.stderr.includes("connection refused"));
  });

  test("can be attached to and followed, and keeps its log once it has finished", async () => {
    await runPod(
      "asker",
      { command: ["sh", "-c", 'read line; echo "got $line"'], stdin: true, stdinOnce: true },
      "Running",
    );
    const following = local.kubectl("logs", "-f", "asker");
    assert.equal(await local.kubectl("attach", "-qi", "asker", { input: "it\n" }), "got it\n");
    assert.equal(await following, "got it\n");
    await untilPhase("asker", "Succeeded");
    assert.equal(await local.kubectl("logs", "asker"), "got it\n");
  });

  test("calls the local API as its local service account", async () => {
    const program = `
      const token = fs.readFileSync("/var/run/secrets/kubernetes.io/serviceaccount/token");
      const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = process.env;
      fetch("https://" + host + ":" + port + "/apis/authentication.k8s.io/v1/selfsubjectreviews", {
        method: "POST", body: "{}", headers: { authorization: "Bearer " + token, "content-type": "application/json" },
      }).then((response) => response.json()).then(({ status }) => console.log(status.userInfo.username));`;
    const { container: caller, volumes } = hostNodeContainer(program);
    await runPod("caller", caller, "Succeeded", { volumes });
    assert.equal(await local.kubectl("logs", "caller"), "system:serviceaccount:default:default\n");
  });
});

test("a pod that is deleted remotely fails, and its Deployment replaces it", async () => {
  await remote.api("DELETE", `${there}/pods/${web}`);
  await untilPhase(web, "Failed");
  await untilWeb(web);
});

test("deleting everything locally leaves nothing remote", async () => {
  await local.api("DELETE", `${deployments}/web`);
  await local.api("DELETE", `${here}/pods?labelSelector=app!%3Dweb`);
  await until("the local pods to go", async () => (await local.api("GET", `${here}/pods`)).items.length === 0);
  await until("the namespace to go", () =>
    remote.api("GET", there).then(
      () => false,
      ({ status }) => status === 404,
    ),
  );
});
