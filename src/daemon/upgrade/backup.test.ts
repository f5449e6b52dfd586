import assert from "node:assert/strict";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { testScope } from "../../../test/support/scope.ts";
import { podRecords } from "../../virtual-node/process/record-files.ts";
import { backUpState, restoreState } from "./backup.ts";
import { HostDir } from "./host-dir.ts";

const record = (startTime, formatVersion = 1) =>
  JSON.stringify({ formatVersion, isolation: "host", startTime, containers: [] });

test("a restore replaces only what this version cannot read, and keeps a copy of that", async (t) => {
  const dir = testScope(t).tempDir();
  const host = new HostDir(dir);
  const list = () => podRecords(dir);
  const file = (pod) => join(dir, "pods", pod, "state.json");
  function write(pod, content) {
    mkdirSync(join(dir, "pods", pod), { recursive: true });
    writeFileSync(file(pod), content);
  }
  for (const pod of ["moved-on", "migrated", "damaged", "lost", "deleted"]) write(pod, record(1));
  await backUpState(host, list);

  write("moved-on", record(2));
  write("migrated", record(2, 2));
  write("damaged", "{");
  rmSync(file("lost"));
  rmSync(join(dir, "pods/deleted"), { recursive: true });
  write("new", record(3));
  write("new-format", record(3, 2));
  await restoreState(host, list);

  const pods = readdirSync(join(dir, "pods")).map((pod) => [
    pod,
    existsSync(file(pod)) && readFileSync(file(pod), "utf8"),
  ]);
  assert.deepEqual(Object.fromEntries(pods), {
    "moved-on": record(2),
    migrated: record(1),
    damaged: record(1),
    lost: record(1),
    new: record(3),
    "new-format": false,
  });
  const { files } = JSON.parse(readFileSync(host.path("displaced"), "utf8"));
  assert.equal(atob(files[file("new-format")]), record(3, 2));

  write("migrated", record(4, 2));
  assert.deepEqual(await restoreState(host, list), [], "a backup is used once");
});
