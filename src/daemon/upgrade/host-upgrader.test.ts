// Restarts that a real host meets only by rare chance. test/e2e/upgrade.test.ts has the ordinary course.
import assert from "node:assert/strict";
import { mkdirSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { testScope } from "../../../test/support/scope.ts";
import { createLogger } from "../../telemetry/logger.ts";
import { Readiness } from "../../telemetry/server.ts";
import { systemClock } from "../../time/clock.ts";
import { nextStep } from "../tasks/steps.ts";
import { HostDir } from "./host-dir.ts";
import { HostUpgrader } from "./host-upgrader.ts";
import { beginTrial, isTrialOpen, readVerdict } from "./trial.ts";

const upgrade = { id: "1", fromVersion: "1.0.0", toVersion: "v2.0.0", image: undefined, digest: undefined };

/** An install of 1.0.0 that has 2.0.0 at hand. */
function installed(t) {
  const scope = testScope(t);
  const host = new HostDir(scope.tempDir());
  writeFileSync(host.path("format"), '{"formatVersion":1}');
  for (const version of ["1.0.0", "2.0.0"]) mkdirSync(host.path("versions", version), { recursive: true });
  symlinkSync(host.linkTo("1.0.0"), host.path("current"));
  const stop = new AbortController();
  const readiness = new Readiness();
  readiness.set("the rest", () => true);
  return {
    host,
    signal: stop.signal,
    async switchOver(startSeconds = 1000) {
      await beginTrial(host, { id: "1", from: "1.0.0", to: "2.0.0", attempt: 1, startSeconds, proveSeconds: 0 });
      renameSync(host.path("trial", "next/current"), host.path("current"));
    },
    async start(version, trusted = ["localhost/nodeimage"]) {
      const upgrader = await HostUpgrader.open({
        host,
        version,
        trusted,
        readiness,
        startSeconds: 1000,
        proveSeconds: 0,
        listRecords: async () => [],
        openStore: () => assert.fail("a release was fetched"),
        readSecrets: async () => [],
        stop: () => setImmediate(() => stop.abort(new Error("stopped"))),
        log: createLogger("silent"),
        clock: systemClock,
      });
      scope.defer(() => upgrader[Symbol.asyncDispose]());
      return upgrader;
    },
  };
}

function acceptLaterJob(upgradeHandler, signal) {
  const task = { metadata: { uid: "2" }, spec: { type: "upgrade", item: { version: "v2.0.0" } } };
  return nextStep(task, { version: "2.0.0", upgradeHandler })(signal);
}

test("a later job for the version on trial succeeds only when that has passed", async (t) => {
  const { host, signal, switchOver, start } = installed(t);
  await switchOver();
  const upgrader = await start("2.0.0");
  const accepted = acceptLaterJob(upgrader, signal);
  upgrader.connected();
  upgrader.reported();
  assert.equal((await accepted).action, "Success");
  assert.equal(await isTrialOpen(host), false);
});

test("a later job hears nothing from a version that fails its trial", async (t) => {
  const { signal, switchOver, start } = installed(t);
  await switchOver(0);
  await assert.rejects(acceptLaterJob(await start("2.0.0"), signal), /stopped/);
});

test("a version that cannot read its trial reports no success, and says why it leaves", async (t) => {
  const { host, signal, switchOver, start } = installed(t);
  await switchOver();
  writeFileSync(host.path("trial", "trial.json"), '{"formatVersion":2}');
  await assert.rejects((await start("2.0.0")).upgrade(upgrade, signal), /stopped/);
  assert.match((await readVerdict(host)).reason, /could not end its trial: .* has format 2/);
  assert.ok(await isTrialOpen(host));
});

test("a release that has lost its trust since the backup is not switched to", async (t) => {
  const { host, signal, start } = installed(t);
  await assert.rejects((await start("1.0.0", [])).upgrade(upgrade, signal), /accepts no releases/);
  assert.equal(await isTrialOpen(host), false);
});

test("a check never replaces the running version", async (t) => {
  const { signal, start } = installed(t);
  await assert.rejects((await start("1.0.0")).check({ ...upgrade, toVersion: "v1.0.0" }, signal), /installed by hand/);
});
