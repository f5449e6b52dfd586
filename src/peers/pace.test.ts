import assert from "node:assert/strict";
import { test } from "node:test";
import { fairBytesPerSecond, tickMs } from "./pace.ts";
import { registry, Sources } from "./sources.ts";

/** Runs a pull whose sources have these rates, in MB/s. Gives the seconds spent on each, and the last one used. */
function simulate(rates, { seconds = 600, owed = fairBytesPerSecond, bytesLeft = 1e10 } = {}) {
  const sources = new Sources(Object.keys(rates).filter((name) => name !== "registry"));
  const current = () => (sources.pick(undefined) === registry ? "registry" : sources.pick(undefined));
  const spent = {};
  for (let ms = 0; ms < 1000 * seconds; ms += tickMs) {
    spent[current()] = (spent[current()] ?? 0) + tickMs / 1000;
    sources.tick({ bytes: rates[current()] * 1000 * tickMs, owed, bytesLeft });
  }
  return { spent, last: current() };
}

test("a source at a fair rate is never raced", () => {
  assert.deepEqual(simulate({ a: 6, b: 500, registry: 500 }).spent, { a: 600 });
});

test("a source that trickles loses its place to the next within seconds, and the registry comes last", () => {
  assert.deepEqual(simulate({ a: 0.02, b: 50, registry: 500 }).spent, { a: 3, b: 597 });
  assert.deepEqual(simulate({ a: 0.02, b: 0.02, registry: 500 }).spent, { a: 6, b: 2, registry: 592 });
});

test("when the node's own link is the limit, the source stays and trials become rare", () => {
  const { spent, last } = simulate({ a: 1, b: 1, registry: 1.5 }, { seconds: 3600 });
  assert.equal(last, "a");
  assert.ok(spent.registry <= 10, `${spent.registry} s on the registry`);
});

test("a source that only waits for its own source, or a pull that is nearly done, is not raced", () => {
  assert.deepEqual(simulate({ a: 0, registry: 500 }, { owed: 0 }).spent, { a: 600 });
  assert.deepEqual(simulate({ a: 1, registry: 500 }, { bytesLeft: 5e6 }).spent, { a: 600 });
});

test("a source that fails or lacks a blob is passed over", () => {
  const sources = new Sources(["a", "b"]);
  assert.equal(sources.pick(new Set(["a"])), "b");
  sources.failed("a");
  assert.deepEqual([sources.pick(undefined), sources.pick(new Set(["b"]))], ["b", registry]);
});
