import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { CriClient } from "../../src/images/cri/client.ts";
import { Connection } from "../../src/images/runtime/connection.ts";
import { sampleImage } from "../support/image.ts";
import { idle } from "../support/lab/busybox.ts";
import { sandboxImage } from "../support/lab/containerd.ts";
import { hostNodeContainer } from "../support/lab/host-node.ts";
import { isolate } from "../support/lab/isolate.ts";
import { startLab } from "../support/lab/lab.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const lab = await startLab(scope, { kubelet: { config: { maxPods: 42 } } });
const { cluster } = lab;
const connection = new Connection(lab.containerd.socket);
scope.defer(() => connection.close());
const cri = new CriClient(connection);

describe("the lab's cluster", { concurrency: true }, () => {
  test("schedules and runs a pod that answers logs and exec, and that CRI lists", async (t) => {
    const pod = await lab.runPod("hello", { command: ["sh", "-c", `echo hello; ${idle}`] });
    assert.equal(pod.spec.nodeName, lab.nodeName);
    await until("the pod's log", async () => (await cluster.kubectl("logs", "hello")) === "hello\n");
    assert.equal(await cluster.kubectl("exec", "hello", "--", "hostname"), "hello\n");

    const containers = await cri.listContainers(t.signal);
    const { state, imageRef } = containers.find(({ labels }) => labels["io.kubernetes.pod.name"] === "hello");
    assert.equal(state, "running");
    assert.deepEqual((await cri.imageStatus(imageRef, t.signal)).repoTags, [lab.busybox]);
    assert.equal((await cri.imageStatus(sandboxImage, t.signal)).pinned, true);
  });

  test("lets a pod call the API at the service address, as its service account", async () => {
    const script = `
      const token = fs.readFileSync("/var/run/secrets/kubernetes.io/serviceaccount/token");
      fetch("https://" + process.env.KUBERNETES_SERVICE_HOST + "/apis/authentication.k8s.io/v1/selfsubjectreviews", {
        method: "POST", body: "{}", headers: { authorization: "Bearer " + token, "content-type": "application/json" },
      }).then((response) => response.json()).then(({ status }) => console.log(status.userInfo.username));`;
    const { container, volumes } = hostNodeContainer(script);
    await lab.runPod("caller", container, { volumes });
    await lab.untilPod("caller", ["Succeeded", "Failed"]);
    assert.equal(await cluster.kubectl("logs", "caller"), "system:serviceaccount:default:default\n");
  });

  test("takes settings for the kubelet", async () => {
    assert.equal((await cluster.api("GET", `/api/v1/nodes/${lab.nodeName}`)).status.capacity.pods, "42");
  });
});

test("the lab's kubelet removes unused images on request", async ({ signal }) => {
  const image = await lab.registry.push("unused:1", sampleImage("unused"));
  await cri.pullImage({ image: { image } }, signal);
  await lab.kubelet.reclaimImages(async () => !(await cri.imageStatus(image, signal)));
  assert.ok(await cri.imageStatus(sandboxImage, signal));
});
