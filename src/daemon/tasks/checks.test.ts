import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { systemClock } from "../../time/clock.ts";
import { measureHost, runChecks } from "./checks.ts";

const { signal } = new AbortController();

test("each item above its limit is named, and one that cannot be seen is handed back", async () => {
  const usage = { cpu: { percent: 80.2, maxPercent: 80 }, mem: { percent: 80, maxPercent: 80 } };
  const measure = async (item) => usage[item];
  const message = "cpu is 81% used, above the limit of 80%";
  await assert.rejects(runChecks(["cpu", "mem", "disk", "cpu"], measure, signal), { message });
  assert.deepEqual(await runChecks(["mem", "disk"], measure, signal), ["disk"]);
});

test("memory in the page cache counts as free", async () => {
  const { percent } = await measureHost({}, systemClock)("mem", signal);
  const meminfo = readFileSync("/proc/meminfo", "utf8");
  const [total, available] = ["MemTotal", "MemAvailable"].map((key) => Number(meminfo.match(`${key}: +(\\d+)`)[1]));
  assert.ok(Math.abs(percent - 100 * (1 - available / total)) < 5);
});

test("a busy processor shows as use", async () => {
  const spinning = {
    after(_ms, callback) {
      const { user } = process.cpuUsage();
      while (process.cpuUsage().user - user < 100_000);
      setImmediate(() => callback());
      return () => {};
    },
  };
  const { percent, maxPercent } = await measureHost({}, spinning)("cpu", signal);
  assert.ok(percent > 0 && percent <= 100, `${percent}`);
  assert.equal(maxPercent, 80);
});
