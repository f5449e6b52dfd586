import assert from "node:assert/strict";
import { test } from "node:test";
import { daemonLeaseName } from "./heartbeat.ts";

test("a Lease is named after its node", () => {
  assert.equal(daemonLeaseName("worker-1"), "nodeimage-daemon-worker-1");
});

test("long node names get valid Lease names that differ", () => {
  for (const stem of ["a".repeat(252), "a.".repeat(126), `b${"a.".repeat(125)}`]) {
    const names = ["1", "2"].map((end) => daemonLeaseName(stem + end));
    assert.notEqual(names[0], names[1]);
    for (const name of names) {
      assert.ok(name.length <= 253);
      assert.match(name, /^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/);
    }
  }
});

test("a shortened name is the one that earlier releases stored", () => {
  assert.equal(daemonLeaseName("a".repeat(253)).slice(-20), "aaa-afecfc3fef05c6c7");
});
