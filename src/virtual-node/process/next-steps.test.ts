import assert from "node:assert/strict";
import { test } from "node:test";
import { crashesAfter, nextSteps, restartDelayMs } from "./next-steps.ts";
import { reportOf } from "./report.ts";

const now = 1_000_000;
const container = (name, more = {}) => ({ name, image: "app", ...more });
const sidecar = (name) => container(name, { restartPolicy: "Always" });
const run = (more = {}) => ({
  number: 0,
  id: "0",
  bootId: "this",
  image: "app",
  startedAt: now - 1000,
  crashes: 0,
  ...more,
});
const running = (more = {}) => ({ step: "Running", run: run(), started: true, ...more });
const exited = (code, more = {}) => ({
  step: "Finished",
  run: run({ exit: { code, reason: "Any", at: now }, ...more }),
});

function facts(spec, containers = {}, more = {}) {
  const pod = { metadata: { name: "p", namespace: "n", uid: "u" }, spec: { containers: [container("main")], ...spec } };
  return {
    pod,
    startTime: now - 5000,
    bootId: "this",
    stopping: false,
    container: (name) => containers[name] ?? {},
    ...more,
  };
}
const starts = (...args) => nextSteps(facts(...args), now).start;
const report = (...args) => reportOf(facts(...args), ["192.0.2.1"]);

for (const [restartPolicy, code, phase] of [
  ["Always", 0, "Running"],
  ["Always", 1, "Running"],
  ["OnFailure", 0, "Succeeded"],
  ["OnFailure", 1, "Running"],
  ["Never", 0, "Succeeded"],
  ["Never", 1, "Failed"],
]) {
  test(`with ${restartPolicy}, exit code ${code} leaves the pod ${phase}`, () => {
    assert.equal(report({ restartPolicy }, { main: exited(code) }).phase, phase);
    assert.deepEqual(starts({ restartPolicy }, { main: exited(code) }), phase === "Running" ? ["main"] : undefined);
  });
}

test("a container that a probe stopped starts again, though it exited with 0", () => {
  assert.deepEqual(starts({ restartPolicy: "OnFailure" }, { main: exited(0, { replaced: true }) }), ["main"]);
});

test("restarts back off up to five minutes, and ten good minutes forgive", () => {
  const delays = [0, 1, 2, 3, 6, 2000].map((crashes) => restartDelayMs(exited(1, { crashes }).run) / 1000);
  assert.deepEqual(delays, [0, 10, 20, 40, 300, 300]);
  assert.equal(crashesAfter(exited(1, { crashes: 6, startedAt: now - 600_000 }).run), 0);
  const looping = { main: exited(1, { crashes: 2 }) };
  assert.deepEqual(nextSteps(facts({}, looping), now), { kind: "run", start: [], replace: [], wakeAt: now + 20_000 });
  assert.equal(report({}, looping).containerStatuses[0].state.waiting.reason, "CrashLoopBackOff");
});

test("a new image replaces a run or a pull, and skips the back-off", () => {
  const spec = { containers: [container("main", { image: "next" })] };
  assert.deepEqual(nextSteps(facts(spec, { main: running() }), now).replace, ["main"]);
  assert.deepEqual(nextSteps(facts(spec, { main: { preparing: "app" } }), now).replace, ["main"]);
  assert.deepEqual(starts(spec, { main: exited(1, { crashes: 5 }) }), ["main"]);
});

const chain = {
  initContainers: [container("a"), sidecar("s"), container("b")],
  containers: [container("x"), container("y")],
};
const initialized = { a: exited(0), s: running(), b: exited(0) };

test("each init container is awaited, and a sidecar until it has started", () => {
  assert.deepEqual(starts(chain), ["a"]);
  assert.deepEqual(starts(chain, { a: running() }), []);
  assert.deepEqual(starts(chain, { a: exited(1) }), ["a"]);
  assert.deepEqual(starts(chain, { a: exited(0) }), ["s"]);
  assert.deepEqual(starts(chain, { a: exited(0), s: running({ started: false }) }), []);
  assert.deepEqual(starts(chain, { a: exited(0), s: running() }), ["b"]);
  assert.deepEqual(starts(chain, initialized), ["x", "y"]);
});

test("a sidecar restarts under any policy, and then holds nothing up", () => {
  const state = { ...initialized, s: exited(0), x: exited(1), y: running() };
  assert.deepEqual(starts({ ...chain, restartPolicy: "Never" }, state), ["s"]);
  assert.deepEqual(starts(chain, state), ["s", "x"]);
});

test("after a reboot the chain begins again, unless the pod had finished", () => {
  const old = (code) => exited(code, { bootId: "earlier" });
  assert.deepEqual(starts(chain, { a: old(0), s: old(255), b: old(0), x: old(255), y: old(255) }), ["a"]);
  assert.deepEqual(starts(chain, { a: old(0), x: running({ run: run({ bootId: "earlier" }) }) }), []);
  const finished = { a: old(0), s: old(143), b: old(0), x: old(0), y: old(0) };
  assert.equal(report({ ...chain, restartPolicy: "OnFailure" }, finished).phase, "Succeeded");
});

test("sidecars stop last and in reverse, or all at once when the time is up", () => {
  const spec = { initContainers: [sidecar("s"), sidecar("t")], restartPolicy: "Never" };
  const stops = (state, killAt) => nextSteps(facts(spec, state, { stopping: true }), now, killAt).stop;
  const all = { s: running(), t: running(), main: running() };
  assert.deepEqual(stops(all, now + 1), ["main"]);
  assert.deepEqual(stops({ ...all, main: exited(0) }, now + 1), ["t"]);
  assert.deepEqual(stops(all, now), ["s", "t", "main"]);
  assert.equal(report(spec, { ...all, main: exited(0) }).phase, "Running");
});

test("the active deadline fails the pod, once its containers have stopped", () => {
  assert.equal(nextSteps(facts({ activeDeadlineSeconds: 6 }, { main: running() }), now).wakeAt, now + 1000);
  const { failure } = nextSteps(facts({ activeDeadlineSeconds: 5 }, { main: running() }), now);
  assert.equal(report({}, { main: running() }, { failure }).phase, "Running");
  assert.partialDeepStrictEqual(report({}, { main: exited(0) }, { failure }), {
    phase: "Failed",
    reason: "DeadlineExceeded",
  });
});

test("an ephemeral container waits for no init container, runs once, and does not keep its pod alive", () => {
  const spec = { initContainers: [container("init")], ephemeralContainers: [container("debug")] };
  assert.deepEqual(starts(spec, { init: running() }), ["debug"]);
  assert.deepEqual(starts(spec, { init: running(), debug: exited(1) }), []);
  assert.deepEqual(starts(spec, { init: running(), debug: { refusal: {} } }), []);
  const done = [
    { ...spec, restartPolicy: "Never" },
    { init: exited(0), main: exited(0), debug: running() },
  ];
  assert.deepEqual(nextSteps(facts(...done), now).stop, ["debug"]);
  assert.equal(report(done[0], { ...done[1], debug: exited(137) }).phase, "Succeeded");
});
