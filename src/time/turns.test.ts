import assert from "node:assert/strict";
import { test } from "node:test";
import { Turns } from "./turns.ts";

test("work waits for the turn before it, even one that fails, and not for another key's", async () => {
  const turns = new Turns();
  const gate = Promise.withResolvers();
  const ran = [];
  const first = turns.take("a", () => gate.promise);
  const second = turns.take("a", async () => ran.push("a"));
  await turns.take("b", async () => ran.push("b"));
  assert.deepEqual(ran, ["b"]);

  gate.reject(new Error("failed"));
  await assert.rejects(first, /failed/);
  await second;
  assert.deepEqual(ran, ["b", "a"]);
});
