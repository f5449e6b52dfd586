import assert from "node:assert/strict";
import { test } from "node:test";
import { formatAge, formatTable } from "./table.ts";

test("columns line up, and no cell can break a line or move the cursor", () => {
  const rows = [
    ["NAME", "REASON", "AGE"],
    ["worker-10", "a\r\nb\x1b[2J", "5s"],
    ["w", "", ""],
  ];
  assert.deepEqual(formatTable(rows), ["NAME        REASON    AGE", "worker-10   a b [2J   5s", "w"]);
});

test("an age loses precision as it grows", () => {
  const since = "2026-01-01T00:00:00Z";
  const expected = { "0s": -5, "119s": 119, "2m": 120, "9m59s": 599, "179m": 10_799, "3h1m": 10_860, "2d1h": 176_400 };
  for (const [text, seconds] of Object.entries(expected)) {
    assert.equal(formatAge(since, Date.parse(since) + seconds * 1000), text);
  }
  assert.equal(formatAge(undefined, 0), "<unknown>");
});
