import assert from "node:assert/strict";
import { test } from "node:test";
import { requestHash, startupTaintKey } from "../../api/v1alpha1/index.ts";
import { timestamp } from "../../time/clock.ts";
import { isWarm, viewNode } from "./node-view.ts";
import { scheduledRuns } from "./schedule.ts";
import { statusOf } from "./status.ts";
import { targetOf } from "./target.ts";

const metadata = { name: "c", uid: "u", generation: 1, creationTimestamp: "2026-03-01T12:00:00Z" };

function runs(spec, now, lastScheduleTime?) {
  const { last, next, problem } = scheduledRuns({ metadata, spec, status: { lastScheduleTime } }, Date.parse(now));
  return problem ?? [last, next].map((time) => time && timestamp(time).slice(5, 16));
}

test("a schedule runs in its time zone, from the cache's creation, and missed runs merge", () => {
  const nightly = { schedule: "0 3 * * *", timeZone: "Europe/Paris" };
  assert.deepEqual(runs(nightly, "2026-03-02T01:59:59.999Z"), [undefined, "03-02T02:00"]);
  assert.deepEqual(runs(nightly, "2026-03-02T02:00:00Z"), ["03-02T02:00", "03-03T02:00"]);
  assert.deepEqual(runs(nightly, "2026-03-28T12:00:00Z", "2026-03-02T02:00:00Z"), ["03-28T02:00", "03-29T01:00"]);
  assert.deepEqual(runs({ schedule: "@daily" }, "2026-03-05T10:00:00Z"), ["03-05T00:00", "03-06T00:00"]);
  assert.deepEqual(runs({ schedule: "5/15 * * * *" }, "2026-03-05T10:21:00Z"), ["03-05T10:20", "03-05T10:35"]);
});

test("the last run stays when the schedule is suspended or removed, or the clock goes back", () => {
  const last = "2026-03-04T00:00:00Z";
  assert.deepEqual(runs({ schedule: "@daily", suspend: true }, "2026-03-09T10:00:00Z", last), [
    "03-04T00:00",
    undefined,
  ]);
  assert.deepEqual(runs({}, "2026-03-09T10:00:00Z", last), ["03-04T00:00", undefined]);
  assert.equal(runs({ schedule: "@daily" }, "2026-03-03T10:00:00Z", last)[0], "03-04T00:00");
});

test("a schedule that cannot be followed says why", () => {
  for (const [spec, why] of [
    [{ schedule: "* * * * * *" }, /five fields/],
    [{ schedule: "2027-01-01T00:00:00" }, /five fields/],
    [{ schedule: "CRON_TZ=UTC 0 3 * * *" }, /five fields/],
    [{ schedule: "@sometimes" }, /is not followed/],
    [{ schedule: "0 25 * * *" }, /hour/],
    [{ schedule: "0 0 30 2 *" }, /no date matches/],
    [{ schedule: "@daily", timeZone: "Mars/Olympus" }, /"Mars\/Olympus" is not a time zone/],
  ]) {
    assert.match(runs(spec, "2026-03-05T00:00:00Z"), why);
  }
});

const node = { metadata: { name: "n" } };
const wanted = { owner: "ImageCache/c", images: ["app:a", "app:b"], version: 2 };

function reporting(request, ...lines) {
  const tags = lines.map((line, index) => ({
    tag: "ab"[index],
    phase: line.split(" ")[0],
    reason: line.split(" ")[1],
  }));
  const requests = request && [{ owner: request.owner, hash: requestHash(request) }];
  const status = { conditions: [{ type: "Ready" }], requests, imageStatuses: { app: { tags } } };
  return { spec: { requests: request && [request] }, status };
}

test("a node is at work until each image has succeeded, failed or found no room", () => {
  for (const [first, second, state] of [
    ["Succeeded", "Succeeded", "succeeded"],
    ["Failed NotFound", "Pulling", "running"],
    ["Succeeded", "Waiting RateLimited", "running"],
    ["Succeeded", "Failed NotFound", "failed"],
    ["Succeeded", "Waiting DiskPressure", "failed"],
  ]) {
    assert.equal(viewNode(node, reporting(wanted, first, second), wanted).state, state, `${first}, ${second}`);
  }
});

test("a node at work takes an edit at once, and a scheduled run when it has finished", () => {
  const view = (stored, phase) => viewNode(node, reporting({ ...wanted, ...stored }, "Succeeded", phase), wanted);
  assert.partialDeepStrictEqual(view({ pin: true }, "Pulling"), { state: "running", outdated: true });
  assert.partialDeepStrictEqual(view({ version: 1 }, "Pulling"), { state: "running", outdated: false });
  assert.equal(view({ version: 1 }, "Succeeded").state, "pending");
  assert.ok(isWarm(reporting({ ...wanted, version: 1 }, "Succeeded", "Succeeded"), wanted));
  assert.ok(!isWarm(reporting({ ...wanted, images: ["app:a"] }, "Succeeded"), wanted));
});

test("held nodes go first, then new ones, then those whose last run is the oldest", () => {
  const ranFor = (version) => reporting({ ...wanted, version }, "Succeeded", "Succeeded");
  const [held, fresh, oldest, newer] = [
    viewNode({ ...node, spec: { taints: [{ key: startupTaintKey }] } }, reporting(undefined), wanted),
    ...[reporting(undefined), ranFor(0), ranFor(1)].map((nodeImage) => viewNode(node, nodeImage, wanted)),
  ].map(({ priority }) => priority);
  assert.ok(held > fresh && fresh > oldest && oldest > newer);
});

test("the status of 5,000 failing nodes is small, with the most common reason first", () => {
  const failure = (reason) => ({ reason, image: "i".repeat(400), message: "m".repeat(512) });
  const views = new Map(
    Array.from({ length: 5000 }, (_, n) => [
      String(n).padStart(253, "n"),
      { state: "failed", failures: [failure(`Rare${n % 20}`), failure("Unauthorized")] },
    ]),
  );
  const target = targetOf({ metadata, spec: { images: ["app"] } }, undefined, 0);
  const status = statusOf(target, { views, unknownNames: [...views.keys()], closedNames: [], missedNames: [] }, 0);
  assert.partialDeepStrictEqual(status, { failed: 5000 });
  assert.partialDeepStrictEqual(status.failures[0], { reason: "Unauthorized", nodes: 5000 });
  assert.ok(JSON.stringify(status).length < 64 * 1024);
});
