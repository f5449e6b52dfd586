import assert from "node:assert/strict";
import { test } from "node:test";
import { PullError } from "../oci/pull-error.ts";
import { parseReference } from "../oci/reference.ts";
import { loginsFor } from "./pull-secrets.ts";

const login = (pattern) => ({ source: "Secret a", logins: [{ pattern, credential: { kind: "password" } }] });
const missing = { source: "Secret b", problem: new PullError("SecretUnavailable", "b is missing") };
const outage = { source: "Secret c", problem: new PullError("SecretUnavailable", "later", { recovery: "waiting" }) };

// The Secrets, whether an entry names none, whether the pull is tried, and what a 401 then means.
const cases = [
  ["no Secret", [], true, true, /^Unauthorized permanent: 401$/],
  ["a login", [login("r.test")], false, true, /^Unauthorized permanent: 401$/],
  [
    "a login for another host",
    [login("x.test")],
    false,
    true,
    /^SecretUnavailable.*no entry for r.test\/app in Secret a/,
  ],
  ["a missing Secret", [missing], false, false, /b is missing/],
  ["a missing Secret that another entry does without", [missing], true, true, /^SecretUnavailable.*b is missing/],
  ["a missing Secret and a login", [missing, login("r.test")], false, true, /^Unauthorized.*also, b is missing/],
  ["an outage", [missing, outage], false, false, /waiting/],
  ["an outage and a login", [outage, login("r.test")], false, true, /waiting/],
];

for (const [name, secrets, optional, tried, explanation] of cases) {
  test(`with ${name}, the pull is ${tried ? "tried, and a refusal explained" : "not tried"}`, () => {
    const { refusal, explain } = loginsFor(parseReference("r.test/app"), secrets, optional);
    assert.equal(refusal === undefined, tried);
    const { reason, recovery, message } = refusal ?? explain(new PullError("Unauthorized", "401"));
    assert.match(`${reason} ${recovery}: ${message}`, explanation);
  });
}
