import assert from "node:assert/strict";
import { test } from "node:test";
import { wantedPulls } from "../entries/wanted.ts";
import { pullsToDelegate, requestsFor } from "./delegating.ts";

test("the delegate reclaims only if every entry has Delete", () => {
  const reclaims = (...tags) => requestsFor(wantedPulls({ images: { "r.test/app": { tags } } }), () => [])[0].reclaim;
  const deleting = { tag: "a", reclaimPolicy: "Delete" };
  assert.deepEqual([reclaims(deleting), reclaims(deleting, { tag: "b" })], [true, false]);
});

test("a login goes only with the images that name its Secret, and only if it matches one", () => {
  const login = (pattern) => ({ pattern, credential: { kind: "password", username: "u", password: pattern } });
  const secretsOf = ({ settings }) =>
    settings.pullSecrets.map(({ name }) => ({ source: name, logins: ["r.test", "elsewhere.test"].map(login) }));
  const tags = [{ tag: "1" }];
  const images = {
    "r.test/a": { tags, pullSecrets: [{ name: "x" }, { name: "y" }] },
    "r.test/b": { tags, pullSecrets: [{ name: "y" }, { name: "x" }] },
    "r.test/c": { tags },
  };
  const secrets = ["x", "y"].map((source) => ({ source, logins: [login("r.test")] }));
  assert.deepEqual(
    requestsFor(wantedPulls({ images }), secretsOf).map((request) => [request.images, request.secrets]),
    [
      [["r.test/a:1", "r.test/b:1"], secrets],
      [["r.test/c:1"], []],
    ],
  );
});

test("a namespace's request is not delegated", () => {
  const requests = [
    { owner: "a", images: ["r.test/a:1"] },
    { owner: "b", images: ["r.test/b:1"], tenant: { namespace: "b" } },
  ];
  const delegated = requestsFor(pullsToDelegate({ requests }), () => []);
  assert.deepEqual(
    delegated.map(({ images }) => images),
    [["r.test/a:1"]],
  );
});
