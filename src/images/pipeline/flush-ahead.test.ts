import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { flushingAhead } from "./flush-ahead.ts";

const never = new AbortController().signal;

test("a failed flush stops the pull and is reported, since no later one would hear of it", async () => {
  let bytes = 0;
  const flushing = { flush: () => Promise.reject(new Error("EIO")), bytesUnpacked: () => (bytes += 64 << 20) };
  await assert.rejects(
    flushingAhead(flushing, never, (stop) => once(stop, "abort")),
    /EIO/,
  );
});

test("a pull that hardly moves is not flushed, and the loop ends with it", async () => {
  const pull = Promise.withResolvers();
  let [looks, flushes] = [0, 0];
  const bytesUnpacked = () => {
    if (++looks === 3) pull.reject(new Error("cancelled"));
    return looks * 1000;
  };
  await assert.rejects(
    flushingAhead({ flush: async () => flushes++, bytesUnpacked }, never, () => pull.promise),
    /cancelled/,
  );
  assert.deepEqual({ looks, flushes }, { looks: 3, flushes: 0 });
});
