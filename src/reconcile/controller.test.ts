import assert from "node:assert/strict";
import { test } from "node:test";
import { ManualClock } from "../../test/support/clock.ts";
import { createLogger } from "../telemetry/logger.ts";
import { Metrics } from "../telemetry/metrics.ts";
import { Controller } from "./controller.ts";

test("the queue's depth is true while every worker is stuck, and afterwards", async () => {
  const [clock, metrics, stop] = [new ManualClock(), new Metrics(), new AbortController()];
  const { promise, resolve } = Promise.withResolvers();
  const log = createLogger("silent");
  const controller = new Controller({ name: "test", reconcile: () => promise, concurrency: 1, log, metrics, clock });
  const running = controller.run(stop.signal);
  async function depth() {
    await clock.advance(0);
    return /queue_depth{controller="test"} (\d+)/.exec(await metrics.render())[1];
  }
  controller.enqueue("a");
  assert.equal(await depth(), "0");
  for (const key of ["a", "b", "c"]) controller.enqueue(key);
  assert.equal(await depth(), "3");
  resolve();
  assert.equal(await depth(), "0");
  stop.abort();
  await running;
});
