// The fast path against containerd's own pull.
import { test } from "node:test";
import { compareSeeds, startPair } from "../support/lab/differential.ts";
import { isolate } from "../support/lab/isolate.ts";
import { testScope } from "../support/scope.ts";

await isolate();

const { compareTrees, compareOutcomes } = await startPair(testScope());

test("300 generated layer stacks give the tree that containerd gives", (t) => compareSeeds(t, compareTrees, 100, 300));

test("300 generated registries give the outcome that containerd has", (t) =>
  compareSeeds(t, compareOutcomes, 100, 300));
