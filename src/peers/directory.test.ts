import assert from "node:assert/strict";
import { test } from "node:test";
import { Directory } from "./directory.ts";

const record = { address: "10.0.0.1:9713", fingerprint: "key", repositories: new Set(["registry.test/app"]) };

function setUp() {
  const world = { now: 0, lookUps: 0, down: false, records: new Map([["a", record]]) };
  async function lookUp(node) {
    world.lookUps++;
    if (world.down) throw new Error("the API server is down");
    return world.records.get(node);
  }
  const directory = new Directory(lookUp, { monotonic: () => world.now });
  const permits = (node = "a", repository = "registry.test/app", key = "key") =>
    directory.permits({ node, repository }, key);
  return { world, permits };
}

test("a node is served only with its own key, and only what it was asked for", async () => {
  const { permits } = setUp();
  assert.deepEqual(
    [
      await permits(),
      await permits("b"),
      await permits("a", "registry.test/other"),
      await permits("a", undefined, "x"),
    ],
    [true, false, false, false],
  );
});

test("a slow API server is waited for, unless the node is known", async (t) => {
  const timeout = t.mock.method(AbortSignal, "timeout");
  const { world, permits } = setUp();
  await permits();
  world.now = 15_000;
  await permits();
  assert.deepEqual(
    timeout.mock.calls.map((call) => call.arguments[0]),
    [10_000, 2000],
  );
});

test("a deleted node loses its access within 15 s, and a new request counts at once", async () => {
  const { world, permits } = setUp();
  await permits();
  world.records.set("a", { ...record, repositories: new Set([...record.repositories, "registry.test/new"]) });
  assert.equal(await permits("a", "registry.test/new"), true);
  world.records.clear();
  world.now = 15_000;
  assert.equal(await permits(), false);
});

test("while the API server is down, what was last read holds for ten minutes", async () => {
  const { world, permits } = setUp();
  await permits();
  Object.assign(world, { down: true, now: 9 * 60_000 });
  assert.equal(await permits(), true);
  world.now = 11 * 60_000;
  assert.equal(await permits(), false);
});

test("strangers cause few look-ups, and do not lock a known node out", async () => {
  const { world, permits } = setUp();
  await permits();
  world.now = 60_000;
  for (let n = 0; n < 1000; n++) await permits(`stranger-${n}`);
  assert.equal(world.lookUps, 21);
  assert.equal(await permits(), true);
});
