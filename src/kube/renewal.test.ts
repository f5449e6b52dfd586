import assert from "node:assert/strict";
import { test } from "node:test";
import { ManualClock } from "../../test/support/clock.ts";
import { keepRenewed } from "./renewal.ts";

const minuteMs = 60_000;

/** A credential that lasts `lifeMs`, from an issuer that can be down. */
function renewing(t, lifeMs, { aheadMs = 0 } = {}) {
  const [clock, stop] = [new ManualClock(), new AbortController()];
  const issue = () => ({ from: clock.now() - aheadMs, until: clock.now() - aheadMs + lifeMs });
  const state = { clock, held: issue(), isDown: false, tries: [], levels: new Set() };
  const log = Object.fromEntries(["info", "warn", "error"].map((level) => [level, () => state.levels.add(level)]));
  async function renew() {
    state.tries.push((clock.now() - state.held.from) / lifeMs);
    if (state.isDown) throw new Error("down");
    state.held = issue();
  }
  const running = keepRenewed({ validity: async () => state.held, renew }, { log, clock }, stop.signal);
  t.after(() => (stop.abort(), running));
  return state;
}

test("each credential is renewed once, between 70% and 80% of its life", async (t) => {
  const { clock, tries } = renewing(t, 100 * minuteMs);
  await clock.advance(270 * minuteMs);
  assert.equal(tries.length, 3);
  for (const share of tries) assert.ok(share >= 0.7 && share < 0.81, String(share));
});

test("an outage that ends just before the credential does is outlasted", async (t) => {
  const state = renewing(t, 100 * minuteMs);
  const { until } = state.held;
  state.isDown = true;
  await state.clock.advance(100 * minuteMs - 5000);
  state.isDown = false;
  await state.clock.advance(4000);
  assert.ok(state.held.until > until);
  assert.deepEqual([...state.levels], ["warn", "info"]);
  assert.ok(state.tries.length < 50);
});

test("one that has expired is an error, and is tried a few times an hour", async (t) => {
  const state = renewing(t, 100 * minuteMs);
  state.isDown = true;
  await state.clock.advance(120 * minuteMs);
  const before = state.tries.length;
  await state.clock.advance(60 * minuteMs);
  assert.ok(state.levels.has("error"));
  assert.ok([4, 5, 6].includes(state.tries.length - before));
});

test("a clock that is far ahead does not flood the issuer", async (t) => {
  const { clock, tries } = renewing(t, 10 * minuteMs, { aheadMs: 60 * minuteMs });
  await clock.advance(10 * minuteMs);
  assert.ok(tries.length <= 21);
});
