import assert from "node:assert/strict";
import { test } from "node:test";
import { PaceMeter } from "./pace-meter.ts";

/** Twenty seconds of a pull of 10,000 bytes. `second(n)` gives what each count gains in that second. */
function paceAfter(second) {
  const meter = new PaceMeter();
  const sums = {};
  for (let n = 0; n <= 20; n++) {
    for (const [name, gain] of Object.entries(second(n))) sums[name] = (sums[name] ?? 0) + gain;
    const { peers = 0, registry = 0, seen = 0, unpacked = 0, ...busySeconds } = sums;
    const progress = { bytesTotal: 10_000, bytesDone: peers + registry + seen, bytesUnpacked: unpacked, busySeconds };
    meter.note({ at: 1000 * n, progress, downloaded: { peers, registry } });
  }
  return Object.values(meter.pace);
}

test("a pull's last seconds tell its limit, its source, its rate and its time left", () => {
  for (const [gains, expected] of [
    [{ download: 1, registry: 100, unpacked: 100, decompress: 0.1 }, ["Network", "Registry", 100, 79]],
    [{ download: 1, registry: 10, peers: 90, unpacked: 0 }, ["Network", "Peers", 100, 79]],
    [{ download: 1 }, ["Network", undefined, 0, undefined]],
    [{ download: 1, registry: 400, unpacked: 100, decompress: 1, write: 0.3 }, ["CPU", "Registry", 100, 79]],
    [{ download: 1, registry: 400, unpacked: 100, decompress: 0.3, write: 1 }, ["Disk", "Registry", 100, 79]],
    [{ download: 1, save: 1, registry: 100, unpacked: 100 }, ["Disk", "Registry", 100, 79]],
    [{ unpacked: 100, hash: 0.9, lock: 0.2 }, ["CPU", undefined, 100, 79]],
    [{ commit: 1 }, ["Disk", undefined, 0, undefined]],
    [{}, ["Disk", undefined, 0, undefined]],
    [{ lock: 1, seen: 100 }, ["Lock", undefined, 100, 79]],
    [{ kubelet: 1, seen: 100 }, ["Kubelet", undefined, 100, 79]],
  ]) {
    assert.deepEqual(
      paceAfter(() => gains),
      expected,
      JSON.stringify(gains),
    );
  }
  assert.deepEqual(
    paceAfter((n) => ({ download: 1, registry: n < 15 ? 500 : 0 })),
    ["Network", undefined, 0, undefined],
  );
});
