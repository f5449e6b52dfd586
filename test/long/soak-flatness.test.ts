// The soak's probe and rule, on processes whose leaks are known.
import assert from "node:assert/strict";
import { test } from "node:test";
import { start } from "../support/process.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";
import { judgeGrowth } from "./soak/flatness.ts";
import { measure, probeEnv } from "./soak/usage.ts";

const cases = [
  ["only makes garbage", "Array.from({ length: 1e5 }, () => ({}))", []],
  ["keeps objects", "kept.push(Array.from({ length: 2000 }, () => ({})))", ["heap"]],
  ["keeps buffers", "kept.push(Buffer.alloc(1 << 17))", ["heap"]],
  ["keeps much memory", "kept.push(Buffer.alloc(3 << 20, 1))", ["heap", "rss"]],
  ["leaves files open", "fs.openSync('/dev/null')", ["files"]],
];

for (const [what, work, expected] of cases) {
  test(`a process that ${what} is found to leak ${expected.join(" and ") || "nothing"}`, async (t) => {
    const script = `const kept = []; process.on("SIGUSR2", () => ${work}); setInterval(() => {}, 1e6); console.log("up")`;
    const program = start(testScope(t), process.execPath, ["-e", script], { env: probeEnv });
    await until("the process to start", () => program.stdout.includes("up"));
    const samples = [];
    while (samples.length < 24) samples.push(await measure(program));
    const { leaks, summary } = judgeGrowth(samples);
    assert.deepEqual(
      leaks.map((leak) => leak.split(" ")[0]),
      expected,
      summary,
    );
  });
}
