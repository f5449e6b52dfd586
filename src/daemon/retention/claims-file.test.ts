import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { testScope } from "../../../test/support/scope.ts";
import { ClaimsFile } from "./claims-file.ts";

const claims = [{ name: "r.test/app:v1", retainers: [], pin: true, images: [] }];

async function saved(t) {
  const dataDir = join(testScope(t).tempDir(), "données de nœud");
  const file = new ClaimsFile(dataDir, "node", "containerd");
  await file.save(claims);
  return { dataDir, file };
}

test("claims hold for the store that they were made in", async (t) => {
  const { dataDir } = await saved(t);
  assert.deepEqual(await new ClaimsFile(dataDir, "node", "cri").read(), claims);
  assert.deepEqual(await new ClaimsFile(dataDir, "node", "native").read(), []);
});

test("a BOM and CRLF change nothing", async (t) => {
  const { file } = await saved(t);
  writeFileSync(file.path, `\uFEFF${readFileSync(file.path, "utf8").replace("\n", "\r\n")}`);
  assert.deepEqual(await file.read(), claims);
});

for (const [text, message] of [
  ['{"formatVersion":2,"other":1}', /has format 2.*Upgrade/],
  ['{"formatVersion":1,"claims":[{}]}', /is damaged.*name/],
  ["", /is damaged/],
]) {
  test(`${text || "an empty file"} is refused untouched`, async (t) => {
    const { file } = await saved(t);
    writeFileSync(file.path, text);
    await assert.rejects(file.read(), message);
    assert.equal(readFileSync(file.path, "utf8"), text);
  });
}
