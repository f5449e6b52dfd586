import assert from "node:assert/strict";
import { test } from "node:test";
import { pauseOrThrow, systemClock } from "./clock.ts";

test("pauseOrThrow resolves when its time is up", async () => {
  await assert.doesNotReject(pauseOrThrow(systemClock, 0, new AbortController().signal));
});

test("pauseOrThrow rejects with the signal's own reason, whether it aborts before the call or during it", async () => {
  const reason = new Error("stopped");
  const stop = new AbortController();
  const during = pauseOrThrow(systemClock, 3_600_000, stop.signal);
  stop.abort(reason);
  await assert.rejects(during, (error) => error === reason);
  await assert.rejects(pauseOrThrow(systemClock, 3_600_000, stop.signal), (error) => error === reason);
});
