import assert from "node:assert/strict";
import { test } from "node:test";
import { newPull } from "./pull-state.ts";
import { statusOf } from "./status.ts";

function status(states) {
  const pulls = states.map((state, at) => ({
    wanted: { entries: [{ repository: "app", tag: `v${at}`, version: 0, always: false }] },
    state: { ...newPull(false), step: "rest", ...state },
  }));
  return statusOf({ pulls, generation: 3, backend: "native" }, undefined, 0);
}

const failed = { phase: "Failed", reason: "NotFound", message: "no such tag" };

test("exactly one condition holds, and a failure stalls only once nothing else is going on", () => {
  const cases = [
    [[], "Ready", "Succeeded"],
    [[{ phase: "Succeeded" }], "Ready", "Succeeded"],
    [[{ phase: "Succeeded" }, { phase: "Waiting" }], "Reconciling", "Pulling"],
    [[failed, { phase: "Pulling" }], "Reconciling", "Pulling"],
    [[{ phase: "Succeeded" }, failed], "Stalled", "NotFound"],
  ];
  for (const [states, ...expected] of cases) {
    const holding = status(states).conditions.filter((condition) => condition.status === "True");
    assert.deepEqual(
      holding.flatMap(({ type, reason }) => [type, reason]),
      expected,
    );
  }
});

test("zeros are written too", () => {
  assert.partialDeepStrictEqual(status([]), { desired: 0, succeeded: 0, failed: 0, pulling: 0, waiting: 0 });
});

test("messages stay within their limits, in whole characters, and failures keep theirs first", () => {
  const message = "€😀\n".repeat(300);
  const states = Array.from({ length: 1024 }, (_, at) => ({
    ...failed,
    message,
    phase: at < 1000 ? "Waiting" : "Failed",
  }));
  const { tags } = status(states).imageStatuses.app;
  const messages = tags.flatMap((tag) => tag.message ?? []);
  assert.ok(messages.every((each) => Buffer.byteLength(each) <= 512 && /^[€😀 ]+\.\.\.$/u.test(each)));
  assert.ok(Buffer.byteLength(messages.join("")) <= 64 * 1024);
  assert.ok(tags.every((tag) => tag.reason && (tag.message || tag.phase !== "Failed")));
});
