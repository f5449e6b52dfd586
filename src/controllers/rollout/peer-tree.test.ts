import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { maxChildren, planPulls } from "./peer-tree.ts";

const wave = { concurrency: "25%", bounds: "registry" };
const peer = (more = {}) => ({ group: "amd64", zone: "", sources: [], hasBlobs: true, ...more });
const nameOf = (at) => `node-${String(at).padStart(4, "0")}`;
const cold = (count, facts = () => ({})) =>
  Array.from({ length: count }, (_, at) => ({ name: nameOf(at), state: "pending", peer: peer(facts(at)) }));

/** The fleet once the requests of `written` are stored. */
function after(nodes, { start, sources }, written = start) {
  return nodes.map((node) =>
    written.includes(node.name)
      ? { ...node, state: "running", peer: node.peer && { ...node.peer, sources: sources.get(node.name) ?? [] } }
      : node,
  );
}

const depthOf = (sources, name) => (sources.has(name) ? 1 + depthOf(sources, sources.get(name)[0]) : 0);

test("a cold fleet starts in one wave, with one node at the registry and a shallow tree", () => {
  const { start, sources } = planPulls(cold(1000), wave, 0);
  assert.equal(start.length, 1000);
  assert.deepEqual(
    start.filter((name) => !sources.has(name)),
    [nameOf(0)],
  );
  assert.equal(Math.max(...start.map((name) => depthOf(sources, name))), 9);
  assert.deepEqual(
    [1, 2, 6].map((at) => sources.get(nameOf(at))),
    [[0], [0, 1], [2, 5, 0]].map((each) => each.map(nameOf)),
  );
});

test("each zone is entered once, however names and zones mix, and each platform has its own root", () => {
  for (const zone of [(at) => at % 3, (at) => Math.floor(at / 100)]) {
    const nodes = cold(300, (at) => ({ zone: `z${zone(at)}`, group: at % 7 === 0 ? "arm64" : "amd64" }));
    const { start, sources } = planPulls(nodes, wave, 0);
    const facts = new Map(nodes.map((node) => [node.name, node.peer]));
    const links = [...sources].map(([child, [parent]]) => [facts.get(child), facts.get(parent)]);
    assert.equal(start.length - sources.size, 2);
    assert.ok(links.every(([child, parent]) => child.group === parent.group));
    assert.equal(links.filter(([child, parent]) => child.zone !== parent.zone).length, 4);
    assert.ok(Math.max(...start.map((name) => depthOf(sources, name))) <= 9);
  }
});

test("a concurrency that was written bounds all nodes, and later ones fetch from those that have finished", () => {
  const policy = { concurrency: 2, bounds: "all" };
  const nodes = cold(6);
  assert.deepEqual([...planPulls(nodes, policy, 0).sources], [[nameOf(1), [nameOf(0)]]]);
  const later = nodes.map((node, at) => (at > 3 ? { ...node, state: "succeeded" } : node));
  const { start, sources } = planPulls(later, policy, 0);
  assert.deepEqual(
    start.map((name) => [name, sources.get(name)[0]]),
    [
      [0, 4],
      [1, 5],
    ].map((pair) => pair.map(nameOf)),
  );
});

test("nodes that serve no peers share the registry's slots, and one that has lost its blobs is no source", () => {
  const old = cold(8).map((node, at) => (at < 6 ? { ...node, peer: undefined } : node));
  assert.deepEqual(planPulls(old, wave, 0).start, [0, 1].map(nameOf));
  const [joiner, holder] = cold(2);
  const sourcesWith = (hasBlobs) =>
    planPulls([joiner, { ...holder, state: "succeeded", peer: peer({ hasBlobs }) }], wave, 0).sources.get(joiner.name);
  assert.deepEqual([sourcesWith(true), sourcesWith(false)], [[holder.name], undefined]);
});

test("a new leader completes the very tree of which the last one wrote a part", () => {
  void fc.assert(
    fc.property(fc.integer({ min: 2, max: 60 }), fc.integer({ min: 1, max: 4 }), fc.nat(), (count, zones, cut) => {
      const nodes = cold(count, (at) => ({ zone: `z${at % zones}` }));
      const plan = planPulls(nodes, wave, 0);
      const written = plan.start.slice(0, cut % count);
      const rest = planPulls(after(nodes, plan, written), wave, 0);
      assert.deepEqual(rest.start.toSorted(), plan.start.slice(written.length).toSorted());
      for (const name of rest.start) assert.equal(rest.sources.get(name)?.[0], plan.sources.get(name)?.[0]);
    }),
  );
});

test("through any history, no nodes wait in a circle, children and slots are bounded, and order does not matter", () => {
  const node = fc.record({
    zone: fc.constantFrom("a", "b", "c"),
    group: fc.constantFrom("amd64", "amd64", "arm64"),
    hasBlobs: fc.boolean(),
    serves: fc.constantFrom(true, true, true, false),
    /** What befalls it in each round. */
    fate: fc.array(fc.constantFrom("stay", "stay", "lost", "succeeded", "failed", "unavailable"), { minLength: 5 }),
  });
  const policy = fc.record({ concurrency: fc.integer({ min: 1, max: 5 }), bounds: fc.constantFrom("all", "registry") });
  void fc.assert(
    fc.property(fc.array(node, { maxLength: 40, size: "max" }), policy, (specs, given) => {
      let nodes = specs.map(({ serves, zone, group, hasBlobs }, at) => ({
        name: nameOf(at),
        state: specs[at].fate[4] === "unavailable" ? "unavailable" : "pending",
        peer: serves ? peer({ zone, group, hasBlobs }) : undefined,
      }));
      for (let round = 0; round < 4; round++) {
        const plan = planPulls(nodes, given, 0);
        assert.deepEqual(planPulls(nodes.toReversed(), given, 0), plan);
        const byName = new Map(after(nodes, plan).map((each) => [each.name, each]));
        const running = [...byName.values()].filter(({ state }) => state === "running");
        for (const [child, sources] of plan.sources) {
          for (const { name, state, peer: facts } of sources.map((source) => byName.get(source))) {
            assert.equal(facts.group, byName.get(child).peer.group);
            assert.ok(state === "succeeded" ? facts.hasBlobs : state === "running" && name < child);
          }
          assert.ok(running.filter((each) => each.peer?.sources[0] === sources[0]).length <= maxChildren);
        }
        const bounded = running.filter((each) => given.bounds === "all" || !each.peer?.sources.length);
        assert.ok(bounded.length <= given.concurrency);
        if (nodes.some(({ state }) => state === "pending")) assert.ok(running.length > 0, "the rollout is stuck");

        const written = plan.start.filter((name) => specs[Number(name.slice(5))].fate[round] !== "lost");
        nodes = after(nodes, plan, written).map((each, at) => {
          const fate = specs[at].fate[round];
          if (each.state === "unavailable") return { ...each, state: "pending" };
          return each.state === "running" && fate !== "stay" && fate !== "lost" ? { ...each, state: fate } : each;
        });
      }
    }),
  );
});
