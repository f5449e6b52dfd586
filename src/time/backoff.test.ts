import assert from "node:assert/strict";
import { test } from "node:test";
import { retry } from "./backoff.ts";

const backoff = { initialMs: 1, maxMs: 1 };

test("retry rejects with the last error when its attempts are used", async () => {
  const fail = (attempt) => Promise.reject(new Error(`try ${attempt}`));
  await assert.rejects(retry(fail, { backoff, attempts: 3 }), /try 3/);
});

test("a stop during a try that fails is still a stop", async () => {
  const stop = new AbortController();
  async function fail() {
    stop.abort();
    throw new Error("unreachable");
  }
  await assert.rejects(retry(fail, { backoff, signal: stop.signal }), (error) => error === stop.signal.reason);
});
