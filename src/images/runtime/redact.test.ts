import assert from "node:assert/strict";
import { test } from "node:test";
import { redact } from "./redact.ts";

const cases = [
  ['Get "https://cdn.test/a/b?sig=s&x=1": EOF', 'Get "https://cdn.test": EOF'],
  ["to https://r.test/v2/a/manifests/1?ns=b: 403 Forbidden", "to https://r.test/v2/a/manifests/1: 403 Forbidden"],
  ["proxy http://user:pass@proxy.test:3128", "proxy http://proxy.test:3128"],
  ['location "/blob?X-Amz-Credential=abc" is bad', 'location "/blob" is bad'],
  ["sent Bearer abcdefghijklmnopqrstuvwxyz", "sent Bearer [redacted]"],
  ["bad eyJhbGciOiJ.eyJzdWIi.c2ln here", "bad [redacted] here"],
  ['body {"access_token": "abc"}', 'body {"access_token": "[redacted]"}'],
  ["login with open sesame\nfailed", "login with [redacted] failed"],
  ["no basic auth credentials", "no basic auth credentials"],
];
for (const [text, safe] of cases) {
  test(`leaves only: ${safe}`, () => assert.equal(redact(text, ["open sesame"]), safe));
}
