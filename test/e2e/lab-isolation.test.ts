import assert from "node:assert/strict";
import { existsSync, globSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { describe, test } from "node:test";
import { attempt, start } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { needsRoot, projectRoot } from "../support/tools.ts";
import { until } from "../support/wait.ts";

/** A file that starts containerd in the lab, prints where the lab is, and then runs `body`. */
function labFile(scope, body) {
  const file = join(scope.tempDir(), "inner.test.mjs");
  const support = join(projectRoot, "test/support");
  writeFileSync(
    file,
    `import fs from "node:fs";
     import os from "node:os";
     import { test } from "node:test";
     import { startContainerd } from "${support}/lab/containerd.ts";
     import { isolate } from "${support}/lab/isolate.ts";
     import { Scope } from "${support}/scope.ts";
     await isolate();
     const containerd = await startContainerd(new Scope());
     const marker = "/etc/" + process.env.NODEIMAGE_LAB.split("/").pop();
     fs.writeFileSync(marker, "");
     fs.mkdirSync(fs.globSync("/sys/fs/cgroup/{pids,init}")[0] + "/left-over");
     console.log("lab=" + process.env.NODEIMAGE_LAB, "links=" + Object.keys(os.networkInterfaces()) + ";");
     ${body}`,
  );
  return file;
}

function assertNothingLeft(output) {
  const [, scratch] = output.match(/lab=(\S+) links=lo;/) ?? assert.fail(output);
  const name = basename(scratch);
  assert.deepEqual([scratch, `/etc/${name}`].filter(existsSync), []);
  const ownCgroups = readFileSync("/proc/self/cgroup", "utf8").match(/\/.*/g);
  assert.deepEqual(globSync(ownCgroups.map((path) => join("/sys/fs/cgroup/{.,*}", path, name))), []);
}

describe("the lab", { ...needsRoot, concurrency: true }, () => {
  const env = { NODE_TEST_CONTEXT: undefined };

  test("reports a file's results and exit code, and leaves nothing behind", async (t) => {
    const body = `test("good", () => containerd.ctr("version"));
                  test("bad", async () => { await containerd.stop(); throw new Error("on purpose"); });`;
    const file = labFile(testScope(t), body);
    const { code, stdout } = await attempt("node", ["--test", "--test-reporter=tap", file], { env });
    assert.match(stdout, /^ok 1 - good[^]*^not ok 2 - bad/m);
    assert.equal(code, 1);
    assertNothingLeft(stdout);
  });

  test("skips visibly without root, but fails in CI", async (t) => {
    const file = join(testScope(t).tempDir(), "inner.test.mjs");
    // tools.ts looks at the user when it is loaded, and another user may be unable to read the project.
    writeFileSync(
      file,
      `process.getuid = () => 1000;
       const { isolate } = await import("${projectRoot}/test/support/lab/isolate.ts");
       await isolate();
       throw new Error("went on");`,
    );
    const runWith = (CI) => attempt("node", ["--test", "--test-reporter=tap", file], { env: { ...env, CI } });
    const [local, ci] = await Promise.all([runWith(undefined), runWith("true")]);
    assert.match(local.stdout, /# SKIP needs root/);
    assert.match(ci.stdout, /the lab needs root/);
    assert.deepEqual([local.code, ci.code], [0, 1]);
  });

  test("leaves nothing behind when it is interrupted", async (t) => {
    const scope = testScope(t);
    const program = start(scope, "node", [labFile(scope, "")], { env });
    await until("the lab to start", () => program.stdout.includes("lab=") || assert.fail(program.stderr));
    assert.notEqual(await program.stop("SIGINT"), 0);
    assertNothingLeft(program.stdout);
  });
});
