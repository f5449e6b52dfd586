import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { ManualClock } from "../../test/support/clock.ts";
import { WorkQueue } from "./queue.ts";

function startQueue(work, concurrency = 2) {
  const clock = new ManualClock();
  const stop = new AbortController();
  const queue = new WorkQueue({ concurrency, backoff: { initialMs: 100, maxMs: 400 }, clock });
  return { clock, stop, queue, stopped: queue.run((key) => work(key, clock), stop.signal) };
}

test("a failing key waits longer each time, up to the cap, and a success resets that", async () => {
  const times = [];
  const { clock, queue } = startQueue(async (_key, { now }) => {
    times.push(now());
    if (times.length === 5) return { afterMs: 5000 };
    if (times.length < 7) throw new Error("failed");
  });
  queue.add("a");
  await clock.advance(60_000);
  assert.equal(times.length, 7);
  for (const [i, most] of [100, 200, 400, 400, 5000, 100].entries()) {
    const gap = times[i + 1] - times[i];
    assert.ok(gap >= most * 0.75 - 0.01 && gap <= most + 0.01, `gap ${i} is ${gap}`);
  }
});

test("of several times for a key the earliest stands, and it runs once", async () => {
  const times = [];
  const { clock, queue } = startQueue(async (_key, { monotonic }) => void times.push(monotonic()));
  for (const delay of [300, 100, 200]) queue.addAfter("a", delay);
  await clock.advance(1000);
  assert.deepEqual(times, [100]);
});

test("a stop waits for the run in flight, starts no other and leaves no timer", async () => {
  const started = [];
  const { promise, resolve } = Promise.withResolvers();
  const { clock, queue, stop, stopped } = startQueue((key) => (started.push(key), promise), 1);
  queue.add("a");
  queue.add("b");
  queue.addAfter("c", 10);
  await clock.advance(0);
  stop.abort();
  assert.equal(await Promise.race([stopped, clock.advance(0).then(() => "waiting")]), "waiting");
  resolve({ afterMs: 1 });
  await stopped;
  assert.deepEqual([started, clock.pendingTimers], [["a"], 0]);
});

test("under any schedule, keys merge, never overlap, and each addition is followed by a success", async () => {
  const step = fc.record({ key: fc.constantFrom("a", "b", "c", "d"), thenMs: fc.nat(30) });
  const run = fc.record({ ms: fc.nat(50), fails: fc.boolean() });
  const property = fc.asyncProperty(
    fc.array(step),
    fc.array(run),
    fc.integer({ min: 1, max: 3 }),
    async (steps, runs, limit) => {
      const owed = new Set();
      const running = new Set();
      const faults = [];
      const { clock, queue } = startQueue(async (key, time) => {
        if (!owed.delete(key)) faults.push(`${key} ran without cause`);
        if (running.has(key) || running.size >= limit) faults.push(`${key} ran beside ${[...running]}`);
        running.add(key);
        const { ms, fails } = runs.pop() ?? { ms: 5, fails: false };
        await new Promise((resolve) => time.after(ms, resolve));
        running.delete(key);
        if (!fails) return;
        owed.add(key);
        throw new Error("failed");
      }, limit);
      for (const { key, thenMs } of steps) {
        owed.add(key);
        queue.add(key);
        if (thenMs > 5) await clock.advance(thenMs);
      }
      await clock.advance(60_000);
      assert.deepEqual([faults, [...owed], queue.depth], [[], [], 0]);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 300 });
});
