// The launcher under each common /bin/sh, with shell scripts for releases.
import assert from "node:assert/strict";
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { attempt, start } from "../../../test/support/process.ts";
import { testScope } from "../../../test/support/scope.ts";
import { toolFile } from "../../../test/support/tools.ts";
import { until } from "../../../test/support/wait.ts";
import { HostDir } from "./host-dir.ts";
import { launcherScript } from "./launcher.ts";
import { beginTrial, isTrialOpen, passTrial, readVerdict } from "./trial.ts";

const shells = { sh: ["sh"], bash: ["bash", "--posix"], busybox: [toolFile("debian/bin/busybox"), "sh"] };
const serves = "trap 'echo stopped; exit 0' TERM; echo ready; while :; do sleep 0.1; done";

describe("the launcher", { concurrency: true }, () => {
  for (const [name, [shell, ...flags]] of Object.entries(shells)) {
    /** With a second script, a switch to it has been prepared. */
    async function installed(t, old, next?, seconds = 100) {
      const scope = testScope(t);
      const host = new HostDir(join(scope.tempDir(), "d é"));
      for (const [version, script] of Object.entries({ old, next })) {
        mkdirSync(host.path("versions", version, "bin"), { recursive: true });
        writeFileSync(host.path("versions", version, "bin/node"), `#!/bin/sh\nshift\n${script}\n`, { mode: 0o755 });
      }
      symlinkSync(host.linkTo("old"), host.path("current"));
      writeFileSync(host.path("launcher"), launcherScript);
      const trial = { id: "1", from: "old", to: "next", attempt: 1, startSeconds: seconds, proveSeconds: 0 };
      if (next) await beginTrial(host, trial);
      const command = [...flags, host.path("launcher")];
      return {
        host,
        run: (...args) => attempt(shell, [...command, ...args]),
        async serve() {
          const launcher = start(scope, shell, [...command, "daemon"]);
          scope.defer(() => launcher.stop());
          await until("the agent to start", () => launcher.stdout.includes("ready"));
          return launcher;
        },
      };
    }

    test(`${name}: passes arguments on, and ends as its agent does`, async (t) => {
      const { run } = await installed(t, 'printf "[%s]" "$@"; exit 7');
      assert.deepEqual(await run("daemon", "a b", "", "*"), { code: 7, stdout: "[daemon][a b][][*]", stderr: "" });
    });

    test(`${name}: runs one agent at a time, but any other command`, async (t) => {
      const { run, serve } = await installed(t, `[ "$1" = status ] && exit 5; ${serves}`);
      const launcher = await serve();
      assert.match((await run("daemon")).stderr, /is an agent running from it/);
      assert.equal((await run("status")).code, 5);
      assert.deepEqual([await launcher.stop(), launcher.stdout], [0, "ready\nstopped\n"]);
    });

    test(`${name}: SIGTERM during a trial decides nothing`, async (t) => {
      const { host, serve } = await installed(t, "exit 9", serves);
      assert.equal(await (await serve()).stop(), 0);
      assert.deepEqual([await host.currentVersion(), await isTrialOpen(host)], ["next", true]);
    });

    test(`${name}: a version that has passed is not rolled back`, async (t) => {
      const { host, serve, run } = await installed(t, "exit 9", `[ "$1" = node ] && exit 4; ${serves}`);
      const launcher = await serve();
      await passTrial(host);
      await launcher.stop();
      assert.deepEqual([(await run("node")).code, await host.currentVersion()], [4, "next"]);
    });

    for (const [script, reason, seconds] of [
      ["exit 0", "ended with exit code 0", 100],
      ["sleep 2; exit 3", "ended with exit code 3", 100],
      ["trap '' TERM; exec sleep 1000", "did not prove itself within 1 s", -4],
    ]) {
      test(`${name}: goes back from a version that ${reason}`, async (t) => {
        const { host, run } = await installed(t, "exit 9", script, seconds);
        assert.equal((await run("daemon")).code, 9);
        assert.equal((await readVerdict(host)).reason, reason);
        await assert.rejects(passTrial(host), /ENOENT/);
      });
    }

    test(`${name}: goes back from a version that keeps taking the launcher down`, async (t) => {
      const { run } = await installed(t, "exit 9", 'kill -KILL "$NODEIMAGE_LAUNCHER"');
      const codes = [];
      while (codes.length < 4) codes.push((await run("daemon")).code);
      assert.deepEqual(codes, ["SIGKILL", "SIGKILL", "SIGKILL", 9]);
    });

    test(`${name}: goes back when it can write no file`, async (t) => {
      const { host, run } = await installed(t, "exit 9", serves);
      for (const file of ["starts", "reason"]) symlinkSync("/dev/full", host.path("trial", file));
      assert.deepEqual([(await run("daemon")).code, await host.currentVersion()], [9, "old"]);
    });
  }
});
