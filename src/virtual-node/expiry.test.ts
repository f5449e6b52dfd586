import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { ManualClock } from "../../test/support/clock.ts";
import { createAuthority } from "../../test/support/pki.ts";
import { testScope } from "../../test/support/scope.ts";
import { warnBeforeExpiry } from "./expiry.ts";
import { selfSignedKeyPair } from "../kube/x509.ts";

test("a certificate is warned of in the last tenth of its life, until it is replaced", async (t) => {
  const hourMs = 3_600_000;
  const lasting = selfSignedKeyPair("edge").cert;
  let ofThirtyDays = readFileSync((await createAuthority(testScope(t).tempDir())).cert, "utf8");
  const [clock, stop, warned] = [new ManualClock(Date.now() + 26.9 * 24 * hourMs), new AbortController(), []];
  const log = { warn: ({ certificate }) => warned.push(certificate), debug() {} };
  const certificates = { unreadable: () => "?", none: () => undefined, own: () => lasting, client: () => ofThirtyDays };
  const running = warnBeforeExpiry(certificates, { log, clock }, stop.signal);

  await clock.advance(2 * hourMs);
  assert.deepEqual(warned, []);
  await clock.advance(2 * hourMs);
  assert.deepEqual(warned, ["client", "client"]);
  ofThirtyDays = lasting;
  await clock.advance(2 * hourMs);
  assert.equal(warned.length, 2);
  stop.abort();
  await running;
});
