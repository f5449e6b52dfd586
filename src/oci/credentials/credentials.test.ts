import assert from "node:assert/strict";
import { test } from "node:test";
import { parseReference } from "../reference.ts";
import { parsePullSecret } from "./docker-config.ts";
import { matchCredentials } from "./logins.ts";

const base64 = (text) => Buffer.from(text).toString("base64");
const source = "Secret team/registry";
const read = (text, key = ".dockerconfigjson") => parsePullSecret({ [key]: base64(text) }, source);
const entry = (fields) => read(JSON.stringify({ auths: { "example.com": fields } }))[0]?.credential;

test("reads every kind of login", () => {
  const password = { source, kind: "password", username: "robot", password: "a:b" };
  assert.deepEqual(entry({ auth: base64("robot:a:b") }), password);
  assert.deepEqual(entry({ auth: base64("robot:a:b"), username: "other", password: "other" }), password);
  assert.deepEqual(entry({ Username: "robot", Password: "a:b" }), password);
  assert.deepEqual(entry({ auth: base64("x:"), identitytoken: "t" }), { source, kind: "identityToken", token: "t" });
  assert.deepEqual(entry({ registrytoken: "t" }), { source, kind: "registryToken", token: "t" });
  assert.equal(entry({}), undefined);
});

test("reads the legacy format, with a BOM and CRLF", () => {
  const [login] = read(`\uFEFF{\r\n"example.com": {"auth": "${base64("a:b")}"}\r\n}\r\n`, ".dockercfg");
  assert.deepEqual([login.pattern, login.credential.password], ["example.com", "b"]);
});

test("a broken Secret is named, and never quoted", () => {
  for (const [broken, why] of [
    [() => read("hunter2"), /not JSON/],
    [() => read('{"auths": {"hunter2": "hunter2"}}'), /must have the shape/],
    [() => entry({ auth: base64("hunter2") }), /username:password in base64/],
    [() => entry({ auth: "robot:hunter2" }), /username:password in base64/],
    [() => read("hunter2", "password"), /no .dockerconfigjson key/],
  ]) {
    assert.throws(broken, (error) => {
      assert.equal(error.reason, "SecretUnavailable");
      assert.match(error.message, why);
      return error.message.startsWith(source) && !error.message.includes("hunter2") && !error.cause;
    });
  }
});

const matching = (image, ...patterns) =>
  matchCredentials(
    patterns.map((pattern) => ({ pattern, credential: { source: pattern } })),
    parseReference(image),
  ).map((credential) => credential.source);

test("matches patterns as the kubelet does", () => {
  for (const [pattern, image, expected] of [
    ["https://example.com/v2/", "example.com/app", true],
    ["http://example.com/v1/team", "example.com/team/app", true],
    ["example.com/te", "example.com/team/app", true],
    ["example.com/other", "example.com/team/app", false],
    ["example.com", "example.com:5000/app", false],
    ["example.com:5000", "example.com/app", false],
    ["example.*", "example.com:5000/app", false],
    ["*.example.com", "eu.example.com/app", true],
    ["*.example.com", "a.eu.example.com/app", false],
    ["*.example.com", "example.com/app", false],
    ["example.com", "exampleXcom.org/app", false],
    ["example.com", "example.com.evil.test/app", false],
    ["https://index.docker.io/v1/", "nginx", true],
    ["docker.io", "nginx", true],
    ["https://index.docker.io/v1/", "example.com/nginx", false],
    ["[::1]:5000", "[::1]:5000/app", true],
  ]) {
    assert.equal(matching(image, pattern).length === 1, expected, `${pattern} for ${image}`);
  }
});

test("gives every match, most specific first", () => {
  assert.deepEqual(matching("eu.example.com/team/app", "*.example.com", "eu.example.com", "eu.example.com/team"), [
    "eu.example.com/team",
    "eu.example.com",
    "*.example.com",
  ]);
});
