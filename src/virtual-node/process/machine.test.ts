// What the provider reads from the machine: processes, cgroups, logs and its own state.
import assert from "node:assert/strict";
import { mkdirSync, readdirSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { testScope } from "../../../test/support/scope.ts";
import { Cgroups } from "./linux/cgroups.ts";
import { removeWithMounts } from "./linux/mounts.ts";
import { identify, isAlive } from "./linux/processes.ts";
import { currentLog, keepLogs, readLog } from "./logs.ts";
import { ociSpec } from "./runtime/oci-spec.ts";
import { readRecord, writeRecord } from "./state.ts";

test("a PID is trusted only with its start time and its boot", () => {
  const self = identify(process.pid);
  assert.equal(isAlive(self), true);
  assert.equal(isAlive({ ...self, startTicks: self.startTicks - 1 }), false);
  assert.equal(isAlive({ ...self, bootId: "earlier" }), false);
});

test("cgroup version 2's files are read", async (t) => {
  const root = testScope(t).tempDir();
  mkdirSync(join(root, "c"));
  const files = {
    "cgroup.controllers": "cpuset cpu io\n",
    "c/cpu.stat": "usage_usec 12\nuser_usec 5\n",
    "c/memory.current": "1000\n",
    "c/memory.stat": "active_file 1\ninactive_file 300\n",
    "c/memory.events": "oom 1\noom_kill 1\noom_group_kill 0\n",
  };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(root, name), text);
  const cgroups = new Cgroups(root);
  assert.deepEqual(await cgroups.usage("/c"), { cpuNanoseconds: 12_000, workingSetBytes: 700 });
  assert.deepEqual(cgroups.controllers, ["cpu"]);
  assert.deepEqual([await cgroups.ranOutOfMemory("/c"), await cgroups.ranOutOfMemory("/gone")], [true, false]);
});

test("under cgroup version 2, the runtime is asked only for what the kernel has", (t) => {
  const root = testScope(t).tempDir();
  mkdirSync(join(root, "init.scope"));
  function resources(controllers, file, limits) {
    writeFileSync(join(root, "cgroup.controllers"), controllers);
    writeFileSync(join(root, "init.scope", file), "max");
    const launch = {
      pod: { spec: {} },
      container: { resources: { limits } },
      image: {},
      env: [],
      mounts: [],
      network: {},
    };
    const { linux } = ociSpec(launch, { cgroups: new Cgroups(root), available: 0n });
    return [linux.resources.cpu?.quota, linux.resources.memory, "cpu" in linux.resources];
  }
  assert.deepEqual(resources("memory\n", "memory.max", { memory: "1Ki" }), [
    undefined,
    { limit: 1024, swap: undefined },
    false,
  ]);
  assert.deepEqual(resources("cpu memory\n", "memory.swap.max", { memory: "1Ki", cpu: "500m" }), [
    50_000,
    { limit: 1024, swap: 1024 },
    true,
  ]);
});

test("a tree that is deeper than a path can name is removed, and what it links to is not", async (t) => {
  const dir = testScope(t).tempDir();
  const deep = `${"x".repeat(200)}/`.repeat(12);
  for (const name of ["tree", "rest"]) mkdirSync(join(dir, name, deep), { recursive: true });
  symlinkSync(dir, join(dir, "rest", deep, "link"));
  renameSync(join(dir, "rest"), join(dir, "tree", deep, "rest"));
  writeFileSync(join(dir, "kept"), "");
  await removeWithMounts(join(dir, "tree"));
  assert.deepEqual(readdirSync(dir), ["kept"]);
});

test("a log is read across its files, with any bytes, from a time or a tail", async (t) => {
  const folder = testScope(t).tempDir();
  const at = (second) => `2026-01-01T00:00:0${second}.000000001`;
  function replaceLog(text) {
    writeFileSync(join(folder, "next"), text, "latin1");
    renameSync(join(folder, "next"), currentLog(folder));
    keepLogs(folder, 2);
  }
  replaceLog(`${at(0)}+00:00 stdout F dropped\n`);
  replaceLog(`${at(1)}+00:00 stdout F \xff\r\n\0\0damage\n${at(2)}+00:00 stderr P two \n`);
  replaceLog(`${at(3)}+00:00 stderr F parts\n${at(4)}+00:00 stdout F \n${at(5)}+00:00 stdout F unfinis`);
  const source = { folder, maxFiles: 2, hasEnded: () => true };
  const read = async (options) => (await buffer(readLog(source, options, t.signal))).toString("latin1");

  assert.equal(await read({ follow: true }), "\xff\r\ntwo parts\n\n");
  assert.deepEqual(await Promise.all([0, 1, 3].map((tailLines) => read({ tailLines }))), ["", "\n", "two parts\n\n"]);
  assert.equal(
    await read({ since: Date.parse("2026-01-01T00:00:02Z"), timestamps: true }),
    `${at(2)}Z two parts\n${at(4)}Z \n`,
  );
});

test("a pod's state is read back, and a damaged or newer one is told apart", async (t) => {
  const path = join(testScope(t).tempDir(), "state.json");
  assert.equal(await readRecord(path), "missing");
  const record = { isolation: "host", startTime: 1, containers: new Map([["constructor", { step: "Pulled" }]]) };
  await writeRecord(path, record);
  assert.deepEqual(await readRecord(path), record);
  for (const text of ["", "null", "{", '{"formatVersion":1}', "[".repeat(1e6)]) {
    writeFileSync(path, text);
    assert.equal(await readRecord(path), "corrupt");
  }
  writeFileSync(path, '{"formatVersion":2}');
  await assert.rejects(readRecord(path), /has format 2/);
});
