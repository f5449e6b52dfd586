// A control plane with no machines, whose one node runs its pods on the lab's real kubelet.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PassThrough, pipeline, Readable } from "node:stream";
import { describe, test } from "node:test";
import tls from "node:tls";
import { connect } from "../../src/kube/client.ts";
import { remoteCommand } from "../../src/virtual-node/remote/command.ts";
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

  test("ends exec when its command ends, though much input is unread", async () => {
    const exec = (script, size) => [web, "-i", "--", "sh", "-c", script, { input: Buffer.alloc(size, "line\n") }];
    // Beyond what its pipes hold, containerd itself never answers. Up to that, the kubelet is the measure.
    const script = "head -n 1; exit 3";
    const expected = await remote.tryKubectl("exec", "-n", remoteNamespace("far", "default"), ...exec(script, 60_000));
    assert.deepEqual([expected.code, expected.stdout], [3, "line\n"]);
    assert.deepEqual(await local.tryKubectl("exec", ...exec(script, 60_000)), expected);

    const late = "head -c 1000000 >/dev/null; sleep 2; echo line; exit 3";
    const [quick, slow] = await Promise.all(
      [script, late].map((each) => local.tryKubectl("exec", ...exec(each, 8 << 20))),
    );
    assert.deepEqual([quick.stdout, slow.stdout], ["line\n", "line\n"]);
    // On a busy machine the quick one too may outlast the second for which its input is held back.
    assert.match(quick.stderr, /terminated with exit code 3|ended with input unread/);
    assert.match(slow.stderr, /the command ended with input unread/);
  });

  test("takes input through a gateway that passes only WebSockets", async (t) => {
    const files = await remote.authority.issue("gateway", { hosts: ["127.0.0.1"] });
    const pair = ({ cert, key }) => ({ cert: readFileSync(cert), key: readFileSync(key) });
    const upgrades = [];
    const gateway = tls.createServer(pair(files), async (socket) => {
      const [head] = await once(socket, "data");
      upgrades.push(/^upgrade: (.*)\r$/im.exec(head)[1]);
      if (upgrades.at(-1) !== "websocket")
        return void socket.end("HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n");
      const { hostname: host, port } = new URL(remote.server);
      const ca = readFileSync(remote.authority.cert);
      const onward = tls.connect({ host, port: port || 443, ca, ...pair(remote.admin) });
      onward.write(head);
      pipeline(socket, onward, socket, () => {});
    });
    await once(gateway.listen(0, "127.0.0.1"), "listening");
    t.after(() => gateway.close());
    const server = `https://127.0.0.1:${gateway.address().port}`;
    const client = await connect({ kubeconfig: remote.writeKubeconfig({}, { server }) });
    const pod = { namespace: remoteNamespace("far", "default"), name: web };
    const streams = { stdin: Readable.from([Buffer.from("in")]), stdout: new PassThrough(), tty: false };
    const command = ["sh", "-c", "cat; exit 5"];
    assert.equal(await remoteCommand(client, pod, { container: "main", command }, streams, t.signal), 5);
    assert.deepEqual([String(streams.stdout.read()), upgrades], ["in", ["SPDY/3.1", "websocket"]]);
  });

  test("shows the CPU and memory that the kubelet measures, once the remote has a metrics API", async () => {
    const read = (cluster, node, path) => cluster.api("GET", `/api/v1/nodes/${node}/proxy/${path}`);
    assert.deepEqual((await read(local, "far", "stats/summary")).pods, []);
    const find = ({ pods }) => pods.find(({ podRef }) => podRef.name === web);
    const [measured] = await until("the kubelet's figures", async () => {
      const { containers } = find(await read(remote, lab.nodeName, "stats/summary"));
      return containers[0].cpu.usageNanoCores >= 0 && containers[0].memory.workingSetBytes > 0 && containers;
    });
    // In metrics-server's place, a custom resource serves the kubelet's figures under the same path and rights.
    const [group, kind] = ["metrics.k8s.io", "PodMetrics"];
    const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
    await remote.api("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {
      metadata: { name: `pods.${group}`, annotations: { "api-approved.kubernetes.io": "unapproved" } },
      spec: {
        group,
        scope: "Namespaced",
        names: { kind, plural: "pods" },
        versions: [{ name: "v1beta1", served: true, storage: true, schema }],
      },
    });
    const { cpu, memory } = measured;
    const usage = { cpu: `${cpu.usageNanoCores}n`, memory: `${memory.workingSetBytes / 1024}Ki` };
    await until("the metrics API", () =>
      remote.api("POST", `/apis/${group}/v1beta1/namespaces/${remoteNamespace("far", "default")}/pods`, {
        apiVersion: `${group}/v1beta1`,
        kind,
        metadata: { name: web },
        timestamp: new Date().toISOString(),
        containers: [{ name: "main", usage }],
      }),
    );

    const { podRef, containers } = find(await read(local, "far", "stats/summary"));
    assert.equal(podRef.uid, (await local.api("GET", `${here}/pods/${web}`)).metadata.uid);
    assert.equal(containers[0].memory.workingSetBytes, memory.workingSetBytes);
    assert.ok(Math.abs(containers[0].cpu.usageNanoCores - cpu.usageNanoCores) <= 1000 + cpu.usageNanoCores / 100);
    const series = `container_memory_working_set_bytes{container="main",namespace="default",pod="${web}"}`;
    assert.ok((await read(local, "far", "metrics/resource")).includes(`${series} ${memory.workingSetBytes} `));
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
