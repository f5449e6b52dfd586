import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { z } from "zod";
import { testScope } from "../../test/support/scope.ts";
import { DamagedFile, NewerFormat, readStored, storedText } from "./stored.ts";

function read(t, text) {
  const path = join(testScope(t).tempDir(), "état du nœud.json");
  if (text !== undefined) writeFileSync(path, text);
  const options = { formatVersion: 2, name: "the state", maxBytes: 100, advice: "Restore it" };
  return readStored(path, z.object({ count: z.int() }), options);
}

test("this format and an earlier one are read, also with a BOM and CRLF", async (t) => {
  assert.equal(await read(t, undefined), undefined);
  assert.deepEqual(await read(t, storedText(2, { count: 3 })), { count: 3 });
  assert.deepEqual(await read(t, `\uFEFF${storedText(1, { count: 3 }).replace("\n", "\r\n")}`), { count: 3 });
});

for (const [text, kind, message] of [
  [storedText(3, { count: "other" }), NewerFormat, /^the state has format 3, and this release reads up to 2/],
  ["", DamagedFile, /^the state is damaged \(it is empty\)\. Restore it$/],
  ["hunter2", DamagedFile, /^the state is damaged \(it is not JSON\)\. Restore it$/],
  ["null", DamagedFile, /the document: .*expected object/],
  ['{"count":3}', DamagedFile, /formatVersion: /],
  [storedText(0, { count: 3 }), DamagedFile, /formatVersion: /],
  [storedText(2), DamagedFile, /count: /],
  [storedText(2, { count: 3 }).padEnd(101), DamagedFile, /larger than 100 bytes/],
]) {
  test(`${text.trim() || "an empty file"} is refused: ${message.source}`, async (t) => {
    await assert.rejects(read(t, text), (error) => error instanceof kind && message.test(error.message));
  });
}
