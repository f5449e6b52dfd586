import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { matchesLabels } from "../../controllers/rollout/node-choice.ts";
import { parseManifests } from "../../files/manifests.ts";
import { parseLabelSelector } from "../label-selector.ts";
import { refuseKustomization } from "./kustomize.ts";
import { planCaches } from "./plan.ts";
import { judge } from "./verdict.ts";
import { findWorkloads } from "./workloads.ts";

const find = (text) => findWorkloads(parseManifests("app.yaml", text), "own");
const pod = (spec, name = "p") => `---\n{kind: Pod, metadata: {name: ${name}}, spec: ${spec}}\n`;

describe("manifests", () => {
  test("give the images of every pod template, of any kind", () => {
    const { workloads, accounts } = find(`
kind: CronJob
metadata: {name: report, namespace: other}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          initContainers: [{image: "migrate:1"}]
          containers: [{image: report}, {image: "proxy:1", imagePullPolicy: Always}, {image: " "}]
          volumes: [{image: {reference: "model:3"}}, {emptyDir: {}}]
          imagePullSecrets: [{name: login}]
---
kind: RayCluster
metadata: {name: ray}
spec:
  headGroupSpec: {template: {spec: {containers: [{image: "head:1"}]}}}
  workerGroupSpecs: [{template: {spec: {nodeName: "", containers: [{image: worker, imagePullPolicy: Never}]}}}]
status: {template: {spec: {containers: [{image: "old:1"}]}}}
---
{kind: ServiceAccount, metadata: {name: web}, imagePullSecrets: [{name: of-account}]}
---
{kind: Pod, metadata: {name: t, annotations: {helm.sh/hook: test}}, spec: {containers: [{image: "wget:1"}]}}
---
{apiVersion: kyverno.io/v1, kind: Policy, spec: {pattern: {spec: {containers: [{image: "*:*"}]}}}}
---
{kind: ConfigMap, data: {containers: "3"}}
`);
    assert.deepEqual(
      workloads.map(({ title, namespace, images, always, secretNames }) => [
        title,
        namespace,
        images,
        always,
        secretNames,
      ]),
      [
        ["CronJob/report", "other", ["migrate:1", "report", "proxy:1", "model:3"], ["report", "proxy:1"], ["login"]],
        ["RayCluster/ray", "own", ["head:1"], [], []],
        ["RayCluster/ray", "own", ["worker"], [], []],
      ],
    );
    assert.deepEqual([...accounts], [["own/web", ["of-account"]]]);
  });

  test("that the API server would refuse are refused, with the line", () => {
    for (const [text, message] of [
      ["replicas: 3", /^app.yaml:1: this is not a manifest/],
      ["just words", /^app.yaml:1: this is not a manifest/],
      [pod("{containers: {image: a}}"), /^app.yaml:2: spec.containers: .*expected array/],
      [pod("{containers: [{image: a}],\n nodeSelector: {gpu: true}}"), /^app.yaml:3: spec.nodeSelector.gpu: .*string/],
      [pod('{containers: [{image: "app:${TAG}"}]}'), /^app.yaml:2: "app:\$\{TAG\}" is not an image name/],
    ]) {
      assert.throws(() => find(text), { message });
    }
  });

  test("may have empty list items, Istio's placeholder, and names that no Secret can have", () => {
    const terms = "[null, {matchExpressions: [{key: a, operator: In, values: [null]}]}]";
    const { workloads, accounts } = find(
      pod("{containers: [{image: auto}]}", "gateway") +
        pod(`{containers: [{image: auto}, {image: "auto:1"}],
          imagePullSecrets: [null, {name: Reg_Cred}, {name: login}],
          affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: ${terms}}}}}`) +
        "---\n{kind: ServiceAccount, metadata: {name: web}, imagePullSecrets: [null]}",
    );
    const nodeSelectorTerms = [{}, { matchExpressions: [{ key: "a", operator: "In", values: [""] }] }];
    assert.deepEqual(
      planCaches(workloads, { namespaced: true }).map(({ spec }) => [spec.groups, spec.pullSecrets]),
      [
        [
          [{ images: ["auto:1"], placement: { nodeSelectorTerms } }],
          [{ namespace: "own", name: "login", optional: true }],
        ],
      ],
    );
    assert.deepEqual([...accounts], [["own/web", []]]);
  });

  test("of Kustomize are refused, and those of Flux are not", () => {
    const read = (file, text) => () => refuseKustomization(file, parseManifests(file, text));
    assert.throws(read("app/kustomization.yml", "resources: []"), /kubectl kustomize app \| nodeimage warm -f -$/);
    assert.throws(read("-", "kind: Kustomization"), /kubectl kustomize DIR /);
    assert.throws(read("a.yaml", "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component}"), /kustomize \. /);
    read("kustomization.yaml", "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization}")();
  });

  test("share a cache only where nodes, Secrets and pull policy are the same", () => {
    const { workloads } = find(
      pod('{containers: [{image: "a:1"}, {image: moving}]}', "a") +
        pod('{containers: [{image: "b:1"}, {image: "a:1"}]}', "b") +
        pod('{containers: [{image: "c:1"}], nodeSelector: {pool: gpu}}', "c") +
        pod('{containers: [{image: "d:1"}], imagePullSecrets: [{name: login}]}', "d"),
    );
    assert.deepEqual(
      planCaches(workloads, { namespaced: true }).map(({ title, images, spec }) => [
        title,
        images,
        spec.imagePullPolicy,
      ]),
      [
        ["Pod/a and Pod/b", ["a:1", "b:1"], undefined],
        ["Pod/a", ["moving"], "Always"],
        ["Pod/c", ["c:1"], undefined],
        ["Pod/d", ["d:1"], undefined],
      ],
    );
  });
});

test("the verdict never counts a node that is away, and comes as soon as it is certain", () => {
  for (const [counts, demand, expected] of [
    [{ succeeded: 10 }, {}, "Succeeded"],
    [{ succeeded: 9, busy: true }, {}, "Waiting"],
    [{ succeeded: 9, unavailable: 1 }, {}, "Succeeded"],
    [{ succeeded: 9, unavailable: 1 }, { minNodes: "100%" }, "Failed"],
    [{ succeeded: 10, closed: 1 }, {}, "Succeeded"],
    [{ succeeded: 10, closed: 1 }, { minNodes: "90%" }, "Succeeded"],
    [{ closed: 1, busy: true }, { minNodes: "100%" }, "Failed"],
    [{ succeeded: 9, busy: true }, { minNodes: "90%" }, "Succeeded"],
    [{ succeeded: 8, busy: true }, { minNodes: "81%" }, "Waiting"],
    [{ failed: 1, unavailable: 3, busy: true }, {}, "Failed"],
    [{ failed: 1, busy: true }, { minNodes: 9 }, "Waiting"],
    [{ failed: 2, busy: true }, { minNodes: 9 }, "Failed"],
    [{ busy: true }, { minNodes: 11 }, "Failed"],
    [{ unavailable: 10 }, {}, "Failed"],
    [{ unavailable: 10, busy: true }, {}, "Waiting"],
    [{ desired: 0 }, { minNodes: "50%" }, "Failed"],
    [{ desired: 0 }, { allowNoNodes: true }, "Succeeded"],
    [{ succeeded: 10, problem: "over a limit" }, { allowNoNodes: true }, "Failed"],
  ]) {
    const none = { succeeded: 0, failed: 0, unavailable: 0, unavailableNodes: [], working: [], failures: [] };
    const { state } = judge({ desired: 10, ...none, busy: false, message: "", ...counts }, demand);
    assert.equal(state, expected, JSON.stringify([counts, demand]));
  }
});

test("a selector reads as kubectl's does", () => {
  const labels = { pool: "gpu", "example.com/size": "large", blank: "" };
  const matches = (text) => matchesLabels(parseLabelSelector(text), labels);
  const matching = ["pool=gpu", "pool == gpu, !spot", "zone!=a", "blank=", "example.com/size in (large, huge),pool"];
  const others = ["pool=cpu", "pool=gpu,spot", "pool notin (cpu,gpu)", "!blank"];
  assert.deepEqual([...matching, ...others].filter(matches), matching);
  for (const text of ["", "a b", "a=b=c", "a=b,", "=b", "a in (b", "pool:gpu"]) {
    assert.throws(() => parseLabelSelector(text), /Expected labels/, text);
  }
});
