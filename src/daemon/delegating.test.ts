import assert from "node:assert/strict";
import { test } from "node:test";
import { wantedPulls } from "../entries/wanted.ts";
import { requestFor } from "./delegating.ts";

test("the delegate reclaims only if every entry has Delete", () => {
  const reclaims = (...tags) => requestFor(wantedPulls({ images: { "r.test/app": { tags } } })).reclaim;
  const deleting = { tag: "a", reclaimPolicy: "Delete" };
  assert.deepEqual([reclaims(deleting), reclaims(deleting, { tag: "b" })], [true, false]);
});
