import assert from "node:assert/strict";
import { mkdirSync, readdirSync, readFileSync, readlinkSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { describe, test } from "node:test";
import { version } from "../../src/cli/version.ts";
import { HostDir } from "../../src/daemon/upgrade/host-dir.ts";
import { beginTrial, isTrialOpen } from "../../src/daemon/upgrade/trial.ts";
import { tryLock } from "../../src/linux/syscalls.ts";
import { attempt, run } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { nodeimage } from "../support/tools.ts";

const install = (dir, ...args) => attempt(process.execPath, [nodeimage, "host", "install", "--dir", dir, ...args]);

describe("nodeimage host install", { concurrency: true }, () => {
  test("lays out an agent that needs nothing outside its folder, and repairs it when run again", async (t) => {
    const parent = testScope(t).tempDir();
    const dir = join(parent, "l agent é 100%");
    const unit = () => readFileSync(join(dir, "nodeimage.service"), "utf8");
    const first = await install(dir, "--", "daemon", "--kubeconfig", "/a b/$c");
    assert.ok(first.stdout.includes(`systemctl enable --now '${dir}/nodeimage.service'`), first.stderr);
    assert.deepEqual(readdirSync(dir), ["current", "install.json", "nodeimage.service", "run", "versions"]);
    assert.equal(readlinkSync(join(dir, "current")), `versions/${version}`);
    const line = `ExecStart="${parent}/l agent é 100%%/run" daemon --kubeconfig "/a b/$$c"`;
    for (const expected of [line, "KillMode=process"]) assert.ok(unit().split("\n").includes(expected), unit());

    rmSync(join(dir, "current/dist/nodeimage.js"));
    rmSync(join(dir, "run"));
    assert.equal(JSON.parse((await install(dir, "-o", "json")).stdout).version, version);
    assert.ok(unit().includes(line));
    // This command loads the native binding too.
    assert.match(await run(join(dir, "run"), ["pull", "--help"], { env: { PATH: "/usr/bin:/bin" } }), /Usage/);
    const loaded = "process.report.getReport().sharedObjects.join('\\n')";
    for (const path of (await run(join(dir, "current/bin/node"), ["-p", loaded])).trim().split("\n")) {
      assert.ok(path.startsWith(dir) || /^(\/usr)?\/lib|^linux-/.test(path), path);
    }
  });

  test("takes over from other versions, but not in the middle of a running upgrade", async (t) => {
    const host = new HostDir(testScope(t).tempDir());
    writeFileSync(host.path("format"), '\uFEFF{"formatVersion": 1}\r\n');
    for (const each of ["a", "b", "c"]) mkdirSync(host.path("versions", each), { recursive: true });
    symlinkSync("versions/b", host.path("current"));
    await beginTrial(host, { id: "1", from: "b", to: "c", attempt: 1, startSeconds: 1, proveSeconds: 1 });
    {
      await using asLauncher = await open(host.root);
      assert.ok(tryLock(asLauncher.fd));
      assert.match((await install(host.root)).stderr, /is in an upgrade: wait for its end, or stop the agent/);
    }
    assert.equal((await install(host.root)).code, 0);
    assert.deepEqual(readdirSync(host.path("versions")), [version, "b"]);
    assert.equal(await isTrialOpen(host), false);
    assert.equal(await run(host.path("launcher"), ["--version"]), `${version}\n`);
  });

  for (const [file, content, message] of [
    [
      "install.json",
      '{"formatVersion":2}',
      /install.json has format 2, and this release reads up to 1. Upgrade nodeimage\n$/,
    ],
    ["install.json", "{", /install.json is damaged/],
    ["install.json", " ".repeat(1 << 20), /install.json is damaged \(it is larger than 65536 bytes/],
    ["run", "another program's", /has "run" but no install.json/],
  ]) {
    test(`leaves a folder untouched: ${message.source}`, async (t) => {
      const dir = testScope(t).tempDir();
      writeFileSync(join(dir, file), content);
      const { code, stderr } = await install(dir);
      assert.match(stderr, message);
      assert.deepEqual([code, readdirSync(dir), readFileSync(join(dir, file), "utf8")], [1, [file], content]);
    });
  }

  test("refuses what systemd could not start", async (t) => {
    const dir = testScope(t).tempDir();
    assert.match((await install(join(dir, 'a"b'))).stderr, /no quote or backslash/);
    assert.match((await install(dir, "--", "status")).stderr, /"daemon" or "node", not "status"/);
    assert.deepEqual(readdirSync(dir), []);
  });
});
