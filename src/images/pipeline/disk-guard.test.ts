import assert from "node:assert/strict";
import { test } from "node:test";
import { DiskGuard } from "./disk-guard.ts";

function guardWith(room) {
  return new DiskGuard({ path: "/images", maxPercent: 80 }, () => ({ usedPercent: 70, inodes: 1000, ...room }));
}

test("a pull that cannot fit waits, and the message names the flag", () => {
  assert.throws(() => guardWith({ bytes: 1e9 }).admit("a", () => 2e9), {
    reason: "DiskPressure",
    recovery: "waiting",
    message: /needs at least 2\.0 GB, but the disk is 70% full.*\/images is 80%.*--max-disk-percent/,
  });
});

test("a pull in flight counts for what it has yet to write", () => {
  const guard = guardWith({ bytes: 100 });
  let left = 70;
  const first = guard.admit("a", () => left);
  assert.throws(() => guard.admit("b", () => 50), /other pulls need 70 B/);
  left = 50;
  guard.admit("b", () => 50);
  assert.throws(() => guard.admit("c", () => 50), /other pulls need 100 B/);
  first[Symbol.dispose]();
  guard.admit("c", () => 50);
});

test("an image that outgrew the disk does not start again until there is more room", () => {
  const room = { bytes: 100 };
  const guard = guardWith(room);
  {
    using claim = guard.admit("a", () => 10);
    claim.outgrew(100);
  }
  assert.throws(() => guard.admit("a", () => 10), /needs at least 125 B/);
  room.bytes = 200;
  guard.admit("a", () => 10);
  assert.throws(() => guard.admit("b", () => 100), /other pulls need 125 B/);
});

test("a disk that is out of inodes admits nothing", () => {
  assert.throws(() => guardWith({ bytes: 1e9, inodes: -1 }).admit("a", () => 1), /too few inodes/);
});
