import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { imagePatterns } from "../api/v1alpha1/index.ts";
import { canonicalName, nameOrId, parseReference, referenceOf } from "./reference.ts";

const seeded = { seed: 20_261_225, numRuns: 1000 };
const digest = `sha256:${"a".repeat(64)}`;

test("fills in what a short name leaves out", () => {
  for (const [text, expected] of [
    ["nginx", "docker.io/library/nginx:latest"],
    ["team/app:v1", "docker.io/team/app:v1"],
    ["index.docker.io/nginx", "docker.io/library/nginx:latest"],
    ["localhost/app", "localhost/app:latest"],
    ["localhost:5000", "docker.io/library/localhost:5000"],
    ["example.com", "docker.io/library/example.com:latest"],
    ["Registry/app", "Registry/app:latest"],
    ["[::1]:5000/app", "[::1]:5000/app:latest"],
    [`example.com:5000/app:v1@${digest}`, `example.com:5000/app@${digest}`],
  ]) {
    assert.equal(canonicalName(parseReference(text)), expected);
  }
});

test("what is removed goes by a whole digest, and a part of one is never taken for a name", () => {
  for (const text of [digest, digest.slice(7)]) assert.equal(nameOrId(text), digest);
  assert.equal(nameOrId(`r.test/app:v1@${digest}`), `r.test/app@${digest}`);
  assert.equal(nameOrId("sha256:5000/app:v1"), "sha256:5000/app:v1");
  for (const text of ["sha256:8637d7c36add", "8637d7c36add", "app@sha256:8637d7c36add", digest.slice(0, -1)]) {
    assert.throws(() => nameOrId(text), /only the start of a digest: "nodeimage images \S+ -o json"/);
  }
  for (const text of ["sha256:", "sha256:8637D7", `${digest}a`]) assert.throws(() => nameOrId(text), /not a digest/);
});

test("says what is wrong with a name", () => {
  for (const [text, message] of [
    ["", /a repository has/],
    ["example.com/App", /lower-case/],
    ["example.com/a/../b", /a repository has/],
    ["https://example.com/app", /scheme/],
    ["app:", /a tag has/],
    ["app:v1\n", /a tag has/],
    ["app@sha256:abc", /a digest is/],
    [digest, /image ID/],
    ["-example.com/app", /not a host name/],
    ["example.com:99999/app", /not a host name/],
    ["a".repeat(300), /longer than/],
  ]) {
    assert.throws(() => parseReference(text), { reason: "InvalidReference", message }, text);
  }
  assert.throws(() => referenceOf("app:v1", "v2"), /move its tag/);
});

const host = fc.stringMatching(/^(localhost|[a-z]{1,5}\.test)(:[1-9][0-9]{0,3})?$/);
const path = fc.stringMatching(/^[a-z0-9]{1,5}((\/|\.|_|__|-{1,3})[a-z0-9]{1,5}){0,4}$/);
const tag = fc.stringMatching(/^\w[\w.-]{0,127}$/);
const anyDigest = fc.stringMatching(/^sha256:[0-9a-f]{64}$/);

test("a name parses into the parts that it was made of, in both spellings", async () => {
  const parts = fc.record({ host, path, tag, digest: anyDigest }, { requiredKeys: ["host", "path"] });
  await fc.assert(
    fc.property(parts, ({ host, path, ...version }) => {
      const given = [version.tag, version.digest].filter(Boolean).join("@");
      const expected = { host, path, ...(given ? version : { tag: "latest" }) };
      const suffix = given && `${version.tag ? ":" : "@"}${given}`;
      assert.deepEqual(parseReference(`${host}/${path}${suffix}`), expected);
      assert.deepEqual(referenceOf(`${host}/${path}`, given || "latest"), expected);
    }),
    seeded,
  );
});

test("any text is refused as InvalidReference, or is safe in a URL and has one canonical name", async () => {
  const pieces = [
    "a",
    "ab",
    "app",
    "B",
    "0",
    "70000",
    ".",
    "..",
    "/",
    "/",
    ":",
    "@",
    "-",
    "_",
    "?",
    "#",
    "%2f",
    " ",
    "[::1]",
    "docker.io",
    digest,
  ];
  const texts = fc.array(fc.constantFrom(...pieces), { maxLength: 7 }).map((each) => each.join(""));
  let accepted = 0;
  await fc.assert(
    fc.property(texts, (text) => {
      let reference;
      try {
        reference = parseReference(text);
      } catch (error) {
        return error.reason === "InvalidReference";
      }
      accepted++;
      assert.match(text, new RegExp(imagePatterns.image), "the API server takes every name that can be pulled");
      assert.equal(new URL(`https://${reference.host}/${reference.path}`).pathname, `/${reference.path}`);
      return canonicalName(parseReference(canonicalName(reference))) === canonicalName(reference);
    }),
    { ...seeded, numRuns: 10_000 },
  );
  assert.ok(accepted > 300, `only ${accepted} were names`);
});
