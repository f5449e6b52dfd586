import assert from "node:assert/strict";
import { test } from "node:test";
import { wantedPulls } from "../../entries/wanted.ts";
import { planEviction } from "./eviction.ts";

const [id, digest] = ["sha256:1", "r.test/app@sha256:2"];
const plan = (target, names, { pinned = false, users = [], spec = {}, inGrace = [], privateImages = [] } = {}) =>
  planEviction(target, {
    nodeName: "n",
    images: [{ id, names, pinned, size: 1 }],
    users: new Map(users.length > 0 ? [[id, new Set(users)]] : []),
    wanted: wantedPulls(spec),
    inGrace,
    privateImages,
  });

test("a tag takes the image along only if it is its last, and a digest or an ID takes every name", () => {
  const [v1, v2, other] = ["r.test/app:v1", "r.test/app:v2", "r.test/other:v1"];
  for (const [target, names, outcome, going] of [
    [v1, [v1, digest], "Removed", [v1, digest]],
    [v1, [v1, v2, digest], "Untagged", [v1]],
    [v1, [v1, other, digest], "Untagged", [v1, digest]],
    [digest, [v1, other, digest], "Removed", [v1, other, digest]],
    ["sha256:2", [v1, digest], "Removed", [v1, digest]],
    [id, [], "Removed", []],
  ]) {
    const { answer, removal } = plan(target, names);
    assert.deepEqual([answer.outcome, removal], [outcome, { id, names: going, whole: outcome === "Removed" }]);
  }
  assert.deepEqual(plan(v2, [v1]), { answer: { outcome: "Absent" } });
});

test("a private image is found by its digest, which is not among its names", () => {
  const name = "r.test/app:v1";
  const privateImages = [{ id, name, digest: "sha256:2" }];
  for (const target of [digest, "sha256:2"]) {
    assert.deepEqual(plan(target, [name], { privateImages }).removal, { id, names: [name], whole: true });
  }
  assert.equal(plan("r.test/other@sha256:2", [name], { privateImages }).answer.outcome, "Absent");
});

test("an image that is held under any name keeps all of them, and the holders are named", () => {
  const names = ["r.test/app:v1", "r.test/app:v2"];
  const spec = { requests: [{ owner: "ImageCache/web", images: ["r.test/app:v2"] }] };
  for (const [facts, outcome, heldBy] of [
    [{ spec, users: ["Pod/a/b"] }, "Wanted", ["ImageCache/web", "Pod/a/b"]],
    [{ spec: { images: { "r.test/app": { tags: [{ tag: "v1" }] } } } }, "Wanted", ["NodeImage/n"]],
    [{ inGrace: ["r.test/app:v2"] }, "Wanted", ["NodeImage/n"]],
    [{ users: ["Pod/a/b"] }, "InUse", ["Pod/a/b"]],
    [{ pinned: true }, "Pinned", undefined],
  ]) {
    const { answer, removal } = plan("r.test/app:v1", names, facts);
    assert.deepEqual([answer.outcome, answer.heldBy, removal], [outcome, heldBy, undefined]);
  }
  assert.equal(plan("r.test/app:v2", [], { spec }).answer.outcome, "Wanted", "it is on its way");
});
