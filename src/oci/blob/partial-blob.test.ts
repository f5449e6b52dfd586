import assert from "node:assert/strict";
import { appendFileSync, readFileSync, rmSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import * as fc from "fast-check";
import { noise } from "../../../test/support/image.ts";
import { testScope } from "../../../test/support/scope.ts";
import { PartialBlob } from "./partial-blob.ts";

const scope = testScope();
const newPath = () => join(scope.tempDir(), "blob");
const open = (path, size) => PartialBlob.open(path, size, () => {});

test("after writes in any order and any restarts, it lacks exactly what was never written", async () => {
  const content = noise(64, 1);
  const writes = fc.array(fc.tuple(fc.nat(63), fc.integer({ min: 1, max: 20 })), { maxLength: 8 });
  const property = fc.asyncProperty(writes, async (ranges) => {
    const path = newPath();
    const written = new Set();
    for (const [start, length] of ranges) {
      await using blob = await open(path, 64);
      const bytes = content.subarray(start, start + length);
      await blob.write(start, [bytes.subarray(0, 1), bytes.subarray(1)]);
      bytes.forEach((_, index) => written.add(start + index));
    }
    await using blob = await open(path, 64);
    const lacks = (offset) => blob.missing().some(({ start, end }) => offset >= start && offset < end);
    for (let offset = 0; offset < 64; offset++) assert.equal(lacks(offset), !written.has(offset));
    for (const { start, end } of blob.missing()) await blob.write(start, [content.subarray(start, end)]);
    assert.deepEqual(readFileSync(path), content);
  });
  await fc.assert(property, { seed: 2, numRuns: 60 });
});

test("a follower hears only of bytes with no gap before them", async () => {
  await using blob = await open(newPath(), 9);
  const heard = [];
  using _following = blob.follow((bytes) => heard.push(bytes));
  for (const offset of [6, 0, 3]) await blob.write(offset, [Buffer.from("abc")]);
  assert.deepEqual(heard, [3, 9]);
});

test("bytes that it has never change", async () => {
  const path = newPath();
  await using blob = await open(path, 5);
  await blob.write(1, [Buffer.from("bcd")]);
  await blob.write(0, [Buffer.from("aXXXe")]);
  assert.equal(readFileSync(path, "utf8"), "abcde");
});

test("offsets past 4 GiB survive a restart", async () => {
  const path = newPath();
  const size = 2 ** 32 + 10;
  await using first = await open(path, size);
  await first.write(size - 3, [Buffer.from("end")]);
  await using second = await open(path, size);
  assert.deepEqual(second.missing(), [{ start: 0, end: size - 3 }]);
});

for (const [what, damage] of Object.entries({
  "a torn journal": (path) => appendFileSync(`${path}.ranges`, "torn"),
  "a file shorter than its journal": (path) => truncateSync(path, 1),
  "a journal with no file": (path) => rmSync(path),
})) {
  test(`${what} starts afresh`, async () => {
    const path = newPath();
    await using first = await open(path, 9);
    await first.write(0, [Buffer.from("abc")]);
    damage(path);
    await using second = await open(path, 9);
    assert.deepEqual(second.missing(), [{ start: 0, end: 9 }]);
  });
}
