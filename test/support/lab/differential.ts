// Seeded comparisons of the fast path with containerd's own pull, on two real containerds.
import assert from "node:assert/strict";
import { startFaultProxy } from "../fault-proxy.ts";
import { image } from "../image.ts";
import { layerStack } from "../layer-stacks.ts";
import { quirkyRegistry } from "../registry-quirks.ts";
import { startRegistry } from "../registry.ts";
import { startContainerd } from "./containerd.ts";
import { lookInto, openFastPath } from "./runtime.ts";

export async function startPair(scope) {
  const [registry, ...nodes] = await Promise.all([
    startRegistry(scope),
    ...["ours", "theirs"].map((name) => startContainerd(scope, { name })),
  ]);
  const [ours, theirs] = await Promise.all(nodes.map((node) => lookInto(scope, node)));
  const fast = openFastPath(scope, nodes[0], { registry: { rangeBytes: 64 << 10 } });
  const pullBoth = (name) => Promise.allSettled([fast.pull(name), theirs.pull(name)]);
  const said = (outcomes) => outcomes.map(({ reason }) => reason?.message ?? "pulled").join(" | ");

  return {
    /** Gives how we pulled the stack, or `failed` if containerd has no tree to compare with. */
    async compareTrees(seed) {
      const stack = layerStack(seed);
      const name = await registry.push(`stack:${seed}`, image(stack));
      const outcomes = await pullBoth(name);
      // containerd refuses some stacks that the specification allows, such as a directory over a lower layer's file.
      if (outcomes[1].status === "rejected") return "failed";
      assert.equal(outcomes[0].status, "fulfilled", `seed ${seed}: ${said(outcomes)}`);
      const [tree, expected] = await Promise.all([ours.tree(name), theirs.tree(name)]);
      assert.deepEqual({ seed, tree }, { seed, tree: expected });
      return outcomes[0].value.method;
    },

    /** Gives how we pulled from the registry, or `failed`. */
    async compareOutcomes(seed) {
      const [front, storage] = await Promise.all([0, 1].map(() => startFaultProxy(scope, registry.host)));
      const { manifest, id, quirks } = quirkyRegistry(seed, front, storage);
      const name = front.through(await registry.push(`quirks-${seed}:v1`, manifest));
      const outcomes = await pullBoth(name);
      for (const proxy of [front, storage]) proxy.stop();
      const context = `seed ${seed} (${quirks.join("; ")}): ${said(outcomes)}`;
      assert.equal(outcomes[0].status, outcomes[1].status, context);
      if (outcomes[0].status === "rejected") return "failed";
      assert.deepEqual([outcomes[0].value.id, outcomes[1].value], [id, id], context);
      return outcomes[0].value.method;
    },
  };
}

/** Runs `compare` for `count` seeds, and counts its results. Most must have taken the fast path, or little was compared. */
export async function compareSeeds(t, compare, first, count) {
  const counts = { stream: 0, runtime: 0, failed: 0 };
  for (let seed = first; seed < first + count; seed++) counts[await compare(seed)]++;
  t.diagnostic(JSON.stringify(counts));
  assert.ok(counts.stream >= count / 2, JSON.stringify(counts));
}
