import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { planRollout, slotCount } from "./planner.ts";
import { Starter } from "./starter.ts";

const seeded = { seed: 20_260_105, numRuns: 300 };
const fleet = (...states) => states.map((state, index) => ({ name: `n${index}`, state }));
const many = (count, state) => Array.from({ length: count }, () => state);

test("a percentage is rounded down, to at least one slot", () => {
  const cases = [
    ["25%", 1000, 250],
    ["25%", 7, 1],
    ["25%", 3, 1],
    ["29%", 100, 29],
    ["100%", 9, 9],
    [4, 2, 4],
    [0, 5, 1],
  ];
  for (const [concurrency, nodes, slots] of cases) assert.equal(slotCount(concurrency, nodes), slots);
});

test("only running and starting nodes hold slots", () => {
  const nodes = fleet("unavailable", "failed", "succeeded", "running", "pending", "pending", "starting");
  assert.deepEqual(planRollout(nodes, { concurrency: 3 }, 0).start, ["n6", "n4"]);
});

test("nodes start by priority, then by name", () => {
  const nodes = [...fleet("pending", "pending"), { name: "z", state: "pending", priority: 1 }];
  assert.deepEqual(planRollout(nodes, { concurrency: 2 }, 0).start, ["z", "n0"]);
});

test("a slow node gives up its slot, and the plan says when", () => {
  const nodes = [{ name: "slow", state: "running", slotUntil: 500 }, ...fleet("pending")];
  assert.partialDeepStrictEqual(planRollout(nodes, { concurrency: 1 }, 200), { recheckInMs: 300 });
  assert.deepEqual(planRollout(nodes, { concurrency: 1 }, 499).start, []);
  assert.deepEqual(planRollout(nodes, { concurrency: 1 }, 500).start, ["n0"]);
});

test("a rollout halts only past its failure tolerance", () => {
  const cases = [
    [0, 0, false],
    [0, 1, true],
    [0.29, 29, false],
    [0.29, 30, true],
    [1, 99, false],
    [undefined, 99, false],
  ];
  for (const [failureTolerance, failed, halted] of cases) {
    const nodes = fleet(...many(failed, "failed"), ...many(100 - failed, "pending"));
    const plan = planRollout(nodes, { concurrency: 1, failureTolerance }, 0);
    assert.deepEqual([plan.halted, plan.start.length], [halted, halted ? 0 : 1]);
  }
  assert.equal(planRollout([], { concurrency: 1, failureTolerance: 0 }, 0).halted, false);
});

test("a plan fills every free slot, whatever the order of the nodes", async () => {
  const state = fc.constantFrom("pending", "running", "succeeded", "failed", "unavailable");
  const concurrency = fc.oneof(
    fc.integer({ min: 1, max: 9 }),
    fc.integer({ min: 1, max: 100 }).map((n) => `${n}%`),
  );
  const property = fc.property(fc.array(state, { maxLength: 40, size: "max" }), concurrency, (states, limit) => {
    const nodes = fleet(...states);
    const plan = planRollout(nodes, { concurrency: limit }, 0);
    const count = (wanted) => states.filter((each) => each === wanted).length;
    const free = Math.max(0, slotCount(limit, nodes.length) - count("running"));
    assert.equal(plan.start.length, Math.min(free, count("pending")));
    assert.ok(plan.start.every((name) => nodes.find((node) => node.name === name).state === "pending"));
    assert.deepEqual(planRollout(nodes.toReversed(), { concurrency: limit }, 0), plan);
  });
  await fc.assert(property, seeded);
});

test("a start with no answer keeps its slot until it is confirmed or forgotten, and stops no other", async () => {
  const starter = new Starter();
  const write = (node) => (node === "ok" ? Promise.resolve() : Promise.reject(new Error("reset")));
  await assert.rejects(starter.start(["lost", "seen", "ok"], write), /reset/);
  starter.forget("seen");
  assert.deepEqual(
    ["lost", "seen", "ok"].map((node) => starter.stateOf(node)),
    ["starting", "pending", "pending"],
  );
});

/** Nodes as they are, and a leader who sees them through a watch that lags. */
function simulation(concurrency) {
  const truth = new Map();
  let version = 0;
  let watch = [];
  let seen = new Map();
  let starter = new Starter();
  const see = (node) => node.version > (seen.get(node.name)?.version ?? 0) && seen.set(node.name, node);
  const inState = (state) => [...truth.values()].filter((node) => node.state === state);
  function store(name, state) {
    truth.set(name, { name, state, version: ++version });
    watch.push(truth.get(name));
  }
  async function reconcile(fault) {
    const nodes = [...seen.values()].map(({ name, state }) => ({
      name,
      state: state === "pending" ? starter.stateOf(name) : state,
    }));
    const write = async (name) => {
      if (fault !== "refused" && truth.get(name).state === "pending") store(name, "running");
      if (fault) throw new Error(fault);
      see(truth.get(name));
    };
    await starter.start(planRollout(nodes, { concurrency }, 0).start, write).catch((error) => assert.ok(fault, error));
  }
  const steps = {
    join: (n) => truth.has(`n${n}`) || store(`n${n}`, "pending"),
    finish(n) {
      const node = inState("running").at(n % inState("running").length);
      if (node) store(node.name, n % 3 ? "succeeded" : "failed");
    },
    deliver: (n) => watch.splice(0, n).forEach(see),
    reconcile: () => reconcile(),
    loseAnswers: () => reconcile("answer lost"),
    refuseWrites: () => reconcile("refused"),
    newLeader() {
      [seen, watch, starter] = [new Map(truth), [], new Starter()];
    },
  };
  return { steps, inState };
}

test("concurrency holds through stale caches, lost answers and new leaders, and every node gets its turn", async () => {
  const step = fc.tuple(fc.constantFrom(...Object.keys(simulation(1).steps)), fc.nat(20));
  const history = fc.array(step, { maxLength: 150, size: "max" });
  const property = fc.asyncProperty(fc.integer({ min: 1, max: 4 }), history, async (concurrency, taken) => {
    const { steps, inState } = simulation(concurrency);
    const calm = many(25, [["deliver", Infinity], ["reconcile"], ["finish", 1]]).flat();
    for (const [name, n] of [...taken, ...calm]) {
      await steps[name](n);
      assert.ok(inState("running").length <= concurrency);
    }
    assert.deepEqual([...inState("pending"), ...inState("running")], []);
  });
  await fc.assert(property, seeded);
});
