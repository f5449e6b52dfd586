import assert from "node:assert/strict";
import { test } from "node:test";
import { isStraggler } from "./stragglers.ts";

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
    assert.equal(isStraggler(Object.assign({ ...suspect }, changes), others), expected));
}
