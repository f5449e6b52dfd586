import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { run, start } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { projectRoot } from "../support/tools.ts";
import { until } from "../support/wait.ts";

/** In a process group of its own, as in a terminal, and with a temporary folder of its own. */
function startDemo(t) {
  const scope = testScope(t);
  const TMPDIR = scope.tempDir();
  const demo = start(scope, process.execPath, [join(projectRoot, "demo/main.ts")], { detached: true, env: { TMPDIR } });
  scope.defer(() => demo.stop());
  return Object.assign(demo, {
    async printed(text) {
      await until(text, () => demo.stdout.includes(text) || demo.child.exitCode !== null, { timeoutMs: 200_000 });
      assert.ok(demo.stdout.includes(text), demo.stdout + demo.stderr);
    },
    /** `target` is the demo's process or, negated, its group. */
    async endsCleanly(target, signal) {
      assert.ok(groupMembers(demo.pid).length > 1);
      process.kill(target, signal);
      assert.equal(await demo.exited, 0, demo.stderr);
      await until("its programs to end", () => groupMembers(demo.pid).length === 0);
      assert.deepEqual(readdirSync(TMPDIR), []);
    },
  });
}

function groupMembers(group) {
  return readdirSync("/proc").filter((pid) => {
    try {
      const [state, , processGroup] = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1).split(" ");
      return state !== "Z" && Number(processGroup) === group;
    } catch {
      return false;
    }
  });
}

test("the demo shows a rollout, a failure and two jobs, its commands work, and Ctrl-C leaves nothing", async (t) => {
  const demo = startDemo(t);
  await demo.printed("Press Ctrl-C");
  const [, cache, job, failingJob] = demo.stdout.split(/^== /m);
  assert.match(cache, /tools\/etcd:v1 +Waiting/);
  assert.match(cache, /Pulling +█+░+ +\d+%/);
  assert.match(cache, /^tools +2 +3 +2 +0 +0 +0 +False/m);
  const [last, bytes] = cache.split("$ kubectl get").slice(-2);
  const [fromRegistry, fromPeers] = bytes.match(/\d+/g).map(Number);
  assert.ok(fromPeers > fromRegistry && fromRegistry > 0, bytes);
  assert.match(last, /^tools +2 +3 +0 +3 +0 +0 +True/m);
  assert.equal(last.match(/Succeeded +█+ 100%/g).length, 6);
  assert.match(last, /worker-3 .*tools\/crane:v2 +Failed +NotFound/);
  assert.match(job, /^release +Successful +3 +0 +3 +0/m);
  assert.match(failingJob, /^typo +Failed +3 +0 +0 +2 .*above the tolerance/m);

  const commands = failingJob.match(/^ {2}\w.*$/gm).join("\n");
  const output = await run("bash", ["-ec", commands], { env: { HOME: testScope(t).tempDir() } });
  assert.match(output, /tools condition met/);
  assert.match(output, /^Downloaded: .* from peers, which saved \d+%\.\nDisk: these images take/m);
  assert.match(output, /crane:v2 is missing on 3 nodes: worker-1, worker-2, worker-3/);
  assert.match(output, /^worker-1 +Wanted +ImageCache\/tools/m);
  assert.match(cache, /Pulling .*B\/s from (the registry|peers), .*waiting for /);
  await demo.endsCleanly(-Number(demo.pid), "SIGINT");
});

test("a demo that is stopped while it starts leaves nothing", async (t) => {
  const demo = startDemo(t);
  await until("etcd to start", () => groupMembers(demo.pid).length > 2);
  await demo.endsCleanly(demo.pid, "SIGTERM");
});
