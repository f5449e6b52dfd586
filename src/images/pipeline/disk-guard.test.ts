import assert from "node:assert/strict";
import { test } from "node:test";
import { DiskGuard } from "./disk-guard.ts";

function guardWith(room) {
  const limit = { path: "/images", maxPercent: 80 };
  return new DiskGuard(limit, undefined, () => ({ usedPercent: 70, inodes: 1000, ...room }));
}

const demand = (bytes, inodes = 1) => ({
  parts: [],
  needs: () => ({ work: { bytes: bytes(), inodes }, blobBytes: 0 }),
});

test("a pull that cannot fit waits, and the message says how much is missing", () => {
  assert.throws(() => guardWith({ bytes: 1.5e9 }).admit(demand(() => 2e9)), {
    reason: "DiskPressure",
    recovery: "waiting",
    message:
      /needs at least 2\.0 GB, and \/images is 70% full: 500 MB short under the limit of 80%.*--max-disk-percent/,
  });
});

test("a pull in flight counts for what it has yet to write", () => {
  const guard = guardWith({ bytes: 100 });
  const half = () => guard.admit(demand(() => 50));
  let left = 70;
  const first = guard.admit(demand(() => left));
  assert.throws(half, /other pulls need 70 B/);
  left = 50;
  half();
  assert.throws(half, /other pulls need 100 B/);
  first[Symbol.dispose]();
  half();
});

test("inodes are claimed as bytes are", () => {
  const guard = guardWith({ bytes: 1e9 });
  guard.admit(demand(() => 1, 600));
  assert.throws(() => guard.admit(demand(() => 1, 600)), /too few inodes: 200 inodes short/);
});

test("a layer that meets the limit again is given more, but never over twice its measure", () => {
  const { layerSizes } = guardWith({});
  const layer = { digest: "sha256:a", size: 10 };
  assert.equal(layerSizes.of(layer).bytes, 10);
  layerSizes.set(layer, { bytes: 100, inodes: 100 });
  const given = Array.from({ length: 6 }, () => [Math.round(layerSizes.of(layer).bytes), layerSizes.widen(layer)][0]);
  assert.deepEqual(given, [102, 127, 159, 199, 200, 200]);
});
