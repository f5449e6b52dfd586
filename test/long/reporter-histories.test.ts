import { test } from "node:test";
import { startCluster } from "../support/cluster.ts";
import { playHistory } from "../support/fleet-history.ts";
import { startEdge } from "../support/fleet.ts";
import { testScope } from "../support/scope.ts";

const scope = testScope();
const [hub, edge] = await Promise.all([startCluster(scope), startEdge(scope)]);
const seeds = process.env.SEEDS?.split(",").map(Number) ?? Array.from({ length: 12 }, (_, index) => 100 + index);

for (const seed of seeds) {
  test(`the hub equals the cluster after history ${seed}, in which both API servers restart`, (t) =>
    playHistory(testScope(t), { hub, edge, seed, steps: 200, restarts: [hub, edge] }));
}
