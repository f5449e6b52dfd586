import assert from "node:assert/strict";
import { test } from "node:test";
import { ManualClock } from "../../test/support/clock.ts";
import { runTogether } from "../reconcile/run-together.ts";
import { createLogger } from "../telemetry/logger.ts";
import { Metrics } from "../telemetry/metrics.ts";
import { copyOf } from "./copy.ts";
import { deliverTo } from "./delivery.ts";
import { reportedKinds } from "./kinds.ts";

const minute = 60_000;

/** Delivers a cluster in which nothing changes. `consumer` has the second at which each thing came. */
function deliver(t) {
  const [kind] = reportedKinds;
  const clock = new ManualClock();
  const source = { kind, synced: true, list: () => [copyOf(kind, { metadata: { name: "n1" } })], onChange() {} };
  const consumer = { away: false, fullLists: [], statuses: [] };
  const receive = (times) => {
    if (consumer.away) throw new Error("away");
    times.push(Math.floor(clock.monotonic() / 1000));
  };
  const sink = {
    name: "test",
    send: async ({ fullList }) => receive(fullList?.length === 1 ? consumer.fullLists : []),
    sendStatus: async () => receive(consumer.statuses),
  };
  const status = () => ({ totals: undefined, unwatched: [] });
  const log = createLogger("silent");
  const parts = deliverTo(sink, { sources: [source], status, batchSeconds: 1, log, metrics: new Metrics(), clock });
  const stop = new AbortController();
  const running = runTogether(parts, stop.signal);
  t.after(() => {
    stop.abort();
    return running;
  });
  return { clock, consumer };
}

test("with no change, a full list comes every ten minutes and a status every 20 s", async (t) => {
  const { clock, consumer } = deliver(t);
  await clock.advance(21 * minute);
  assert.deepEqual(consumer.fullLists, [0, 601, 1202]);
  assert.deepEqual(
    consumer.statuses,
    Array.from({ length: 64 }, (_, index) => index * 20),
  );
});

test("a consumer that was away gets a full list, though no object changed", async (t) => {
  const { clock, consumer } = deliver(t);
  await clock.advance(minute);
  consumer.away = true;
  await clock.advance(minute);
  assert.deepEqual(consumer.fullLists, [0]);
  consumer.away = false;
  await clock.advance(minute);
  assert.ok(consumer.fullLists.length > 1);
});
