import assert from "node:assert/strict";
import { test } from "node:test";
import { ManualClock } from "../../test/support/clock.ts";
import { requestHash } from "../api/v1alpha1/index.ts";
import { StatusWriter } from "./status-writer.ts";

const statusIn = (type, extra = {}) => ({ observedGeneration: 1, conditions: [{ type, status: "True" }], ...extra });
const notResponding = {
  observedGeneration: 1,
  conditions: [{ type: "Stalled", status: "True", reason: "NodeNotResponding" }],
};

function setUp(specBytes = 0) {
  const clock = new ManualClock();
  const server = { object: { metadata: { uid: "1", resourceVersion: "1" }, spec: "x".repeat(specBytes) }, requests: 0 };
  const writes = [];
  let truth;
  const put = (status) => {
    const resourceVersion = String(Number(server.object.metadata.resourceVersion) + 1);
    return (server.object = { ...server.object, metadata: { uid: "1", resourceVersion }, status });
  };
  const store = {
    read: async () => server.object,
    async write(stored, status) {
      server.requests++;
      if (server.down) throw new Error("down");
      if (stored.metadata.resourceVersion !== server.object.metadata.resourceVersion) return undefined;
      writes.push({ at: clock.monotonic(), bytes: JSON.stringify(put(status)).length });
      return server.object;
    },
  };
  const writer = new StatusWriter({ store, clock, truth: () => truth, onError() {} });
  writer.observe(server.object);
  const report = (status, ms = 0) => {
    truth = status;
    writer.update();
    return clock.advance(ms);
  };
  return { clock, server, writes, writer, put, report };
}

test("progress is written once a second, merged, and nothing at rest", async () => {
  const { report, writes, server, clock } = setUp();
  for (let step = 0; step < 25; step++) await report(statusIn("Reconciling", { step }), 100);
  await clock.advance(3_600_000);
  assert.deepEqual(
    writes.map(({ at }) => at),
    [0, 1000, 2000, 3000],
  );
  assert.deepEqual([server.object.status.step, clock.pendingTimers], [24, 0]);
});

for (const size of [50_000, 600_000]) {
  test(`an object of ${size} bytes stays within the budget, and still moves`, async () => {
    const { report, writes } = setUp(size);
    for (let step = 0; step < 180; step++) await report(statusIn("Reconciling", { step }), 10_000);
    const bytes = writes.reduce((sum, write) => sum + write.bytes, 0);
    assert.ok(bytes <= Math.max(256 * 1024, size) + 1800 * 1024, `${bytes} bytes`);
    assert.ok(bytes >= 1800 * 1024 - size, `${bytes} bytes`);
  });
}

test("becoming Ready or Stalled, and ceasing to be Ready, are written at once with no budget left", async () => {
  const { report, server } = setUp(600_000);
  const next = { ...statusIn("Ready"), observedGeneration: 2 };
  for (const status of [...["Reconciling", "Stalled", "Ready", "Reconciling", "Ready"].map((t) => statusIn(t)), next]) {
    await report(status);
    assert.deepEqual(server.object.status, status);
  }
});

test("the end of one owner's request is written at once while others still pull, and its progress is not", async () => {
  const { report, server, writer, put } = setUp();
  const requests = [
    { owner: "ImageCache/small", images: ["app:a", "app:b"] },
    { owner: "ImageCache/large", images: ["app:c"] },
  ];
  server.object.spec = { requests, padding: "x".repeat(600_000) };
  writer.observe(put(undefined));
  const isWritten = async (...lines) => {
    const tags = lines.map((line, at) => ({ tag: "abc"[at], phase: line.split(" ")[0], reason: line.split(" ")[1] }));
    const observed = requests.map((request) => ({ owner: request.owner, hash: requestHash(request) }));
    const before = server.requests;
    await report(statusIn("Reconciling", { requests: observed, imageStatuses: { app: { tags } } }));
    return server.requests > before;
  };
  assert.ok(await isWritten("Pulling", "Waiting", "Waiting"), "the first write spends the budget");
  for (const [lines, expected] of [
    [["Succeeded", "Pulling", "Pulling"], false],
    [["Succeeded", "Waiting DiskPressure", "Pulling"], true],
    [["Succeeded", "Failed NotFound", "Pulling"], true],
    [["Succeeded", "Pulling", "Pulling"], false],
    [["Succeeded", "Failed Timeout", "Pulling"], false],
    [["Succeeded", "Succeeded", "Pulling"], true],
    [["Succeeded", "Succeeded", "Waiting RateLimited"], false],
  ]) {
    assert.equal(await isWritten(...lines), expected, lines.join(", "));
  }
});

test("a conflict is resolved at once, with no word from the watch", async () => {
  const { report, put, server } = setUp();
  put(undefined);
  await report(statusIn("Ready"));
  assert.deepEqual(server.object.status, statusIn("Ready"));
});

test("a watch that lags behind our writes causes no request", async () => {
  const { report, server, writer, clock } = setUp();
  await report(statusIn("Reconciling"));
  const old = server.object;
  await report(statusIn("Ready"));
  writer.observe(old);
  await clock.advance(60_000);
  assert.equal(server.requests, 2);
});

test("a status that another party changed is put right, but never in a tight loop", async () => {
  const { report, put, server, writer, clock, writes } = setUp();
  await report(statusIn("Ready"));
  writer.observe(put(notResponding));
  await clock.advance(0);
  assert.deepEqual(server.object.status, statusIn("Ready"));
  for (let tick = 0; tick < 3000; tick++) {
    writer.observe(put(notResponding));
    await clock.advance(100);
  }
  assert.ok(writes.length > 10 && writes.length < 25, `${writes.length} writes in five minutes`);
});

test("an outage is waited out with backoff, and the status catches up", async () => {
  const { report, server, clock } = setUp();
  server.down = true;
  for (let step = 0; step < 600; step++) await report(statusIn("Ready", { step }), 100);
  assert.ok(server.requests < 12, `${server.requests} requests`);
  server.down = false;
  await clock.advance(30_000);
  assert.equal(server.object.status.step, 599);
});

test("stopping writes what the budget held back", async () => {
  const { report, server, writer, clock } = setUp();
  for (const step of [1, 2]) await report(statusIn("Reconciling", { step }));
  await writer.stop();
  assert.deepEqual([server.object.status.step, clock.pendingTimers], [2, 0]);
});
