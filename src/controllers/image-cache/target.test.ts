// What a cache asks of which node. test/envtest/teams.test.ts has the real API server and roles.
import assert from "node:assert/strict";
import { test } from "node:test";
import { couldRunOn } from "../rollout/placement.ts";
import { withHistory } from "./history.ts";
import { limitsOf } from "./limits.ts";
import { needsOf } from "./pod-template.ts";
import { nodesFor, targetOf } from "./target.ts";

const node = (labels = {}, ...taints) => ({ metadata: { name: "n", labels }, spec: { taints } });
const taint = (key, effect = "NoSchedule") => ({ key, value: "v", effect });
const affinity = (...nodeSelectorTerms) => ({
  affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } },
});
const label = (operator, ...values) => ({ matchExpressions: [{ key: "a", operator, values }] });

test("a template's images go where its pods could run", () => {
  for (const [pod, on, expected] of [
    [{ nodeSelector: { a: "1" } }, node({ a: "2" }), false],
    [affinity(label("In", "1"), label("Gt", "9")), node({ a: "10" }), true],
    [affinity(label("Lt", "9")), node(), false],
    [affinity({}), node(), false],
    [affinity({ matchFields: [{ key: "metadata.name", operator: "In", values: ["n"] }] }), node(), true],
    [{}, node({}, taint("k")), false],
    [{}, node({}, taint("k", "PreferNoSchedule"), taint("node.kubernetes.io/unschedulable")), true],
    [{}, node({}, taint("nodeimage.dev/warming"), taint("node.cilium.io/agent-not-ready")), true],
    [{ tolerations: [{ key: "k", value: "other" }] }, node({}, taint("k")), false],
    [{ tolerations: [{ key: "k", value: "v", effect: "NoSchedule" }] }, node({}, taint("k", "NoExecute")), false],
    [{ tolerations: [{ operator: "Exists" }] }, node({}, taint("k"), taint("l", "NoExecute")), true],
    [{ containers: [{ resources: { limits: { "nvidia.com/gpu": "1" } } }] }, node({}, taint("nvidia.com/gpu")), true],
    [{ nodeName: "n" }, node({}, taint("k")), true],
    [{ nodeName: "other" }, node(), false],
  ]) {
    assert.equal(couldRunOn(needsOf(pod).placement, on), expected, JSON.stringify([pod, on]));
  }
});

test("Istio's placeholder is no image", () => {
  const containers = ["auto", "auto:1", "team/auto"].map((image) => ({ image }));
  assert.deepEqual(needsOf({ containers }).images, ["auto:1", "team/auto"]);
});

const sources = {
  workloadsOf: () => [
    { title: "w", needs: needsOf({ containers: [{ image: "a" }], imagePullSecrets: [{ name: "s" }] }) },
  ],
  secretsOfAccount: () => [],
  nodesOf: () => ["n"],
  limitsOf: (namespace) => limitsOf(namespace, []),
};

test("a RuntimeClass adds its selector and tolerations, and pods that Kubernetes would refuse have no node", () => {
  const classes = { plain: {}, sandbox: { nodeSelector: { a: "1" }, tolerations: [{ key: "k", operator: "Exists" }] } };
  const nodes = [node({ a: "1" }, taint("k")), node({ a: "1", b: "1" }, taint("k"), taint("l")), node({ a: "2" })];
  for (const [pod, expected, reason] of [
    [{ runtimeClassName: "plain" }, [2]],
    [{ runtimeClassName: "sandbox", nodeSelector: { a: "1" } }, [0]],
    [{ runtimeClassName: "sandbox", nodeSelector: { b: "1" }, tolerations: [{ key: "l", value: "v" }] }, [1]],
    [{ runtimeClassName: "sandbox", nodeSelector: { a: "2" } }, [], "RuntimeClassConflict"],
    [{ runtimeClassName: "absent" }, [], "RuntimeClassNotFound"],
  ]) {
    const spec = { groups: [{ images: ["a"], placement: needsOf(pod).placement }] };
    const target = targetOf({ metadata: { name: "c" }, spec }, { schedulingOf: (name) => classes[name] }, 0);
    const chosen = nodesFor(target, nodes).chosen.map((each) => nodes.indexOf(each));
    assert.deepEqual([chosen, target.problems[0]?.reason], [expected, reason], JSON.stringify(pod));
  }
});

test("a cache that was stored before its author could be checked uses no workload's Secret until it is edited", () => {
  const secrets = (generation, status) => {
    const spec = { workloads: [{ kind: "Deployment", namespace: "team", name: "w" }] };
    return targetOf({ metadata: { name: "c", generation }, spec, status }, sources, 0).groups[0].secrets?.length;
  };
  assert.equal(secrets(1, { observedGeneration: 1 }), undefined);
  assert.equal(secrets(2, { observedGeneration: 1 }), 1);
  assert.equal(secrets(2, { observedGeneration: 2, authorChecked: true }), 1);
});

test("a team's cache stays in its namespace and off the control plane, with no admission policy", () => {
  const targetFor = (spec) => targetOf({ metadata: { name: "c", namespace: "own" }, spec }, sources, 0);
  const foreign = targetFor({
    images: ["b"],
    pullSecrets: [{ name: "mine" }, { namespace: "other", name: "theirs" }],
    workloads: [{ kind: "Deployment", namespace: "other", name: "w" }],
    podSelector: { namespace: "other" },
  });
  assert.deepEqual(
    [foreign.request.images, foreign.request.pullSecrets],
    [["b"], [{ name: "mine", namespace: "own" }]],
  );
  assert.deepEqual([foreign.problems[0].reason, nodesFor(foreign, [node()]).chosen], ["ForeignNamespace", []]);

  const nodes = [node(), node({}, taint("node-role.kubernetes.io/control-plane")), node({ type: "virtual-kubelet" })];
  assert.deepEqual(nodesFor(targetFor({ images: ["b"] }), nodes).chosen, [nodes[0]]);
  const missedBy = (spec) => nodesFor(targetFor(spec), nodes).missedNames.length;
  assert.equal(missedBy({ images: ["b"] }), 0);
  assert.equal(missedBy({ groups: [{ images: ["b"], placement: { tolerations: [{ operator: "Exists" }] } }] }), 2);
});

test("each limit comes from the namespace's own policy, else from one for all, else from the default", () => {
  const policies = Object.entries({
    a: { maxPriority: 1, maxEntriesPerNode: 1 },
    b: { namespaces: ["team"], maxPriority: 2 },
    c: { namespaces: ["team"], maxPriority: 3, allowPin: true },
    d: { namespaces: ["other"], allowAnyPod: true },
  }).map(([name, spec]) => ({ metadata: { name }, spec }));
  const expected = { maxPriority: 2, maxEntriesPerNode: 1, allowPin: true, allowAnyPod: false };
  assert.partialDeepStrictEqual(limitsOf("team", policies), expected);
});

test("a node keeps the newest earlier images of each repository that is still wanted, within its entries", () => {
  const stored = { owner: "c", images: ["a:3", "b:2", "gone:1"], earlierImages: ["a:2", "b:1", "a:1"] };
  const arrived = (tag) => ({ tags: [{ tag, phase: "Succeeded" }] });
  const status = {
    requests: [{ owner: "c" }],
    imageStatuses: {
      a: { tags: [{ tag: "3", phase: "Failed", succeededBefore: true }] },
      b: arrived("2"),
      gone: arrived("1"),
    },
  };
  const after = (images, more = {}, adrift?) =>
    withHistory(
      { owner: "c", images, revisionHistoryLimit: 2, ...more },
      { spec: { requests: [stored] }, status },
      (image) => image === adrift,
    ).earlierImages;
  assert.deepEqual(after(["a:4", "b:2"], {}, "gone:1"), ["a:3", "gone:1", "a:2", "b:1"]);
  assert.deepEqual(after(["a:3", "typo:3", "gone:1"]), ["b:2", "a:2", "b:1", "a:1"]);
  assert.deepEqual(after(["a:4", "b:2"]), ["a:3", "a:2", "b:1"]);
  assert.deepEqual(after(["docker.io/library/a:2"]), ["a:3", "a:1"]);
  assert.deepEqual(after(["a:4"], { tenant: { namespace: "t", maxEntries: 2, maxRequests: 1 } }), ["a:3"]);
  assert.equal(after(["a:4"], { revisionHistoryLimit: 0 }), undefined);
});
