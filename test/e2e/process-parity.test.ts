// A process node in a whole cluster, beside a real kubelet.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { isolate } from "../support/lab/isolate.ts";
import { startLab } from "../support/lab/lab.ts";
import { appImage, configMap, podManifests, secret } from "../support/lab/pod-manifests.ts";
import { podsOn, sh, startProcessNode } from "../support/lab/process-node.ts";
import { freePort } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { tolerations } from "../support/virtual-node.ts";
import { until } from "../support/wait.ts";

await isolate();

const scope = testScope();
const { cluster, registry, busybox, nodeName } = await startLab(scope);
const [app] = await Promise.all([
  registry.push("app:1", appImage),
  startProcessNode(scope, cluster, { nodeName: "edge" }),
]);
const [theirs, ours] = await Promise.all([podsOn(cluster, nodeName, busybox), podsOn(cluster, "edge", busybox)]);
for (const pods of [theirs, ours])
  await Promise.all([pods.api("POST", "configmaps", configMap), pods.api("POST", "secrets", secret)]);

function stateOf({ running, waiting, terminated } = {}) {
  if (!terminated) return running ? { running: true } : { reason: waiting?.reason };
  // A runtime's complaint is in its own words.
  const { exitCode, reason, message } = terminated;
  return { exitCode, reason, message: reason === "StartError" ? undefined : message };
}

async function outcome(pods, name, { container, spec, settled, countVaries, podOnly }) {
  await pods.create(name, container, spec);
  // The kubelet shows a back-off only when it next looks at the pod, which a change makes it do.
  let hasSettled = typeof settled !== "function";
  const touch = async () => {
    if (!hasSettled) await pods.api("PATCH", `pods/${name}`, { metadata: { annotations: { at: String(Date.now()) } } });
    return hasSettled;
  };
  const [{ status }] = await Promise.all([
    pods.until(name, settled).finally(() => (hasSettled = true)),
    until(`the pod ${name} to settle`, touch, { intervalMs: 2000, timeoutMs: Infinity }),
  ]);
  const { phase, reason, initContainerStatuses = [], containerStatuses } = status;
  const conditions = Object.fromEntries(status.conditions.map((each) => [each.type, each.status]));
  // This one tells of the kubelet's sandbox, which has a life of its own.
  delete conditions.PodReadyToStartContainers;
  const result = { phase, reason, conditions, containers: {}, logs: {} };
  for (const each of podOnly ? [] : [...initContainerStatuses, ...containerStatuses]) {
    const { ready, restartCount, state, lastState } = each;
    result.containers[each.name] = {
      ready,
      state: stateOf(state),
      // The kubelet may already have removed the earlier runs of a finished pod.
      last: phase === "Running" && stateOf(lastState),
      restartCount: countVaries || restartCount,
    };
    if (each.containerID) result.logs[each.name] = await pods.logs(name, `container=${each.name}`);
  }
  return result;
}

describe("a process node", { concurrency: true }, () => {
  describe("gives the kubelet's phases, reasons, exit codes and logs", { concurrency: 12 }, () => {
    const registryPort = Number(registry.host.split(":")[1]);
    const manifests = Object.entries(podManifests({ app, missing: `${registry.host}/missing:1`, registryPort }));
    const slow = ([, { settled }]) => typeof settled === "function";
    for (const [name, manifest] of manifests.toSorted((a, b) => slow(b) - slow(a))) {
      test(name, async () => {
        const [expected, actual] = await Promise.all([outcome(theirs, name, manifest), outcome(ours, name, manifest)]);
        assert.deepEqual(actual, expected);
        assert.partialDeepStrictEqual(actual, manifest.expected);
      });
    }
  });

  const template = (labels, container, spec) => ({
    metadata: { labels },
    spec: {
      nodeSelector: { type: "virtual-kubelet" },
      tolerations,
      containers: [{ name: "main", image: busybox, ...container }],
      ...spec,
    },
  });
  const apps = `/apis/apps/v1/namespaces/${ours.namespace}/deployments`;

  test("rolls out a Deployment with a probe and a ConfigMap, which serves HTTP", async () => {
    await ours.api("POST", "configmaps", { metadata: { name: "site" }, data: { "index.html": "one" } });
    const labels = { app: "web" };
    // On the host's network, the old pod and the new need a port each.
    const version = (port) =>
      template(
        labels,
        {
          ...sh(`trap 'exit 0' TERM; httpd -f -p ${port} -h /site & wait`),
          ports: [{ name: "http", containerPort: port }],
          readinessProbe: { httpGet: { port: "http", path: "/index.html" }, periodSeconds: 1 },
          volumeMounts: [{ name: "site", mountPath: "/site" }],
        },
        { volumes: [{ name: "site", configMap: { name: "site" } }] },
      );
    const rolledOut = (generation) =>
      until("the rollout", async () => {
        const { status } = await cluster.api("GET", `${apps}/web`);
        assert.partialDeepStrictEqual(status, {
          observedGeneration: generation,
          replicas: 1,
          updatedReplicas: 1,
          availableReplicas: 1,
        });
        const { items } = await ours.api("GET", "pods?labelSelector=app=web");
        return items.length === 1 && items[0];
      });
    const page = async (pod, port) => (await fetch(`http://${pod.status.podIP}:${port}/`)).text();

    const [first, second] = [await freePort(), await freePort()];
    await cluster.api("POST", apps, {
      metadata: { name: "web" },
      spec: { selector: { matchLabels: labels }, template: version(first) },
    });
    const old = await rolledOut(1);
    assert.equal(old.spec.nodeName, "edge");
    assert.equal(await page(old, first), "one");

    await ours.api("PATCH", "configmaps/site", { data: { "index.html": "two" } });
    await until("the new page", async () => (await page(old, first)) === "two");
    await cluster.api("PATCH", `${apps}/web`, { spec: { template: version(second) } });
    assert.equal(await page(await rolledOut(2), second), "two");
    await assert.rejects(page(old, first));
  });

  test("completes a Job", async () => {
    const jobs = `/apis/batch/v1/namespaces/${ours.namespace}/jobs`;
    const spec = { completions: 3, parallelism: 2, template: template({}, sh("true"), { restartPolicy: "Never" }) };
    await cluster.api("POST", jobs, { metadata: { name: "work" }, spec });
    const { status } = await until("the Job", async () => {
      const job = await cluster.api("GET", `${jobs}/work`);
      return job.status.completionTime && job;
    });
    assert.deepEqual([status.succeeded, status.failed], [3, undefined]);
  });
});
