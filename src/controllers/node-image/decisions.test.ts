import assert from "node:assert/strict";
import { test } from "node:test";
import { ManualClock } from "../../../test/support/clock.ts";
import { daemonLeaseName, requestHash } from "../../api/v1alpha1/index.ts";
import { planExpiry } from "./expiry.ts";
import { judge, Liveness } from "./liveness.ts";
import { statusWithoutDaemon } from "./status.ts";

const finishedAt = Date.parse("2026-01-01T00:00:00Z");

function nodeImage(tag, line, observedGeneration = 2) {
  const status = { tag: "v1", version: 0, phase: "Succeeded", completionTime: "2026-01-01T00:00:00Z", ...line };
  return {
    metadata: { name: "node", generation: 2 },
    spec: { images: { app: { tags: [{ tag: "v1", pullPolicy: { ttlSecondsAfterFinished: 10 }, ...tag }] } } },
    status: { observedGeneration, imageStatuses: { app: { tags: [status] } } },
  };
}

for (const [name, object] of Object.entries({
  "without a TTL": nodeImage({ pullPolicy: {} }, {}),
  "that is still pulling": nodeImage({}, { phase: "Pulling" }),
  "whose status is about another version": nodeImage({ version: 1 }, {}),
  "whose status is about an older spec": nodeImage({}, {}, 1),
})) {
  test(`an entry ${name} never expires`, () => {
    assert.deepEqual(planExpiry(object, finishedAt + 1e9), { expired: [], images: {}, nextInMs: Infinity });
  });
}

test("an entry expires at its TTL and not before; at 0, whatever the node's clock says", () => {
  assert.equal(planExpiry(nodeImage({}, {}), finishedAt + 9999).nextInMs, 1);
  assert.deepEqual(planExpiry(nodeImage({}, {}), finishedAt + 10_000).images, { app: null });
  assert.deepEqual(planExpiry(nodeImage({ pullPolicy: { ttlSecondsAfterFinished: 0 } }, {}), 0).images, { app: null });
});

test("without a daemon, a new version counts as waiting, and a removed entry loses its line", () => {
  const bumped = statusWithoutDaemon(nodeImage({ version: 1 }, {}), "NodeNotResponding", 0);
  assert.deepEqual([bumped.succeeded, bumped.waiting, bumped.imageStatuses.app.tags.length], [0, 1, 1]);
  assert.equal(statusWithoutDaemon(nodeImage({ tag: "v2" }, {}), "NodeNotResponding", 0).imageStatuses, undefined);
});

test("without a daemon, requests count, and only those that it saw keep their results", () => {
  const seen = { owner: "a", images: ["app:v1"] };
  const { metadata, status } = nodeImage({}, {});
  const observed = [{ owner: "a", hash: requestHash(seen) }];
  const counts = (...requests) => {
    const object = { metadata, spec: { requests }, status: { ...status, requests: observed } };
    const next = statusWithoutDaemon(object, "NodeNotResponding", 0);
    return [next.desired, next.succeeded, next.waiting, next.requests];
  };
  assert.deepEqual(counts(seen, { owner: "b", images: ["app:v2"] }), [2, 1, 1, observed]);
  assert.deepEqual(counts({ ...seen, version: 1 }), [1, 0, 1, observed]);
  assert.deepEqual(counts({ ...seen, owner: "b" }), [1, 0, 1, undefined]);
});

const evidence = { nodeSeenAt: 0, listeningSince: 0, hasLease: true, leaseMs: 60, graceMs: 120 };
for (const [name, change, now, daemon] of [
  ["renewed lately", { heardAt: 10 }, 69, "alive"],
  ["renewed too long ago", { heardAt: 10 }, 70, "dead"],
  ["not heard since the controller started", {}, 119, "unknown"],
  ["not heard within the grace period", {}, 120, "dead"],
  ["on a new node", { nodeSeenAt: 1000, hasLease: false }, 1119, "unknown"],
  ["not heard while the watch is down", { heardAt: 10, listeningSince: undefined }, 1000, "unknown"],
  ["not heard since an outage ended", { heardAt: 10, listeningSince: 1000 }, 1059, "unknown"],
  ["with no Node and no Lease", { nodeSeenAt: undefined, hasLease: false }, 0, "dead"],
]) {
  test(`a daemon ${name} is ${daemon}`, () => assert.equal(judge({ ...evidence, ...change }, now).daemon, daemon));
}

test("a daemon with no Node is forgotten with its Lease, unless it has a NodeImage", () => {
  function verdictAfterLease(nodeImage) {
    let leaseChanged;
    const empty = { onChange() {}, get() {}, synced: true, watchingSince: 0 };
    const leases = { ...empty, onChange: (handler) => (leaseChanged = handler) };
    const context = { nodes: empty, nodeImages: { ...empty, get: () => nodeImage }, clock: new ManualClock() };
    const liveness = new Liveness(context, leases, empty);
    const lease = { metadata: { name: daemonLeaseName("stray") }, spec: { holderIdentity: "stray", renewTime: "now" } };
    leaseChanged(lease, undefined);
    leaseChanged(undefined, lease);
    return liveness.verdict("stray").daemon;
  }
  assert.deepEqual([verdictAfterLease(undefined), verdictAfterLease({})], ["dead", "alive"]);
});
