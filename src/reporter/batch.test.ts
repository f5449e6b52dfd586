import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { Batcher } from "./batch.ts";
import { copyOf } from "./copy.ts";
import { reportedKinds } from "./kinds.ts";

const [kind] = reportedKinds;

/** A batcher over a map, past its first full list. */
function setUp(...names) {
  const objects = new Map();
  let handler = () => {};
  let uid = 0;
  function set(name, exists) {
    const previous = objects.get(name);
    if (exists) objects.set(name, copyOf(kind, { metadata: { name, uid: String(++uid) } }));
    else objects.delete(name);
    if (exists || previous) handler(objects.get(name), previous, name);
  }
  const batcher = new Batcher({ kind, list: () => [...objects.values()], onChange: (given) => (handler = given) });
  for (const name of names) set(name, true);
  return { objects, batcher, set, first: batcher.take() };
}

test("an empty cluster gives an empty full list, and then nothing", () => {
  const { batcher, first } = setUp();
  assert.deepEqual(first.fullList, []);
  assert.equal(batcher.take(), undefined);
});

test("an object that is deleted and recreated within a batch is an update, and no deletion", () => {
  const { objects, batcher, set } = setUp("web");
  set("web", false);
  set("web", true);
  assert.deepEqual(batcher.take(), { kind, updateMap: objects, delMap: new Map() });
});

test("what waits for a sink is bounded by the objects, not by the changes", () => {
  const { batcher, set } = setUp("kept", "gone");
  for (let round = 0; round < 1000; round++) {
    set("kept", true);
    set(`brief-${round}`, true);
    set(`brief-${round}`, false);
  }
  set("gone", false);
  const { updateMap, delMap } = batcher.take();
  assert.deepEqual([[...updateMap.keys()], [...delMap.keys()]], [["kept"], ["gone"]]);
});

test("a consumer that applies the batches equals the source, whichever of them are lost", async () => {
  const step = fc.tuple(fc.constantFrom("write", "delete", "send", "lose"), fc.constantFrom("a", "b", "c"));
  const property = fc.property(fc.array(step, { size: "medium" }), (steps) => {
    const { objects, batcher, set } = setUp();
    let held = new Map();
    for (const [action, name] of [...steps, ["send"]]) {
      if (action === "write" || action === "delete") {
        set(name, action === "write");
        continue;
      }
      const { updateMap = [], delMap = [], fullList } = batcher.take() ?? {};
      if (action === "lose") {
        batcher.startOver();
        continue;
      }
      if (fullList) held = new Map(fullList.map((copy) => [copy.metadata.name, copy]));
      for (const [key, copy] of updateMap) held.set(key, copy);
      for (const [key] of delMap) assert.ok(held.delete(key));
      assert.deepEqual(held, objects);
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});
