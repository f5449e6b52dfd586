import assert from "node:assert/strict";
import { test } from "node:test";
import { requestHash } from "../../api/v1alpha1/index.ts";
import { describeLacking, imageRows, nodeFacts, requestFacts } from "./images.ts";

const image = "docker.io/library/app:v3";
const done = { imageStatuses: { app: { tags: [{ tag: "v3", version: 0, phase: "Succeeded" }] } } };
const asks = (more = {}) => ({ images: { app: { tags: [{ tag: "v3", ...more }] } } });
const node = (name, cluster = "a", names = []) =>
  nodeFacts({ cluster, object: { metadata: { name }, status: { images: [{ names }] } } });
const nodeImage = (name, spec, status?, trimmed = false) =>
  requestFacts({ cluster: "a", trimmed, object: { metadata: { name }, spec, status } });
const summary = (rows) =>
  rows.map((row) => [row.cluster, row.image, row.present.join(), describeLacking(row.lacking, 3)]);

test("a result counts only if it answers the entry or request as that stands now", () => {
  const request = { owner: "ImageCache/app", images: ["app:v3"] };
  const observed = { ...done, requests: [{ owner: request.owner, hash: requestHash(request) }] };
  const requests = [
    nodeImage("user", asks(), done),
    nodeImage("cache", { requests: [request] }, observed),
    nodeImage("again", asks({ version: 1 }), done),
    nodeImage("edited", { requests: [{ ...request, version: 1 }] }, observed),
  ];
  assert.deepEqual(summary(imageRows(["a"], [], requests)), [
    ["a", image, "cache,user", "again (Waiting), edited (Waiting)"],
  ]);
});

test("nodes that a rollout has not reached lack the image, and nodes that are gone do not count", () => {
  const nodes = [
    node("n1"),
    node("n2", "a", ["<none>@<none>", "app:v3"]),
    ...["n3", "n4", "n5", "n6"].map((name) => node(name)),
  ];
  const requests = [
    nodeImage("n1", asks(), done),
    nodeImage("gone", asks()),
    nodeImage("n6", undefined, undefined, true),
  ];
  assert.deepEqual(summary(imageRows(["a"], nodes, requests)), [
    ["a", image, "n1,n2", "n6 (Unknown), n3 (NotRequested), n4 (NotRequested), and 1 more"],
  ]);
});

test("a node with no live daemon is not taken to have the image", () => {
  const conditions = [{ type: "Ready", status: "False", reason: "NodeNotResponding" }];
  const rows = imageRows(["a"], [], [nodeImage("n1", asks(), { ...done, conditions })]);
  assert.deepEqual(summary(rows), [["a", image, "", "n1 (Unknown: NodeNotResponding)"]]);
});

test("an image that is named has a row even in a cluster that never asked for it", () => {
  const rows = (wanted) =>
    summary(imageRows(["a", "b"], [node("n1"), node("n1", "b")], [nodeImage("n1", asks(), done)], wanted));
  assert.deepEqual(rows("app:v3"), [
    ["a", image, "n1", ""],
    ["b", image, "", "n1 (NotRequested)"],
  ]);
  assert.deepEqual(rows("app"), [["a", image, "n1", ""]]);
  assert.deepEqual(rows("other"), []);
});

test("a copy that cannot be printed fails while it is read, where it is skipped alone", () => {
  const tags = [{ tag: "v3", version: 0, phase: "Failed", reason: { toString: null } }];
  assert.throws(() => nodeImage("n1", asks(), { imageStatuses: { app: { tags } } }), /expected string/);
});
