// The native store as the pipeline's target, and reading its layers back.
import { mkdir, rename } from "node:fs/promises";
import { dirname, join } from "node:path";
import { z } from "zod";
import type { Digest } from "../../oci/digest.ts";
import type { Skipped } from "../../oci/layer/attributes.ts";
import { syncDirectory } from "../../linux/durable.ts";
import { exists } from "../../linux/missing.ts";
import { PullError } from "../../oci/pull-error.ts";
import type { WorkerPool } from "../../oci/workers/worker-pool.ts";
import type { ArtifactTarget } from "../pipeline/artifact-tree.ts";
import type { Layout } from "./layout.ts";

export interface StoredLayer {
  /** In overlay format. */
  readonly directory: string;
  readonly whiteouts: string[];
  readonly opaque: string[];
  readonly skipped: Skipped;
}

export const layerFile = z.object({
  whiteouts: z.array(z.string()),
  opaque: z.array(z.string()),
  skipped: z.record(z.string(), z.object({ count: z.int(), example: z.string() })),
});

export async function hasLayer(layout: Layout, chainId: Digest): Promise<boolean> {
  return (await exists(join(layout.layer(chainId), "fs"))) && exists(join(layout.layer(chainId), "layer.json"));
}

/** Topmost first, as an overlay mount lists them. That ignores an opaque root, so the layers under one are left out. */
export async function readLayers(layout: Layout, chain: readonly Digest[]): Promise<StoredLayer[]> {
  const layers: StoredLayer[] = [];
  for (const chainId of chain.toReversed()) {
    const notes = await layout.readJson(join(layout.layer(chainId), "layer.json"), layerFile);
    if (!notes) throw new PullError("PullFailed", `layer ${chainId} has gone from the store`);
    layers.push({ directory: join(layout.layer(chainId), "fs"), ...notes });
    if (notes.opaque.includes("")) break;
  }
  return layers;
}

export function layerTarget(layout: Layout, workers: WorkerPool): ArtifactTarget {
  return {
    keepsBlobs: true,
    hasLayer: (chainId) => hasLayer(layout, chainId),
    layerDirectory: async (chainId) => join(layout.layer(chainId), "fs"),
    findBlob: async ({ digest }) => ((await exists(layout.blob(digest))) ? layout.blob(digest) : undefined),
    keepBlob: ({ digest }, path) => moveIntoPlace(path, layout.blob(digest)),
    async commitLayer(staged) {
      const { whiteouts, opaque, skipped } = staged.notes;
      const path = layout.layer(staged.chainId);
      await staged.inheritFrom(staged.parents.map((parent) => join(layout.layer(parent), "fs")));
      await layout.write(join(staged.directory, "layer.json"), JSON.stringify({ whiteouts, opaque, skipped }));
      // Only part of a layer that somebody damaged can be in the way.
      if (await exists(path)) await workers.run("remove", { path });
      await moveIntoPlace(staged.directory, path);
    },
  };
}

async function moveIntoPlace(from: string, to: string): Promise<void> {
  await mkdir(dirname(to), { recursive: true });
  await rename(from, to);
  await syncDirectory(dirname(to));
}
