import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as settle } from "node:timers/promises";
import { PullQueue, urgent } from "./pull-queue.ts";

function queueOf(slots) {
  const queue = new PullQueue(slots);
  const held = new Map();
  return {
    queue,
    held,
    async ask(name, priority, signal = new AbortController().signal) {
      // A name such as a/1 is of the namespace a.
      void queue.take(priority, signal, /^(.*)\//.exec(name)?.[1]).then(
        (slot) => held.set(name, slot),
        () => {},
      );
      await settle();
    },
    async end(name) {
      held.get(name)[Symbol.dispose]();
      held.delete(name);
      await settle();
    },
    preempted: () => [...held].filter(([, slot]) => slot.preempted.aborted).map(([name]) => name),
  };
}

test("the highest priority goes first, then the earliest, and one that left is passed over", async () => {
  const { queue, held, ask, end, preempted } = queueOf(1);
  const leaving = new AbortController();
  await ask("running", 0);
  await ask("low", -1);
  await ask("left", 9, leaving.signal);
  await ask("first", 5);
  await ask("second", 5);
  leaving.abort();
  assert.deepEqual([queue.running, queue.waiting, preempted()], [1, 3, []]);
  for (const name of ["running", "first", "second", "low"]) {
    assert.deepEqual([...held.keys()], [name]);
    await end(name);
  }
  assert.deepEqual([queue.running, queue.waiting], [0, 0]);
});

test("each urgent pull pre-empts one pre-pull, the least important, and never another urgent one", async () => {
  const { queue, ask, preempted } = queueOf(4);
  for (const [name, priority] of Object.entries({ pod: urgent, old: 0, high: 7, young: 0 })) await ask(name, priority);
  const expected = [["young"], ["old", "young"], ["old", "high", "young"], ["old", "high", "young"]];
  for (const [at, names] of expected.entries()) {
    await ask(`pod-${at}`, urgent);
    assert.deepEqual(preempted(), names);
  }
  assert.equal(queue.running, 4);
});

test("a pre-empted pull carries on before the others of its priority", async () => {
  const { held, ask, end } = queueOf(1);
  await ask("long", 0);
  await ask("later", 0);
  await ask("pod", urgent);
  const back = held.get("long").yield(new AbortController().signal);
  await settle();
  await end("pod");
  await back;
  assert.deepEqual([...held.keys()], ["long"]);
  assert.equal(held.get("long").preempted.aborted, false);
});

test("namespaces take turns, so a long list holds up no other", async () => {
  const { held, ask, end } = queueOf(1);
  for (const name of ["a/1", "a/2", "a/3", "b/1", "b/2", "c/1"]) await ask(name, 0);
  for (const name of ["a/1", "b/1", "c/1", "a/2", "b/2", "a/3"]) {
    assert.deepEqual([...held.keys()], [name]);
    await end(name);
  }
});

test("a namespace gives up a second slot to one that has none, and its only slot to the platform", async () => {
  const { held, ask, end, preempted } = queueOf(2);
  for (const name of ["a/1", "a/2", "a/3"]) await ask(name, 0);
  await ask("b/low", -1);
  assert.deepEqual(preempted(), []);
  await ask("b/1", 0);
  assert.deepEqual(preempted(), ["a/2"]);
  await end("a/2");
  await ask("c/1", 0);
  assert.deepEqual([[...held.keys()], preempted()], [["a/1", "b/1"], []]);
  await ask("platform", 0);
  assert.deepEqual(preempted(), ["b/1"]);
  await end("b/1");
  assert.deepEqual([[...held.keys()], preempted()], [["a/1", "platform"], []]);
});
