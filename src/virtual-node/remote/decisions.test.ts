import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { requestHash } from "../../api/v1alpha1/index.ts";
import { dependenciesOf } from "../dependencies.ts";
import { FreeCapacity } from "./capacity.ts";
import { remoteNamespace } from "./names.ts";
import { podPatches, podToCreate } from "./pod-writes.ts";
import { nodeReport, progressOf } from "./pre-pull-plan.ts";
import { podRefusals } from "./refusal.ts";
import { environmentFor, translate } from "./remote-pod.ts";
import { remoteReport } from "./report.ts";
import { wantedCopies } from "./wanted-copies.ts";

const owner = { nodeName: "far", id: "id" };
const pod = (spec = {}, container = {}) => ({
  metadata: { name: "app", namespace: "team", uid: "u1", ownerReferences: [{ name: "rs" }], finalizers: ["f"] },
  spec: { containers: [{ name: "main", image: "app:1", ...container }], ...spec },
});
const translated = (local, env = []) => translate(local, owner, environmentFor("https://[fd00::1]:6443", env));

test("a namespace's name is the node's and a hash, and is valid for any node", () => {
  assert.equal(remoteNamespace("far", "crossplane-system"), "far-d05fe343c4951ecb");
  const nodes = ["a.b", "a-b", "n".repeat(46), "n".repeat(47), "n".repeat(253), `${"n".repeat(36)}.x.y`];
  const names = nodes.map((node) => remoteNamespace(node, "crossplane-system"));
  assert.equal(new Set(names).size, nodes.length);
  for (const name of names) assert.match(name, /^[a-z0-9][-a-z0-9]{0,61}[a-z0-9]$/);
});

describe("a remote pod", () => {
  test("loses what means something only locally, and keeps its protection", () => {
    const tolerations = [{ operator: "Exists" }, { key: "virtual-kubelet.io/provider" }, { key: "gpu" }];
    const placement = {
      nodeName: "far",
      nodeSelector: { a: "b" },
      affinity: {},
      priority: 5,
      priorityClassName: "high",
    };
    const local = pod({ ...placement, serviceAccountName: "robot", runtimeClassName: "gvisor", tolerations });
    const { metadata, spec } = translated(local).pod;
    const { containers: _, ...rest } = spec;
    const off = { automountServiceAccountToken: false, enableServiceLinks: false };
    assert.deepEqual(rest, { runtimeClassName: "gvisor", tolerations: [{ key: "gpu" }], ...off });
    assert.deepEqual(Object.keys(metadata), ["name", "namespace", "labels", "annotations"]);
    assert.equal(local.spec.nodeName, "far");
  });

  test("gets pods.env in every container, over its own", () => {
    const own = [
      { name: "A", valueFrom: { secretKeyRef: { name: "s" } } },
      { name: "KUBERNETES_SERVICE_PORT", value: "1" },
    ];
    const local = pod({ initContainers: [{ name: "init" }] }, { env: own });
    const lines = ({ env }) => env.map(({ name, value }) => `${name}=${value}`);
    const { spec } = translated(local, [{ name: "A", value: "ours" }]).pod;
    assert.deepEqual(lines(spec.containers[0]), [
      "KUBERNETES_SERVICE_HOST=fd00::1",
      "A=ours",
      "KUBERNETES_SERVICE_PORT=1",
    ]);
    assert.deepEqual(dependenciesOf(spec), []);
    const elsewhere = translated(local, [{ name: "KUBERNETES_SERVICE_HOST", value: "api" }]).pod;
    assert.deepEqual(lines(elsewhere.spec.initContainers[0]), ["KUBERNETES_SERVICE_HOST=api"]);
  });

  test("reads its tokens, CA and identity from the local cluster", () => {
    const rootCa = { configMap: { name: "kube-root-ca.crt" } };
    const sources = [{ serviceAccountToken: { path: "vault", audience: "vault", expirationSeconds: 600 } }, rootCa];
    const env = [{ name: "NS", valueFrom: { fieldRef: { fieldPath: "metadata.namespace" } } }];
    const volumes = [{ projected: { sources } }, structuredClone(rootCa), { secret: { secretName: "legacy" } }];
    const { pod: remote, tokens } = translated(pod({ volumes }, { env }));
    assert.deepEqual([...tokens], [["token-0", { audience: "vault", expirationSeconds: 600 }]]);
    const items = remote.spec.volumes[0].projected.sources.flatMap(({ secret }) => secret.items);
    assert.deepEqual(
      items.map(({ key, path }) => `${key} ${path}`),
      ["token-0 vault", "ca.crt ca.crt"],
    );
    const annotation = /'(.*)'/.exec(remote.spec.containers[0].env.at(-1).valueFrom.fieldRef.fieldPath)[1];
    assert.equal(remote.metadata.annotations[annotation], "team");

    const configMaps = new Map([["kube-root-ca.crt", { data: { "ca.crt": "CA" } }]]);
    const secrets = new Map([["legacy", { type: "kubernetes.io/service-account-token", data: {} }]]);
    assert.deepEqual(
      wantedCopies(remote, { configMaps, secrets }).map(({ name, content }) => [name, content]),
      [
        ["nodeimage-local-root-ca.crt", { data: { "ca.crt": "CA" } }],
        ["legacy", { type: "Opaque", data: {} }],
      ],
    );
  });

  test("is not patched back when a remote webhook has changed its image", () => {
    const wanted = translated(pod()).pod;
    const remote = structuredClone(podToCreate(wanted));
    remote.spec.containers[0].image = "mirror/app:1";
    assert.deepEqual(podPatches(wanted, remote), []);
    assert.equal(podPatches(translated(pod({}, { image: "app:2" })).pod, remote).length, 1);
  });

  test("is kept until it is recorded if it can finish, also by a deadline", () => {
    const specs = [
      { restartPolicy: "Always" },
      { restartPolicy: "OnFailure" },
      { restartPolicy: "Always", activeDeadlineSeconds: 1 },
    ];
    assert.deepEqual(
      specs.map((spec) => Boolean(podToCreate(translated(pod(spec)).pod).metadata.finalizers)),
      [false, true, true],
    );
  });

  test("is not Ready locally when its remote node stops answering", () => {
    const conditions = [
      { type: "Ready", status: "False" },
      { type: "ContainersReady", status: "True" },
    ];
    const report = remoteReport({ ...pod(), status: { phase: "Running", conditions } });
    assert.equal(report.conditions.find(({ type }) => type === "Ready").status, "False");
  });
});

test("each way out of a container, and each local resource, is refused by its field", () => {
  for (const [field, local] of Object.entries({
    "spec.hostNetwork": pod({ hostNetwork: true }),
    "spec.hostIPC": pod({ hostIPC: true }),
    "spec.initContainers[i].securityContext.privileged": pod({
      initContainers: [{ name: "i", securityContext: { privileged: true } }],
    }),
    "spec.containers[main].securityContext.capabilities.add": pod(
      {},
      { securityContext: { capabilities: { add: ["SYS_ADMIN"] } } },
    ),
    "spec.containers[main].ports.hostPort": pod({}, { ports: [{ hostPort: 80 }] }),
    "spec.volumes[v].ephemeral": pod({ volumes: [{ name: "v", ephemeral: {} }] }),
    "spec.volumes[v].projected.clusterTrustBundle": pod({
      volumes: [{ name: "v", projected: { sources: [{ clusterTrustBundle: {} }] } }],
    }),
    "spec.securityContext.seccompProfile": pod({ securityContext: { seccompProfile: { type: "Unconfined" } } }),
    "spec.securityContext.seLinuxOptions": pod({ securityContext: { seLinuxOptions: { type: "spc_t" } } }),
    "spec.containers[main].securityContext.appArmorProfile": pod(
      {},
      { securityContext: { appArmorProfile: { type: "Unconfined" } } },
    ),
    Secret: pod({ volumes: [{ name: "v", secret: { secretName: "nodeimage-token-u2", optional: true } }] }),
    ConfigMap: pod({}, { envFrom: [{ configMapRef: { name: "nodeimage-local-root-ca.crt" } }] }),
    "spec.resourceClaims": pod({ resourceClaims: [{ name: "gpu" }] }),
  })) {
    assert.deepEqual(
      podRefusals(local.spec, {}).map((refusal) => refusal.split(" ")[0]),
      [field],
    );
  }
  assert.deepEqual(
    podRefusals(pod({}, { securityContext: { capabilities: { add: ["NET_BIND_SERVICE"] } } }).spec, {}),
    [],
  );
});

test("free capacity counts only open nodes, and a pod as the scheduler does", () => {
  const free = new FreeCapacity();
  const node = (name, spec, ready = "True") =>
    free.addNode({
      metadata: { name },
      spec,
      status: { allocatable: { cpu: "8", pods: "5", gpu: "1" }, conditions: [{ type: "Ready", status: ready }] },
    });
  node("open", { taints: [{ key: "gpu", effect: "NoSchedule" }] });
  node("cordoned", { unschedulable: true });
  node("control", { taints: [{ key: "control-plane", effect: "NoSchedule" }] });
  node("down", {}, "Unknown");
  const asks = (cpu, more = {}) => ({ resources: { requests: { cpu } }, ...more });
  const initContainers = [asks("1", { restartPolicy: "Always" }), asks("3")];
  free.subtractPod({
    spec: { nodeName: "open", initContainers, containers: [asks("500m")], overhead: { cpu: "250m" } },
  });
  assert.deepEqual(free.total(), { cpu: "3750m", memory: "0", pods: "4", gpu: "1" });
});

describe("a pre-pull's progress", () => {
  const image = "docker.io/library/app:1";
  const status = {
    observedGeneration: 1,
    desired: 3,
    unavailable: 1,
    conditions: [{ type: "Ready", message: "none" }],
  };
  const cache = { metadata: { name: "far", uid: "c", generation: 1 }, spec: { images: [image] }, status };
  function holder(name, line) {
    const request = { owner: "ImageCache/far", uid: "c", images: [image] };
    const imageStatuses = { "docker.io/library/app": { tags: [{ tag: "1", bytesTotal: 100, ...line }] } };
    const requests = [{ owner: request.owner, hash: requestHash(request) }];
    return nodeReport(
      { metadata: { name }, spec: { requests: [request] }, status: { requests, imageStatuses } },
      "far",
    );
  }
  const done = holder("a", { phase: "Succeeded" });
  const progress = (reports, version = 0, of = cache) =>
    progressOf({ images: [image], version }, of, reports).get(image);

  test("is the mean of the available nodes, with those that have not begun", () => {
    assert.deepEqual([progress([done]).phase, progress([done]).bytes], ["Pulling", { done: 50, total: 100 }]);
    assert.equal(progress([done, holder("b", { phase: "Pulling", bytesDone: 50 })]).bytes.done, 75);
    assert.equal(progress([done, holder("b", { phase: "Succeeded" })]).phase, "Succeeded");
  });

  test("fails with a node's reason, and takes no success from an earlier version", () => {
    const failed = progress([done, holder("b", { phase: "Failed", reason: "Unauthorized", message: "no" })]);
    assert.deepEqual([failed.phase, failed.reason], ["Failed", "Unauthorized"]);
    assert.match(failed.message, /^1 of 2 remote nodes have it; b: no$/);
    assert.equal(progress([done, holder("b", { phase: "Succeeded" })], 1).phase, "Waiting");
  });

  test("waits while the remote has no node to pull on", () => {
    assert.equal(progress([], 0, { ...cache, status: { ...status, desired: 1 } }).reason, "NoRemoteNodes");
  });
});
