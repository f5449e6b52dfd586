import { test } from "node:test";
import { startClusterPair } from "../support/cluster-pair.ts";
import { runInterruptedJob } from "../support/interrupted-job.ts";
import { testScope } from "../support/scope.ts";

// Whether the server acts on a write before the kill lands differs from round to round.
const names = Array.from({ length: Number(process.env.ROUNDS ?? 5) }, (_, round) => `round-${round}`);
const pair = await startClusterPair(testScope(), { proxied: names });

for (const nodeName of names) {
  test(`a remote node that is killed at each of its writes neither repeats nor orphans a pod, ${nodeName}`, (t) =>
    runInterruptedJob(testScope(t), pair, { nodeName, fault: "kill" }));
}
