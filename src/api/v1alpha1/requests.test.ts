import assert from "node:assert/strict";
import { test } from "node:test";
import { entryLimitProblem, splitImage } from "./requests.ts";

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

test("the entry limit counts the user's tags and the other owners, but not the request that is replaced", () => {
  const of = (owner, length) => ({ owner, images: Array.from({ length }, (_, at) => `app:${at}`) });
  const spec = { images: { app: { tags: [{ tag: "1" }] } }, requests: [of("a", 1000), of("b", 20)] };
  assert.equal(entryLimitProblem(spec, of("b", 23)), undefined);
  assert.match(entryLimitProblem(spec, of("b", 24)), /1025 entries/);
  const requests = Array.from({ length: 128 }, (_, at) => of(`o${at}`, 1));
  assert.equal(entryLimitProblem({ requests }, of("o1", 2)), undefined);
  assert.match(entryLimitProblem({ requests }, of("new", 1)), /128 owners/);
});
