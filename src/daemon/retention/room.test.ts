import assert from "node:assert/strict";
import { test } from "node:test";
import { noteBrought, ownImages } from "./brought.ts";
import { planRoom } from "./room.ts";

/** Each image is its parts' sizes. A part whose key starts with `blob` is one, and each part takes one inode. */
function plan(images, candidates, { bytes = 0, inodes = 0, holds = ["layer", "blob"], held = [] }) {
  const partOf = ([key, size]) => [key, { kind: key.startsWith("blob") ? "blob" : "layer", bytes: size, inodes: 1 }];
  const footprints = new Map(
    Object.entries(images).map(([id, parts]) => [id, new Map(Object.entries(parts).map(partOf))]),
  );
  return planRoom([...candidates], { footprints, held: new Set(held), shortfalls: [{ bytes, inodes, holds }] }).join(
    "",
  );
}

test("the oldest go, only as many as needed, and none unless the pull then fits", () => {
  const images = { a: { a: 10 }, b: { b: 10 }, c: { c: 50 }, d: { d: 10 } };
  const expected = { 1: "a", 10: "a", 11: "ab", 21: "c", 55: "ac", 70: "abc", 80: "abcd", 81: "" };
  for (const [bytes, going] of Object.entries(expected)) {
    assert.equal(plan(images, "abcd", { bytes: Number(bytes) }), going, bytes);
  }
  assert.equal(plan(images, "abcd", { inodes: 2 }), "ab");
});

test("a shared layer is freed only with its last image, and never while a pull holds it", () => {
  const images = { a: { base: 100, a: 1 }, b: { b: 5 }, c: { base: 100, c: 1 } };
  assert.equal(plan(images, "abc", { bytes: 50 }), "ac");
  assert.equal(plan(images, "ab", { bytes: 50 }), "");
  assert.equal(plan(images, "abc", { bytes: 50, held: ["base"] }), "");
});

test("only what lies on the volume that is short counts", () => {
  const images = { a: { a: 100, blobA: 1 }, b: { b: 1, blobB: 20 } };
  assert.equal(plan(images, "ab", { bytes: 20, holds: ["blob"] }), "b");
});

test("an image is ours if we brought it and nobody else has named it, also after its claim has gone", () => {
  const claim = (tag, id, ownsImage) => ({ name: `r.test/app:${tag}`, images: [{ id, ownsName: true, ownsImage }] });
  const first = noteBrought([], [claim("z", "z", true), claim("found", "found", false)]);
  const brought = noteBrought(first, [claim("a", "a", true), claim("alias", "z", false), claim("b", "b", true)]);
  const names = {
    a: ["r.test/app:a", "r.test/app@sha256:a"],
    b: ["r.test/app:b", "r.test/app:theirs"],
    found: ["r.test/app:found"],
    z: ["r.test/app:z", "r.test/app:alias"],
  };
  const listed = Object.entries(names).map(([id, all]) => ({ id, names: all }));
  assert.deepEqual(
    ownImages(brought, listed).map(({ id }) => id),
    ["z", "a"],
  );
});
