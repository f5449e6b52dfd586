import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { isFinished, taskNodeLabel } from "../../api/v1alpha1/index.ts";
import { stateOf, statusAfter } from "../../entries/task-progress.ts";
import { timestamp } from "../../time/clock.ts";
import { storedSize } from "./fit-lines.ts";
import { planJob } from "./job-plan.ts";
import { jobStatus } from "./job-status.ts";
import { newTask } from "./job.ts";
import { prePull } from "./pre-pull.ts";
import { planTask } from "./task-plan.ts";
import { upgrade } from "./upgrade.ts";

const start = Date.parse("2026-01-01T00:00:00Z");
const metadata = { name: "job", uid: "1", generation: 1 };
const upgradeJob = (spec = {}) => ({ kind: "NodeUpgradeJob", metadata, spec: { version: "v2", ...spec } });
const prePullJob = (template = {}) => ({
  kind: "ImagePrePullJob",
  metadata,
  spec: { imagePrePullTemplate: { images: ["app"], ...template } },
});
const kindOf = (job) => (job.kind === "NodeUpgradeJob" ? upgrade : prePull);

function taskOf(job, node, stage, status) {
  const task = newTask(kindOf(job), job, node, start);
  return { ...task, spec: { ...task.spec, state: stage }, status };
}

function plan(job, chosen, tasks, rest = {}) {
  const tolerance = kindOf(job).tolerance(job, tasks);
  return planJob(job, { chosen, unknownNames: [], tasks, cordoning: new Set(), tolerance, ...rest });
}

/** A fleet in which the plans are carried out, and nodes answer, in any order. */
class Simulation {
  tasks = new Map();
  everUpgrading = new Set();

  constructor(job, nodes) {
    this.job = job;
    this.nodes = nodes.map((node, index) => ({ ...node, name: `node-${index}` }));
  }

  planJob() {
    const next = plan(this.job, this.nodes, [...this.tasks.values()]);
    for (const task of next.withdraw) this.tasks.delete(task.spec.nodeName);
    for (const name of next.start) this.tasks.set(name, taskOf(this.job, name, "Checking"));
    return next;
  }

  planTask({ name, unavailable }) {
    const task = this.tasks.get(name);
    const move = task && planTask(task, this.job, { available: !unavailable, now: start, listenedMs: 0 });
    if (move?.do === "withdraw") this.tasks.delete(name);
    if (move?.do === "open") task.spec.state = move.stage;
  }

  answer({ name, works, unavailable }) {
    const task = this.tasks.get(name);
    const state = task && stateOf(task);
    const events = { Init: "Init", Checking: "Check", Pulling: "Pull", BackingUp: "Backup", Upgrading: "Upgrade" };
    if (!task || unavailable || isFinished(state)) return;
    if ((state === "Pulling" || state === "BackingUp") && task.spec.state === "Checking") return;
    if (state === "Upgrading") this.everUpgrading.add(name);
    const action = works || (state !== "Pulling" && state !== "Upgrading") ? "Success" : "Failure";
    task.status = statusAfter(task, { event: events[state] ?? "Rollback", action, fromVersion: "v1" }, start);
  }

  /** Takes the moves, and then lets every node come back and work until the job ends. */
  run(moves, check) {
    for (const [move, index] of moves) {
      const node = this.nodes[index % this.nodes.length];
      if (move === "flap") node.unavailable = node.unavailable ? undefined : "NotReady";
      else this[move](node);
      check();
    }
    for (const node of this.nodes) node.unavailable = undefined;
    for (let round = 0; round < 10 * this.nodes.length; round++) {
      const last = this.planJob();
      check();
      if (last.result) return last;
      for (const node of this.nodes) {
        this.planTask(node);
        this.answer(node);
      }
    }
    assert.fail("the job never finished");
  }
}

const anyMoves = fc.array(fc.tuple(fc.constantFrom("planJob", "planTask", "answer", "answer", "flap"), fc.nat(3)), {
  maxLength: 200,
  size: "max",
});
const seeded = { seed: 5, numRuns: 200 };

test("a job keeps within its concurrency, ends, and fails exactly when its tolerance is passed", async () => {
  const settings = fc.record({ concurrency: fc.nat(5), failureTolerate: fc.constantFrom("0", "0.2", "0.5", "1") });
  const fleets = fc.array(fc.record({ works: fc.boolean() }), { minLength: 1, maxLength: 12 });
  const property = fc.property(fc.boolean(), settings, fleets, anyMoves, (isUpgrade, spec, nodes, moves) => {
    const simulation = new Simulation(isUpgrade ? upgradeJob(spec) : prePullJob(spec), nodes);
    const { result, members } = simulation.run(moves, () => {
      const active = [...simulation.tasks.values()].filter((task) => !isFinished(stateOf(task)));
      assert.ok(active.length <= Math.max(1, spec.concurrency));
    });
    const broken = nodes.filter(({ works }) => !works).length;
    assert.equal(result, broken / nodes.length > Number(spec.failureTolerate) ? "Failed" : "Successful");
    assert.equal(members.length, nodes.length);
  });
  await fc.assert(property, seeded);
});

test("with default settings a broken release runs on one node, whatever goes offline when", async () => {
  const property = fc.property(fc.integer({ min: 1, max: 60 }), anyMoves, (size, moves) => {
    const simulation = new Simulation(
      upgradeJob(),
      Array.from({ length: size }, () => ({ works: false })),
    );
    assert.equal(simulation.run(moves, () => {}).result, "Failed");
    assert.equal(simulation.everUpgrading.size, 1);
  });
  await fc.assert(property, seeded);
});

test("once a release has worked, the default tolerance is a tenth", () => {
  const job = upgradeJob();
  const nodes = Array.from({ length: 10 }, (_, n) => ({ name: `${n}` }));
  const after = (...states) =>
    plan(
      job,
      nodes,
      states.map((state, n) => taskOf(job, `${n}`, "Upgrading", { state, fromVersion: "1" })),
    );
  assert.deepEqual(after("Successful", "Failed").start, ["2"]);
  assert.equal(after("Successful", "Failed", "Failed").result, "Failed");
});

test("a node keeps its slot until its cordon is lifted", () => {
  const job = upgradeJob({ drain: true, failureTolerate: "1" });
  const nodes = [{ name: "a" }, { name: "b" }];
  for (const state of ["Successful", "Failed"]) {
    const task = taskOf(job, "a", "Upgrading", { state });
    assert.deepEqual(plan(job, nodes, [task], { cordoning: new Set([task.metadata.name]) }).start, [], state);
    assert.deepEqual(plan(job, nodes, [task]).start, ["b"], state);
  }
});

test("a node that rolls back counts as a failure at once, and the job waits for it", () => {
  const job = upgradeJob({ concurrency: 3, drain: true });
  const rollingBack = taskOf(job, "a", "RollingBack", { state: "RollingBack" });
  const draining = taskOf(job, "b", "Draining", { state: "BackingUp" });
  const nodes = ["a", "b", "c"].map((name) => ({ name }));
  const { start, withdraw, result } = plan(job, nodes, [rollingBack, draining]);
  assert.deepEqual({ start, withdraw, result }, { start: [], withdraw: [draining], result: undefined });
  assert.equal(plan(job, nodes, [rollingBack]).result, undefined);
});

test("a stage times out only when its node has had the time", () => {
  const job = upgradeJob({ timeoutSeconds: 10 });
  const timesOut = (stage, status, seconds, listenedMs) => {
    const circumstances = { available: true, now: start + seconds * 1000, listenedMs };
    return planTask(taskOf(job, "a", stage, status), job, circumstances).do === "record";
  };
  const checkingSince = (seconds) => ({ state: "Checking", time: timestamp(start + seconds * 1000) });
  const cases = {
    "an upgrade": ["Upgrading", { state: "Upgrading" }, 11],
    "a rollback": ["RollingBack", { state: "RollingBack" }, 11],
    "a task that no daemon takes up": ["Checking", undefined, 121],
    "a check that began late": ["Checking", checkingSince(50), 61],
    "a node whose clock is behind": ["Checking", checkingSince(-86_400), 11],
    "a node whose clock is ahead": ["Checking", checkingSince(86_400), 131],
  };
  for (const [name, [stage, status, seconds]] of Object.entries(cases)) {
    assert.deepEqual(
      [seconds - 1, seconds].map((at) => timesOut(stage, status, at, Infinity)),
      [false, true],
      name,
    );
  }
  const afterOutage = [undefined, 9999, 10_000].map((ms) => timesOut("Upgrading", { state: "Upgrading" }, 999, ms));
  assert.deepEqual(afterOutage, [false, false, true]);

  const asking = upgradeJob({ requireConfirmation: true });
  const unconfirmed = taskOf(asking, "a", "Checking", { state: "BackingUp" });
  const move = planTask(unconfirmed, asking, { available: true, now: Infinity, listenedMs: Infinity });
  assert.deepEqual(move, { do: "wait", leftMs: Infinity });
});

test("an offline node goes back into the queue, unless the upgrade may be the cause", () => {
  const job = upgradeJob();
  const offline = { available: false, now: start, listenedMs: Infinity };
  const move = (state) => planTask(taskOf(job, "a", "Upgrading", { state }), job, offline).do;
  assert.deepEqual(["BackingUp", "Upgrading"].map(move), ["withdraw", "wait"]);
});

test("an event that cannot happen in a state is refused", () => {
  const finished = taskOf(upgradeJob(), "a", "Upgrading", { state: "Failed" });
  assert.throws(() => statusAfter(finished, { event: "Upgrade", action: "Success" }, start), /Failed cannot take/);
});

test("the longest names give valid, distinct tasks", () => {
  const job = { ...prePullJob(), metadata: { name: `${"j".repeat(235)}.${"k".repeat(17)}`, uid: "1" } };
  const [a, b] = ["a", "b"].map((last) => newTask(prePull, job, "n".repeat(252) + last, start).metadata);
  assert.match(a.name, /^j{235}-[0-9a-f]{16}$/);
  assert.notEqual(a.name, b.name);
  assert.notEqual(a.labels[taskNodeLabel], b.labels[taskNodeLabel]);
  for (const value of Object.values(a.labels)) assert.match(value, /^[a-z0-9][-a-z0-9]{0,61}[a-z0-9]$/);
});

test("where 5,000 long names cannot all fit, the status keeps the failures and counts the rest", () => {
  const nodeNames = Array.from({ length: 5000 }, (_, n) => `${n}`.padStart(200, "0"));
  const job = upgradeJob({ nodeNames });
  const tasks = [taskOf(job, nodeNames[4999], "Upgrading", { state: "Failed", reason: "crashed", fromVersion: "1" })];
  const status = jobStatus(
    upgrade,
    job,
    plan(
      job,
      nodeNames.map((name) => ({ name })),
      tasks,
    ),
    tasks,
    start,
  );
  assert.ok(storedSize({ ...job, status }) < 1.3 * 2 ** 20);
  assert.ok(status.omitted > 0);
  assert.equal(status.omitted + status.nodeStatus.length, 5000);
  assert.partialDeepStrictEqual(status.nodeStatus.at(-1), { reason: "crashed", fromVersion: "1" });
});

test("an unchanged job gives an equal status later, so nothing is written at rest", () => {
  const job = prePullJob();
  const tasks = [
    taskOf(job, "a", "Pulling", { state: "Pulling", event: "Check", action: "Success", time: timestamp(start) }),
  ];
  const same = plan(job, [{ name: "b", unavailable: "NoDaemon" }, { name: "a" }], tasks);
  const stored = JSON.parse(JSON.stringify(jobStatus(prePull, job, same, tasks, start)));
  assert.deepEqual(jobStatus(prePull, { ...job, status: stored }, same, tasks, start + 60_000), stored);
});
