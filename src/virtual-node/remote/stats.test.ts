import assert from "node:assert/strict";
import { test } from "node:test";
import { CpuCounters, readingsOf } from "./stats.ts";

const live = new Set(["u"]);
const reading = (cores, startedAt = 0) => ({ podUid: "u", name: "main", startedAt, cores, workingSetBytes: 5 });

test("two scrapes give back the remote's rate, also across a gap in its figures", () => {
  const counters = new CpuCounters();
  const first = counters.add([reading(0.5)], live, 10_000);
  const second = counters.add([reading(2)], live, 25_000);
  counters.add([], live, 30_000);
  const third = counters.add([reading(0.25)], live, 45_000);
  const cores = (a, b, seconds) => (b.cpuNanoseconds - a.cpuNanoseconds) / 1e9 / seconds;
  assert.equal(cores(first.containers[0], second.containers[0], 15), 2);
  assert.equal(cores(first.node, second.node, 15), 2);
  assert.equal(cores(second.containers[0], third.containers[0], 20), 0.25);
});

test("a restarted container counts from its new start, and an idle one is above zero", () => {
  const counters = new CpuCounters();
  counters.add([reading(4)], live, 10_000);
  assert.equal(counters.add([reading(0, 12_000)], live, 15_000).containers[0].cpuNanoseconds, 1000);
});

test("only running containers are read, and never with the figures of an earlier run", () => {
  const running = (name, startedAt) => ({ name, state: { running: { startedAt } } });
  const status = {
    initContainerStatuses: [running("sidecar", "2026-01-01T00:00:00Z"), { name: "done", state: { terminated: {} } }],
    containerStatuses: [running("restarted", "2026-01-01T00:02:00Z")],
  };
  const pod = { metadata: { name: "app", annotations: { "nodeimage.dev/local-uid": "u" } }, status };
  const containers = ["sidecar", "done", "restarted"].map((name) => ({ name, usage: { cpu: "250m", memory: "2Ki" } }));
  const metrics = { metadata: { name: "app" }, timestamp: "2026-01-01T00:01:00Z", containers };
  assert.deepEqual(readingsOf([pod], [metrics]), [
    { podUid: "u", name: "sidecar", startedAt: Date.parse("2026-01-01T00:00:00Z"), cores: 0.25, workingSetBytes: 2048 },
  ]);
});
