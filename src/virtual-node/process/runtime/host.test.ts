import assert from "node:assert/strict";
import { mkdirSync, readdirSync, readFileSync, readlinkSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { testScope } from "../../../../test/support/scope.ts";
import { needsRoot } from "../../../../test/support/tools.ts";
import { createLogger } from "../../../telemetry/logger.ts";
import { PodPaths } from "../layout.ts";
import { Host } from "./host.ts";

const host = await Host.open(undefined, createLogger("error"));

/** An image with /bin/box, and /bin/sh as an absolute link to it. */
function unpacked(t) {
  const run = new PodPaths(realpathSync(testScope(t).tempDir())).run("run");
  for (const folder of [join(run.root, "bin"), run.bundle]) mkdirSync(folder, { recursive: true });
  writeFileSync(join(run.root, "bin/box"), "", { mode: 0o755 });
  symlinkSync("/bin/box", join(run.root, "bin/sh"));
  async function configure(more) {
    const env = new Map([["PATH", "/bin"]]);
    await host.configure(run, { pod: { spec: {} }, container: {}, image: {}, args: ["sh"], env, mounts: [], ...more });
    return JSON.parse(readFileSync(join(run.bundle, "process.json"), "utf8"));
  }
  return { root: run.root, configure };
}

test("a command is the image's if it has one, else the host's", async (t) => {
  const { root, configure } = unpacked(t);
  for (const name of ["sh", "/bin/sh", "bin/box"])
    assert.equal((await configure({ args: [name] })).file, join(root, "bin/box"));
  const { file, cwd, env } = await configure({ args: ["env"], image: { WorkingDir: "/app" } });
  assert.deepEqual([file, cwd], ["/usr/bin/env", join(root, "app")]);
  assert.ok(env.PATH.startsWith(`${root}:${root}/bin:`));
});

test("a volume's link is made in the copy, even below an absolute link, and never in another volume", async (t) => {
  const { root, configure } = unpacked(t);
  const [outside, source] = [testScope(t).tempDir(), testScope(t).tempDir()];
  symlinkSync(outside, join(root, "run"));
  await configure({ mounts: [{ source, destination: "/run/data" }] });
  assert.equal(readlinkSync(join(root, outside, "data")), source);

  symlinkSync("/first", join(root, "alias"));
  const mounts = ["/first", "/alias/second"].map((destination) => ({ source, destination }));
  await assert.rejects(configure({ mounts }), /within another/);
  assert.deepEqual([readdirSync(outside), readdirSync(source)], [[], []]);
});

test("a working directory or a PATH in a volume is the volume's, on a second try too", async (t) => {
  const { root, configure } = unpacked(t);
  const source = realpathSync(testScope(t).tempDir());
  writeFileSync(join(source, "tool"), "", { mode: 0o755 });
  const mounts = [{ source, destination: "/data" }];
  const launch = { mounts, container: { workingDir: "/data/work" }, env: new Map([["PATH", "/data"]]), args: ["tool"] };
  for (const { cwd, file } of [await configure(launch), await configure(launch)]) {
    assert.deepEqual([realpathSync(cwd), file], [join(source, "work"), join(root, "data/tool")]);
  }
});

test("an agent that is root refuses an image that names another user", needsRoot, async (t) => {
  await assert.rejects(unpacked(t).configure({ image: { User: "1000" } }), /would run it as root/);
});
