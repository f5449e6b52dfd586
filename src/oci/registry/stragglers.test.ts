import assert from "node:assert/strict";
import { test } from "node:test";
import { isStraggler, StragglerWatch, usualPace } from "./stragglers.ts";

const fast = { bytesPerMs: 25_000, latencyMs: 30 };
const slow = { bytesPerMs: 20, latencyMs: 30 };
const suspect = { ...slow, ageMs: 1250, bytesLeft: 2 << 20 };
const times = (count, pace) => Array.from({ length: count }, () => pace);

for (const [what, expected, changes, others] of [
  ["among fast ones", true, {}, times(7, fast)],
  ["with two more like it, after fast ones", true, {}, [slow, slow, ...times(8, fast)]],
  ["with nothing to compare", false, {}, []],
  ["on a link that has become slow", false, {}, [...times(7, slow), ...times(8, fast)]],
  ["at a quarter of the usual rate", false, { bytesPerMs: 6000 }, times(7, fast)],
  ["that is about to end", false, { bytesLeft: 10_000 }, times(7, fast)],
  ["to a host that always answers late", false, { bytesPerMs: 0 }, times(7, { ...fast, latencyMs: 1500 })],
]) {
  test(`a slow request ${what} is ${expected ? "a" : "no"} straggler`, () =>
    assert.equal(isStraggler(Object.assign({ ...suspect }, changes), usualPace(others)), expected));
}

/** Which of eight requests are hedged in a minute, if `receive` gives the bytes of each in each quarter of a second. */
function hedged(t, receive) {
  let tick = 0;
  t.mock.timers.enable({ apis: ["setInterval"] });
  t.mock.method(performance, "now", () => 250 * tick);
  const [watch, found] = [new StragglerWatch(), new Set()];
  const transfers = Array.from({ length: 8 }, (_, request) => ({
    cursor: { start: 0, end: 1e9 },
    answeredAt: 0,
    isHeldBack: false,
    onStraggling: () => found.add(request),
  }));
  for (const transfer of transfers) watch.watch(transfer);
  while (++tick <= 240) {
    for (const [request, { cursor }] of transfers.entries()) cursor.start += receive(request, tick);
    t.mock.timers.tick(250);
  }
  return [...found];
}

test("a request whose bursts only come at other times than the rest is not hedged", (t) => {
  const bursts = (request, tick) => (tick % 12 === (request === 0 ? 6 : 0) ? 64 << 10 : 0);
  assert.deepEqual(hedged(t, bursts), []);
});

test("a request that stands still on a slow link is hedged", (t) => {
  const allButOne = (request) => (request === 3 ? 0 : 5000);
  assert.deepEqual(hedged(t, allButOne), [3]);
});
