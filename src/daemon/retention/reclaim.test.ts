// The claims and the plan together, through the life of entries. test/e2e/retention.test.ts has the real backends.
import assert from "node:assert/strict";
import { test } from "node:test";
import { wantedPulls } from "../../entries/wanted.ts";
import { beginPull, followNode, followSpec, graceMs, inGrace } from "./claims.ts";
import { overBudget } from "./pinner.ts";
import { afterRelease, planReclaim } from "./reclaim.ts";

const digest = `sha256:${"a".repeat(64)}`;
const [v1, v2, byDigest] = ["r.test/app:v1", "r.test/app:v2", `r.test/app@${digest}`];
const deleting = (owner, ...images) => ({ owner, images, reclaimPolicy: "Delete" });
const image = (id, ...names) => ({ id, names, pinned: false });

function node(...images) {
  const n = { images, claims: [], wanted: new Map(), running: new Set(), uid: "1", now: 0 };
  /** One round of retention. Gives what it removes. */
  const round = () => {
    n.claims = followNode(followSpec(n.claims, n.wanted, n.uid, n.now), n.images, n.running);
    const releases = planReclaim(n.claims, n.wanted, n.images, n.now);
    n.claims = releases.reduce(afterRelease, n.claims);
    const removals = releases.flatMap(({ removal }) => removal ?? []);
    for (const { id, names, whole } of removals) {
      const without = (each) => (whole ? [] : { ...each, names: each.names.filter((name) => !names.includes(name)) });
      n.images = n.images.flatMap((each) => (each.id === id ? without(each) : each));
    }
    return removals;
  };
  return Object.assign(n, {
    round,
    apply(...requests) {
      n.wanted = new Map(wantedPulls({ requests }).map((pull) => [pull.key, pull]));
      return round();
    },
    /** `after` are the node's images when the pull has ended. */
    pull(name, ...after) {
      n.claims = n.claims.map((claim) => (claim.name === name ? beginPull(claim, n.images) : claim));
      n.images = after;
      return round();
    },
  });
}

function pulled(...requests) {
  const n = node();
  n.apply(...requests);
  assert.deepEqual(n.pull(v1, image("x", v1, byDigest)), []);
  return n;
}

const whole = [{ id: "x", names: [v1, byDigest], whole: true }];

test("an image goes with the last of its entries", () => {
  const n = pulled(deleting("a", v1), deleting("b", v1));
  assert.deepEqual(n.apply(deleting("b", v1)), []);
  assert.deepEqual(n.apply(), whole);
});

test("an image outlasts a request that hands it over, and then follows the entry that takes it", () => {
  const of = (namespace) => namespace && { tenant: { namespace } };
  for (const [giver, taker, removals] of [
    [undefined, undefined, whole],
    ["red", "red", whole],
    ["red", undefined, whole],
    ["red", "blue", []],
    [undefined, "red", []],
  ]) {
    const n = pulled({ owner: "warm", images: [v1], handsOver: true, ...of(giver) });
    assert.deepEqual(n.apply(), []);
    n.apply({ ...deleting("follows", v1), ...of(taker) });
    assert.deepEqual(n.apply(), removals, `from ${giver} to ${taker}`);
  }
});

test("an entry with Retain keeps the image, whichever goes first and by whatever name", () => {
  for (const name of [v1, byDigest]) {
    const entries = [deleting("a", v1), { owner: "b", images: [name] }];
    for (const remaining of [[], [entries[0]], [entries[1]]]) {
      const n = pulled(...entries);
      n.apply(...remaining);
      n.apply();
      assert.ok(n.images[0].names.includes(name));
    }
  }
});

test("an entry with Retain that comes and goes during another's pull keeps the image too", () => {
  const n = node();
  n.apply(deleting("a", v1), { owner: "b", images: [byDigest] });
  n.claims = n.claims.map((claim) => beginPull(claim, []));
  n.images = [image("x", byDigest)];
  n.running.add(v1);
  n.apply(deleting("a", v1));
  n.running.clear();
  // Retention drops a claim that has nothing left.
  n.claims = n.claims.filter(({ name }) => name === v1);
  n.images = [image("x", v1, byDigest)];
  n.round();
  assert.deepEqual(n.apply(), [{ id: "x", names: [v1], whole: false }]);
});

test("a pin that went with its entry does not come back when the NodeImage is replaced", () => {
  const n = pulled({ ...deleting("a", v1), pin: true });
  n.apply();
  n.uid = "2";
  n.round();
  assert.equal(n.claims[0].pin, false);
});

test("the policy that an entry has when it goes is the one that counts", () => {
  const retaining = { owner: "a", images: [v1] };
  const [toDelete, toRetain] = [pulled(retaining), pulled(deleting("a", v1))];
  toDelete.apply(deleting("a", v1));
  toRetain.apply(retaining);
  assert.deepEqual([toDelete.apply(), toRetain.apply()], [whole, []]);
});

test("an image that was there before keeps all but the name that we gave it", () => {
  const n = node(image("x", v1, byDigest));
  n.apply(deleting("a", v1, v2));
  n.pull(v1, image("x", v1, byDigest));
  n.pull(v2, image("x", v1, v2, byDigest));
  assert.deepEqual(n.apply(), [{ id: "x", names: [v2], whole: false }]);
});

test("a name that somebody added keeps the image, and so does somebody's pin while it lasts", () => {
  const named = pulled(deleting("a", v1));
  named.images = [image("x", v1, v2, byDigest)];
  assert.deepEqual(named.apply(), [{ id: "x", names: [v1], whole: false }]);
  const pinned = pulled(deleting("a", v1));
  pinned.images[0].pinned = true;
  assert.deepEqual(pinned.apply(), []);
  pinned.images[0].pinned = false;
  assert.deepEqual(pinned.round(), whole);
});

test("of two names that we gave an image, the last takes it along", () => {
  for (const other of [v2, byDigest]) {
    for (const together of [true, false]) {
      const n = pulled(deleting("a", v1, other));
      n.pull(other, image("x", ...new Set([v1, other, byDigest])));
      if (!together) assert.deepEqual(n.apply(deleting("a", other)), [{ id: "x", names: [v1], whole: false }]);
      n.apply();
      assert.deepEqual(n.images, []);
    }
  }
});

test("the image that a tag has left goes, unless it was there before; nor does the tag go then", () => {
  const moved = [image("x", byDigest), image("y", v1)];
  assert.deepEqual(pulled(deleting("a", v1)).pull(v1, ...moved), [{ id: "x", names: [byDigest], whole: true }]);
  const n = node(image("x", v1, byDigest));
  n.apply(deleting("a", v1));
  assert.deepEqual([n.pull(v1, ...moved), n.apply()], [[], []]);
});

test("what somebody else pulled under our name stays", () => {
  const n = pulled(deleting("a", v1));
  n.images = [image("y", v1)];
  assert.deepEqual(n.apply(), []);
});

test("a NodeImage that is deleted, and then replaced, has ten minutes in all", () => {
  const n = pulled(deleting("a", v1));
  n.uid = undefined;
  assert.deepEqual(n.apply(), []);
  Object.assign(n, { uid: "2", now: graceMs - 1 });
  assert.deepEqual(n.round(), []);
  n.now = graceMs;
  assert.deepEqual(n.round(), whole);
});

test("the wait ends when the entry is back, and a pin has its own time to come back", () => {
  const entry = { ...deleting("a", v1), pin: true };
  const n = pulled(entry);
  n.uid = "2";
  n.apply(deleting("a", v1));
  assert.ok(n.claims[0].pin && inGrace(n.claims[0], graceMs - 1) && !inGrace(n.claims[0], graceMs));
  n.apply(entry);
  assert.deepEqual(n.apply(), whole);
});

test("the pin budget counts a shared layer once, and a refusal does not hold up a smaller image", () => {
  const parts = { a: { base: 60, a: 10 }, b: { base: 60, b: 20 }, c: { c: 11 }, d: { d: 10 } };
  const images = new Map(
    Object.entries(parts).map(([id, each]) => [
      id,
      new Map(Object.entries(each).map(([part, bytes]) => [part, { bytes }])),
    ]),
  );
  const refused = overBudget(images, 100);
  assert.deepEqual([...refused.keys()], ["c"]);
  assert.match(refused.get("c"), /--max-pinned-percent/);
});

test("an image that leaves a request goes only once its successor has come", () => {
  const other = "r.test/other:v1";
  for (const steps of [[v2], ["r.test/app:typo", v2], ["r.test/typo:v2", v2], [other]]) {
    // An image that has been failing all along is no successor.
    const n = pulled(deleting("a", v1, "r.test/broken:v1"));
    for (const name of steps) {
      n.now++;
      assert.deepEqual(n.apply(deleting("a", name, "r.test/broken:v1"), deleting("b", "r.test/app:absent")), []);
    }
    assert.deepEqual(n.pull(steps.at(-1), ...n.images, image("y", steps.at(-1))), whole);
  }
});

test("a successor may have been added before, and is not waited for once its request has gone", () => {
  const n = pulled(deleting("a", v1));
  for (const images of [[v1, v2], [v2]]) {
    n.now++;
    assert.deepEqual(n.apply(deleting("a", ...images)), []);
  }
  assert.deepEqual(n.apply(), whole);
});
