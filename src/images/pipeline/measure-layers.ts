// After a pull has met the disk's limit: finds out what its layers really take, so that it never starts in vain again.
import type { Layer } from "../../oci/registry/repository.ts";
import { PullError } from "../../oci/pull-error.ts";
import type { LayerTarget } from "./layer-target.ts";
import type { Pipeline } from "./pipeline.ts";

export interface Measuring extends Pick<Pipeline, "workers" | "disk"> {
  /** Those that were not unpacked when the pull was admitted. */
  readonly layers: readonly Layer[];
  readonly target: LayerTarget;
  /** Pulls these layers again, into another target. */
  readonly fetchInto: (target: LayerTarget, signal: AbortSignal) => Promise<void>;
}

/**
 * The rest of the blobs are downloaded first, for which the pull was admitted. They stay with the target, so a pull for
 * which room can be made fetches nothing twice. A layer whose blob does not fit either stays unmeasured.
 */
export async function measureLayers({ workers, disk, layers, target, fetchInto }: Measuring, signal: AbortSignal) {
  const { layerSizes } = disk;
  for (const layer of layers) layerSizes.widen(layer);
  const isUnknown = (layer: Layer) => !layerSizes.has(layer);
  if (!layers.some(isUnknown)) return;
  const measure = async (layer: Layer, path: string | undefined) => {
    if (!path || !isUnknown(layer)) return;
    layerSizes.set(layer, await workers.run("measure", { path, diskLimit: disk.limit }, { signal }));
  };

  const blobsOnly: LayerTarget = {
    keepsBlobs: true,
    hasLayer: async () => true,
    findBlob: (layer, stop) => target.findBlob(layer, stop),
    async keepBlob(layer, path, stop) {
      await measure(layer, path);
      await target.keepBlob(layer, path, stop);
    },
    commitLayer: async () => {},
  };
  await fetchInto(blobsOnly, signal).catch((error: unknown) => {
    if (PullError.from(error).reason !== "DiskPressure") throw error;
  });
  for (const layer of layers.filter(isUnknown)) await measure(layer, await target.findBlob(layer, signal));
}
