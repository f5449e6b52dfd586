import assert from "node:assert/strict";
import { test } from "node:test";
import { entryLimitProblem, requestHash, requestResults, splitImage } from "./requests.ts";

test("an image is cut into the repository and tag that a user would write", () => {
  const cases = [
    ["nginx", "nginx", "latest"],
    ["r.test:5000/app", "r.test:5000/app", "latest"],
    ["r.test:5000/app:v1", "r.test:5000/app", "v1"],
    ["app@sha256:ab", "app", "sha256:ab"],
    ["app:v1@sha256:ab", "app", "v1@sha256:ab"],
    ["app@v1", "app", "@v1"],
    ["app:", "app", ""],
  ];
  for (const [image, repository, tag] of cases) assert.deepEqual(splitImage(image), { repository, tag });
});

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

test("the entry limit counts the user's tags and the other owners, but not the request that is replaced", () => {
  const of = (owner, length) => ({ owner, images: Array.from({ length }, (_, at) => `app:${at}`) });
  const spec = { images: { app: { tags: [{ tag: "1" }] } }, requests: [of("a", 1000), of("b", 20)] };
  assert.equal(entryLimitProblem(spec, of("b", 23)), undefined);
  assert.match(entryLimitProblem(spec, of("b", 24)), /1025 entries/);
  const requests = Array.from({ length: 128 }, (_, at) => of(`o${at}`, 1));
  assert.equal(entryLimitProblem({ requests }, of("o1", 2)), undefined);
  assert.match(entryLimitProblem({ requests }, of("new", 1)), /128 owners/);
});
