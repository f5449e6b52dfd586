// docs/contributing.md says how to run this, and what it checks.
import assert from "node:assert/strict";
import { test } from "node:test";
import { isolate } from "../support/lab/isolate.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";
import { churn, removeEverything } from "./soak/churn.ts";
import { injectFaults } from "./soak/faults.ts";
import { judgeGrowth } from "./soak/flatness.ts";
import { orphanChecks, restChecks } from "./soak/orphans.ts";
import { Random } from "./soak/random.ts";
import { truthChecks } from "./soak/truth.ts";
import { sampleUsage } from "./soak/usage.ts";
import { startWorld } from "./soak/world.ts";

await isolate();

const minutes = Number(process.env.SOAK_MINUTES ?? 30);
const seed = Number(process.env.SOAK_SEED ?? 1);
assert.ok(minutes > 0 && Number.isInteger(seed), "SOAK_MINUTES takes a number above 0, and SOAK_SEED a whole number");

const world = await startWorld(testScope(), process.env.SOAK_LOGS);
const usage = new Map();

/** The longest wait is a container's back-off of 5 minutes. The checks share it, so that all of them report. */
async function eventually(t, checks) {
  const deadline = performance.now() + 360_000;
  for (const [name, check] of Object.entries(checks)) {
    const options = { intervalMs: 2000, timeoutMs: Math.max(deadline - performance.now(), 20_000) };
    await t.test(name, () => until("it to hold", () => check(world).then(() => true), options));
  }
}

test(`${minutes} minutes of churn and faults, with seed ${seed}`, async (t) => {
  const started = performance.now();
  const progress = () => (performance.now() - started) / (minutes * 60_000);
  const [operations, faults] = await Promise.all([
    churn(world, new Random(`churn ${seed}`), progress),
    injectFaults(world, new Random(`faults ${seed}`), progress),
    sampleUsage(world.survivors, usage, progress),
  ]);
  t.diagnostic(`operations: ${JSON.stringify(operations)}`);
  t.diagnostic(`faults: ${JSON.stringify(faults)}`);
});

test("every status is true", (t) => eventually(t, truthChecks));

test("nothing is orphaned", (t) => eventually(t, orphanChecks));

test("nothing is left when all is deleted", async (t) => {
  await removeEverything(world);
  await eventually(t, { ...restChecks, ...orphanChecks });
});

test("no component ended by itself", () => assert.deepEqual(world.crashes, []));

test("memory and open files are flat", async (t) => {
  for (const { name } of world.survivors) {
    await t.test(name, (t) => {
      const { summary, leaks } = judgeGrowth(usage.get(name) ?? []);
      t.diagnostic(summary);
      if (minutes < 15) t.skip("a run under 15 minutes is all warm-up");
      else assert.deepEqual(leaks, []);
    });
  }
});
