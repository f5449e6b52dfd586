import assert from "node:assert/strict";
import { test } from "node:test";
import { dependenciesOf } from "./dependencies.ts";
import { needsWrite, nodeStatusOf } from "./node-status.ts";
import { podStatusOf } from "./pod-status.ts";

const spec = {
  initContainers: [{ name: "init" }, { name: "sidecar", restartPolicy: "Always" }],
  containers: [{ name: "main" }],
};
const running = (name, ready) => ({ name, ready, started: true, state: { running: { startedAt: "t" } } });
const initialized = { name: "init", state: { terminated: { exitCode: 0 } } };
const statusAfter = (report, status = {}, now = 0) =>
  podStatusOf({ metadata: {}, spec, status }, report, "10.0.0.1", now);
const conditions = (status) =>
  Object.fromEntries(status.conditions.map((each) => [each.type, each.message ?? each.reason ?? each.status]));

test("a pod's conditions follow its init containers and sidecars", () => {
  const pending = statusAfter({ phase: "Pending", initContainerStatuses: [initialized] });
  assert.equal(pending.containerStatuses[0].state.waiting.reason, "PodInitializing");
  assert.equal(conditions(pending).Initialized, "containers with incomplete status: [sidecar]");
  const report = {
    phase: "Running",
    initContainerStatuses: [initialized, running("sidecar", false)],
    containerStatuses: [running("main", true)],
  };
  const started = statusAfter(report, pending, 5000);
  assert.deepEqual(
    [conditions(started).Initialized, conditions(started).Ready],
    ["True", "containers with unready status: [sidecar]"],
  );
  assert.deepEqual(statusAfter(report, started, 9000), started);
});

test("a finished pod has no running container, and never changes its phase", () => {
  const before = statusAfter({ phase: "Running", containerStatuses: [running("main", true)] });
  const failed = statusAfter({ phase: "Failed", reason: "Lost" }, before);
  assert.equal(failed.containerStatuses[0].state.terminated.reason, "ContainerStatusUnknown");
  assert.equal(conditions(failed).Ready, "PodFailed");
  assert.deepEqual(statusAfter({ phase: "Succeeded" }, failed), failed);
});

test("a Node's status is written for a change or after five minutes, and not for a respelt quantity", () => {
  const identity = { nodeName: "n", provider: "remote", version: "1", address: "10.0.0.1", port: 1, labels: {} };
  const status = (cpu, before, now) => nodeStatusOf(identity, { capacity: { cpu }, allocatable: { cpu } }, before, now);
  const stored = status("2", {}, 0);
  const writes = (cpu, now) => needsWrite(stored, status(cpu, stored, now), now);
  assert.deepEqual([writes("2000m", 299_000), writes("3", 1000), writes("2", 300_000)], [false, true, true]);
});

test("a dependency is listed once, and is required if any use of it is", () => {
  const found = dependenciesOf({
    volumes: [
      { secret: { secretName: "a", optional: true } },
      { projected: { sources: [{ configMap: { name: "a", optional: true } }] } },
    ],
    initContainers: [{ env: [{ valueFrom: { secretKeyRef: { name: "a" } } }] }],
    containers: [{ envFrom: [{ configMapRef: { name: "b" } }] }],
    imagePullSecrets: [{ name: "a" }, { name: "pull" }],
  });
  assert.deepEqual(
    found.map(({ kind, name, optional }) => `${kind}/${name}${optional ? "?" : ""}`),
    ["Secret/a", "ConfigMap/a?", "ConfigMap/b", "Secret/pull?"],
  );
});
