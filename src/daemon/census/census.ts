// What a NodeInventory says: all of a node's images, whoever pulled them.
import {
  inventoryLimits,
  type DiskUse,
  type InventoryImage,
  type NodeInventoryStatus,
} from "../../api/v1alpha1/index.ts";
import type { ImageStore, ImageUsers, ListedImage, PrivateImage } from "../../images/store.ts";
import { repositoryOf } from "../../oci/reference.ts";

export interface Census {
  readonly images: readonly ListedImage[];
  readonly users: ImageUsers;
  readonly privateImages: readonly PrivateImage[];
  /** The names that we hold pinned, also where the runtime does not know of it. */
  readonly pinnedNames: ReadonlySet<string>;
  readonly disk: DiskUse;
}

export interface Holdings {
  holdings(images: readonly ListedImage[], signal: AbortSignal): Promise<Pick<Census, "pinnedNames" | "disk">>;
}

export async function takeCensus(store: ImageStore, retention: Holdings, signal: AbortSignal): Promise<Census> {
  const [images, users, privateImages = []] = await Promise.all([
    store.list(signal),
    store.inUse(signal),
    store.privateImages?.list(signal),
  ]);
  return { images, users, privateImages, ...(await retention.holdings(images, signal)) };
}

/** Equal for the same images, in whatever order the runtime lists them. */
export function inventoryOf({ images, users, privateImages, pinnedNames, disk }: Census): NodeInventoryStatus {
  const hidden = Map.groupBy(
    privateImages.filter(({ record }) => record === "none"),
    ({ id }) => id,
  );
  const all = images
    .map(({ id, names, size, pinned }): InventoryImage => {
      const own = hidden.get(id) ?? [];
      const digests = own.flatMap(({ name, digest }) => (digest ? `${repositoryOf(name)}@${digest}` : []));
      return {
        id,
        names: [...new Set([...names, ...digests])].sort(),
        sizeBytes: size,
        ...((pinned || names.some((name) => pinnedNames.has(name))) && { pinned: true }),
        ...(users.has(id) && { inUse: true }),
        ...(own.length > 0 && { private: true }),
      };
    })
    .sort((a, b) => b.sizeBytes - a.sizeBytes || (a.id < b.id ? -1 : 1));
  let left: number = inventoryLimits.bytes;
  const listed = all.filter((image) => (left -= JSON.stringify(image).length + 1) >= 0);
  const omitted = all.length - listed.length;
  return { total: all.length, ...(omitted > 0 && { omitted }), ...disk, images: listed };
}
