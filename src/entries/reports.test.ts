import assert from "node:assert/strict";
import { test } from "node:test";
import { requestHash } from "../api/v1alpha1/index.ts";
import { entriesOf } from "./entry.ts";
import { reportsOf, requestResults } from "./reports.ts";

const request = { owner: "ImageCache/a", uid: "1", images: ["app:v1"], version: 1 };
const status = {
  requests: [{ owner: request.owner, hash: requestHash(request) }],
  imageStatuses: { app: { tags: [{ tag: "v1", phase: "Succeeded", bytesDone: 5, bytesTotal: 5 }] } },
};
const results = (...requests) => requestResults({ spec: { requests }, status }, request.owner);

test("results stay current through another owner's edits, and whatever the order of the fields", () => {
  const stored = { version: 1, images: ["app:v1"], pullPolicy: null, uid: "1", owner: request.owner };
  assert.deepEqual(results({ owner: "other", images: ["b"] }, stored), {
    current: true,
    images: [{ image: "app:v1", phase: "Succeeded", bytesDone: 5, bytesTotal: 5 }],
  });
  assert.equal(results(), undefined);
});

test("a result for an earlier request, or an earlier owner of the same name, is not given", () => {
  for (const edit of [
    { version: 2 },
    { uid: "2" },
    { imagePullPolicy: "Always" },
    { pullPolicy: { backoffLimit: 1 } },
  ]) {
    assert.deepEqual(results({ ...request, ...edit }), {
      current: false,
      images: [{ image: "app:v1", phase: "Waiting" }],
    });
  }
});

test("a line is about the user's entry only if it carries that entry's version", () => {
  const spec = { images: { app: { tags: [{ tag: "v1" }] } } };
  const about = (line) => {
    const imageStatuses = { app: { tags: [{ tag: "v1", phase: "Succeeded", ...line }] } };
    return reportsOf({ spec, status: { imageStatuses } })(entriesOf(spec)[0])?.current;
  };
  // A line with no version was written for a request, which may have gone since.
  assert.deepEqual([about({ version: 0 }), about({ version: 1 }), about({})], [true, false, undefined]);
});
