import assert from "node:assert/strict";
import { test } from "node:test";
import { setOutcome } from "../../reconcile/conditions.ts";
import { eventsFor } from "./events.ts";

function status(state, reason, { failed = [], ...fields } = {}) {
  const samples = [{ node: "a", image: "app:1", message: "no" }];
  const failures = failed.map((each) => ({ reason: each, nodes: 2, samples }));
  return { desired: 9, conditions: setOutcome([], { state, reason, message: "so" }, 1, 0), failures, ...fields };
}
const rolling = (fields) => status("Reconciling", "RollingOut", fields);
const away = (unavailable) => ({ unavailable, unavailableNodes: ["a"] });

for (const [name, stored, next, expected] of [
  ["a start is normal", undefined, rolling(), ["Normal RollingOut"]],
  ["progress says nothing", rolling({ failed: ["NotFound"] }), rolling({ failed: ["NotFound"], succeeded: 3 }), []],
  ["a failure shows while others pull", rolling(), rolling({ failed: ["NotFound"] }), ["Warning NotFound"]],
  [
    "each reason shows, and once",
    rolling(),
    status("Stalled", "NotFound", { failed: ["NotFound", "DiskFull"] }),
    ["Warning NotFound", "Warning DiskFull"],
  ],
  ["a selector that finds nothing is a warning", undefined, status("Ready", "NoNodes"), ["Warning NoNodes"]],
  ["the first node to go away shows", rolling(), rolling(away(1)), ["Warning NodesUnavailable"]],
  ["further ones do not", rolling(away(1)), rolling(away(2)), []],
  [
    "daemons that are starting are no problem",
    undefined,
    status("Reconciling", "WaitingForDaemons", away(9)),
    ["Normal WaitingForDaemons"],
  ],
]) {
  test(name, () => {
    assert.deepEqual(
      eventsFor(stored, next).map(({ type, reason }) => `${type} ${reason}`),
      expected,
    );
  });
}

test("a failure's Event names a node, its image and the cause", () => {
  assert.equal(eventsFor(rolling(), rolling({ failed: ["NotFound"] }))[0].message, "2 of 9 nodes failed: a: app:1: no");
});
