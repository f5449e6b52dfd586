import assert from "node:assert/strict";
import { test } from "node:test";
import { ConnectionLimit } from "./connection-limit.ts";

/** The sizes that it goes through, on a link where each connection gives 25 and all together `total`. */
function sizesOver(limit, total, fromSecond, toSecond) {
  const sizes = [limit.size];
  for (let now = 1000 * fromSecond; now < 1000 * toSecond; now += 50) {
    limit.measure(Math.min(25 * limit.size, total), now);
    if (limit.size !== sizes.at(-1)) sizes.push(limit.size);
  }
  return sizes;
}

for (const [what, most, total, sizes] of [
  ["grow to the most where each is capped", 32, Infinity, [8, 16, 32]],
  ["stop at a most that is no power of two", 20, Infinity, [8, 16, 20]],
  ["go back where the link is the limit", 32, 100, [8, 16, 8]],
  ["stay at the last step that paid", 32, 420, [8, 16, 32, 16]],
  ["never pass a small most", 2, Infinity, [2]],
]) {
  test(`connections ${what}`, () => assert.deepEqual(sizesOver(new ConnectionLimit(most), total, 0, 20), sizes));
}

test("a step that did not pay is tried again later", () => {
  const limit = new ConnectionLimit(16);
  sizesOver(limit, 100, 0, 20);
  assert.deepEqual(sizesOver(limit, Infinity, 20, 40), [8, 16]);
});

test("a host that fails with extra connections gets none for an hour, and one that fails without them does", () => {
  const limit = new ConnectionLimit(16);
  limit.failed(0);
  assert.deepEqual(sizesOver(limit, Infinity, 0, 5), [8, 16]);
  limit.failed(5000);
  assert.deepEqual(sizesOver(limit, Infinity, 5, 3600), [8]);
  assert.deepEqual(sizesOver(limit, Infinity, 3600, 3610), [8, 16]);
});
