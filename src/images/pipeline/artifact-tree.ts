// An artifact's last step: its one layer, put together from the blobs and archives that the target now has.
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import type { Placement } from "../../oci/artifact/formats.ts";
import { contentId } from "../../oci/artifact/local-image.ts";
import type { Digest } from "../../oci/digest.ts";
import { PullError } from "../../oci/pull-error.ts";
import type { PullContext } from "./layer-pull.ts";
import type { LayerTarget } from "./layer-target.ts";

export interface ArtifactTarget extends LayerTarget {
  /** The files of a layer that it has, and that has no parent. */
  layerDirectory(chainId: Digest, signal: AbortSignal): Promise<string>;
}

/** The opaque root says that the archives, which a store lists before it, are no part of a mount. */
const notes = { whiteouts: [], opaque: [""], unlisted: [], skipped: {} };

export async function commitTree(
  chainId: Digest,
  placements: readonly Placement[],
  { target, work, workers, diskLimit, busy }: PullContext,
  signal: AbortSignal,
): Promise<void> {
  using _lock = await work.lock("staging", chainId, signal);
  if (await target.hasLayer(chainId, signal)) return;
  using _timing = busy.during("commit");

  const located = [];
  for (const placement of placements) {
    const layer = { ...placement.blob, diffId: contentId(placement), placement };
    const source =
      placement.kind === "file"
        ? await target.findBlob(layer, signal)
        : await (target as ArtifactTarget).layerDirectory(layer.diffId, signal);
    if (!source) throw new PullError("PullFailed", `the store has no file for layer ${layer.digest} in sight`);
    located.push({ ...placement, source });
  }

  const directory = work.path("staging", chainId);
  await work.clearStaging(chainId);
  try {
    await mkdir(directory);
    await workers.run("assemble", { directory: join(directory, "fs"), diskLimit, placements: located }, { signal });
    await work.flush();
    await target.commitLayer({ directory, notes, chainId, parents: [], inheritFrom: async () => {} }, signal);
  } finally {
    await work.clearStaging(chainId);
  }
}
