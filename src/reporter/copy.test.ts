import assert from "node:assert/strict";
import { test } from "node:test";
import { maxClusterResources, maxReportedBytes, trimmedAnnotation } from "../api/v1alpha1/index.ts";
import { totalsOf } from "./cluster-status.ts";
import { copyOf } from "./copy.ts";
import { reportedName } from "./hub/objects.ts";
import { assess, statusOf } from "./hub/status.ts";
import { reportedKinds } from "./kinds.ts";

const kindOf = (name) => reportedKinds.find(({ resource }) => resource.kind === name);
const podKind = kindOf("Pod");
const many = (length, make) => Array.from({ length }, (_, index) => make(index));

function trimmed(kind, object) {
  const copy = copyOf(kind, object);
  const parsed = JSON.parse(copy.json);
  assert.ok(copy.trimmed && Buffer.byteLength(copy.json) <= maxReportedBytes);
  assert.ok(Number(parsed.metadata.annotations[trimmedAnnotation]) > maxReportedBytes);
  assert.deepEqual(copy.metadata.labels, parsed.metadata.labels);
  return parsed;
}

test("annotations that can hold env values, and probes' header values, are left out at any depth", () => {
  const annotations = {
    "kubectl.kubernetes.io/last-applied-configuration": "secret",
    "objectset.rio.cattle.io/applied": "secret",
    "kapp.k14s.io/original": "secret",
    "example.com/json": '{"env":[{"name":"A","value":"secret"}]}',
    "example.com/yaml": "containers:\n- env:\n  - {name: A, value: secret}",
    "example.com/flow": "containers: [{name: app, env: [{name: A, value: secret}]}]",
    "example.com/probe": '{"httpGet":{"httpHeaders":[{"name":"Authorization","value":"secret"}]}}',
    "example.com/compressed": "H4sIAAAAsecret",
    "proxy.istio.io/config": "proxyMetadata:\n  A: secret\n",
    "kapp.k14s.io/original-diff": "secret",
    "kubernetes.io/change-cause": "kubectl set env deployment/web A=secret --record",
    "dapr.io/env": "A=secret",
    team: "payments",
  };
  const containers = [{ livenessProbe: { httpGet: { httpHeaders: [{ name: "Authorization", value: "secret" }] } } }];
  const metadata = { name: "web", annotations, labels: { env: "prod" }, managedFields: [{ manager: "secret" }] };
  const { json } = copyOf(kindOf("Deployment"), { metadata, spec: { template: { metadata, spec: { containers } } } });
  assert.doesNotMatch(json, /secret/);
  assert.deepEqual(JSON.parse(json).spec.template.metadata, {
    name: "web",
    annotations: { team: "payments" },
    labels: { env: "prod" },
  });
});

test("a listed and a watched object have one hash", () => {
  const [type, rest] = [{ kind: "Pod", apiVersion: "v1" }, { metadata: { name: "web" } }];
  assert.equal(copyOf(podKind, { ...type, ...rest }).hash, copyOf(podKind, { ...rest, ...type }).hash);
});

test("trimming cuts long strings first, then keeps the essentials, and at last only the identity", () => {
  const metadata = { name: "web", uid: "1", labels: { a: "b" } };
  const pod = (args, more = {}) => ({
    metadata: { ...metadata, ...more },
    spec: { containers: [{ name: "app", image: "app:v1", args }] },
  });
  const essentials = [{ name: "app", image: "app:v1" }];
  assert.equal(trimmed(podKind, pod(["😀".repeat(50_000)])).spec.containers[0].args[0].length, 1024);
  const short = trimmed(podKind, pod(many(20_000, String)));
  assert.deepEqual([short.metadata.labels, short.spec.containers], [{ a: "b" }, essentials]);
  const unlabelled = trimmed(
    podKind,
    pod([], { labels: Object.fromEntries(many(9000, (index) => [`l${index}`, "x"])) }),
  );
  assert.deepEqual([unlabelled.metadata.labels, unlabelled.spec.containers], [undefined, essentials]);
  const bare = trimmed(podKind, { metadata, spec: { containers: many(9000, (index) => ({ name: `c${index}` })) } });
  assert.deepEqual([bare.metadata.uid, bare.spec], ["1", undefined]);
});

test("a large NodeImage keeps the phase of each image", () => {
  const tags = many(500, (index) => ({
    tag: `v${index}`,
    phase: "Failed",
    reason: "NotFound",
    message: "m".repeat(120),
  }));
  const spec = { images: { app: { tags: tags.map(({ tag }) => ({ tag })) } } };
  const kept = trimmed(kindOf("NodeImage"), {
    metadata: { name: "n" },
    spec,
    status: { imageStatuses: { app: { tags } } },
  });
  assert.deepEqual(kept.spec, spec);
  assert.deepEqual(kept.status.imageStatuses.app.tags[499], { tag: "v499", phase: "Failed", reason: "NotFound" });
});

test("names in the hub are valid and distinct, whatever the originals' are", () => {
  const keys = [
    ["a-b", "c"],
    ["a", "b-c"],
    ["a", "b.c"],
    ["a", "B:C"],
    [undefined, "é"],
    ["a", "x".repeat(253)],
    ["a", "x".repeat(252)],
  ];
  const names = keys.map(([namespace, name]) => reportedName(podKind, { metadata: { namespace, name } }));
  assert.equal(new Set(names).size, keys.length);
  for (const name of names) assert.match(name, /^pod\.[a-z0-9][-a-z0-9]{0,200}[a-z0-9]$/);
});

test("capacity is summed exactly, across units", () => {
  const node = (capacity) => ({ status: { capacity, conditions: [{ type: "Ready", status: "True" }] } });
  const nodes = many(1000, (index) =>
    node({ cpu: "100m", memory: index % 2 ? "1Gi" : "1048577Ki", pods: "128", "hugepages-2Mi": "0" }),
  );
  assert.deepEqual(totalsOf([...nodes, node({ "example.com/gpu": "1500m" })]).capacity, {
    cpu: "100",
    memory: "1048576500Ki",
    pods: "128000",
    "hugepages-2Mi": "0",
    "example.com/gpu": "1500m",
  });
});

test("a resource for each of many devices does not make the status one that the hub refuses", () => {
  const devices = Object.fromEntries(many(300, (index) => [`akri.sh/camera-${index}`, "1"]));
  const resources = { ...devices, cpu: "4", memory: "8Gi" };
  const totals = { nodes: 1, readyNodes: 1, capacity: resources, allocatable: resources };
  const report = { totals, ...assess({ unwatched: [], refusals: [], caughtUp: true }) };
  const { capacity, allocatable } = statusOf({ metadata: { generation: 1 } }, report, 0);
  for (const kept of [capacity, allocatable]) {
    assert.deepEqual([Object.keys(kept).length, kept.cpu, kept.memory], [maxClusterResources, "4", "8Gi"]);
  }
});

test("a reporter that cannot watch its own cluster does not pass for Online", () => {
  const { state, outcome } = assess({ unwatched: ["pods"], refusals: [], caughtUp: true });
  assert.deepEqual([state, outcome.reason], ["Degraded", "CannotWatch"]);
});
