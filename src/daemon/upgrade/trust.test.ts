import assert from "node:assert/strict";
import { test } from "node:test";
import { canonicalName } from "../../oci/reference.ts";
import { releaseReference, trustedRepository } from "./trust.ts";

const team = "registry.example.com/team/nodeimage";
const [one, two] = ["1", "2"].map((digit) => `sha256:${digit.repeat(64)}`);
const release = (job, trusted = [team, "docker.io/team/nodeimage"]) =>
  canonicalName(releaseReference({ toVersion: "v2", ...job }, trusted.map(trustedRepository)));

test("the version is the tag, and a digest decides", () => {
  assert.equal(release({}), `${team}:v2`);
  assert.equal(release({ image: `${team}:v1` }), `${team}:v2`);
  assert.equal(release({ image: "team/nodeimage" }), "docker.io/team/nodeimage:v2");
  assert.equal(release({ image: `${team}@${one}` }), `${team}@${one}`);
  assert.equal(release({ digest: one }), `${team}@${one}`);
  assert.throws(() => release({ image: `${team}@${one}`, digest: two }), /two different digests/);
  assert.throws(() => release({ digest: "sha256:short" }), /is not a digest/);
  assert.throws(() => release({ toVersion: "../other:v2" }), /is not a tag/);
});

test("only a whole repository name is trusted", () => {
  for (const image of [
    `${team}-fork`,
    `${team}/fork`,
    "registry.example.com/team",
    "registry.example.com:5000/team/nodeimage",
    "registry.example.com.example.org/team/nodeimage",
    `example.org/${team}`,
  ]) {
    assert.throws(() => release({ image }), /is not trusted/, image);
  }
});

test("without --upgrade-from, nothing is trusted", () => {
  assert.throws(() => release({ image: team }, []), /accepts no releases: start it with --upgrade-from/);
});

test("--upgrade-from takes a repository with its host", () => {
  for (const text of [
    "",
    "nodeimage",
    "registry.example.com",
    `${team}:v1`,
    `${team}@${one}`,
    `${team}*`,
    `${team}/`,
  ]) {
    assert.throws(() => trustedRepository(text), /repository/, text);
  }
});
