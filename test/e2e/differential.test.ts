// The fast path against containerd's own pull. test/long has more seeds.
import { test } from "node:test";
import { compareSeeds, startPair } from "../support/lab/differential.ts";
import { isolate } from "../support/lab/isolate.ts";
import { testScope } from "../support/scope.ts";

await isolate();

const { compareTrees, compareOutcomes } = await startPair(testScope());

test("8 generated layer stacks give the tree that containerd gives", (t) => compareSeeds(t, compareTrees, 1, 8));

test("8 generated registries give the outcome that containerd has", (t) => compareSeeds(t, compareOutcomes, 1, 8));
