import { test } from "node:test";
import { startContainerd } from "../support/lab/containerd.ts";
import { isolate } from "../support/lab/isolate.ts";
import { killDuringHandOver } from "../support/lab/kills.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";

await isolate();

test("100 pulls that are killed during the hand-over leave no partial image and nothing behind", async (t) => {
  const scope = testScope(t);
  const [containerd, registry] = await Promise.all([startContainerd(scope), startRegistry(scope)]);
  await killDuringHandOver(
    scope,
    { containerd, registry },
    Array.from({ length: 100 }, (_, index) => 100 + index),
  );
});
