import assert from "node:assert/strict";
import { test } from "node:test";
import { flushAhead } from "./flush-ahead.ts";

test("a failed flush is reported, since no later one would hear of it", async () => {
  let bytes = 0;
  const flush = () => Promise.reject(new Error("EIO"));
  await assert.rejects(
    flushAhead(flush, () => (bytes += 64 << 20), new Promise(() => {})),
    /EIO/,
  );
});

test("a pull that hardly moves is not flushed, and the loop ends with it", async () => {
  const work = Promise.withResolvers();
  let [looks, flushes] = [0, 0];
  const bytesUnpacked = () => {
    if (++looks === 3) work.reject(new Error("cancelled"));
    return looks * 1000;
  };
  await flushAhead(async () => flushes++, bytesUnpacked, work.promise);
  assert.deepEqual({ looks, flushes }, { looks: 3, flushes: 0 });
});
