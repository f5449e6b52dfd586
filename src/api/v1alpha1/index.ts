import { edgeClusterKind } from "./edge-cluster.ts";
import { imageCacheKind } from "./image-cache.ts";
import { imageCachePolicyKind } from "./image-cache-policy.ts";
import { imageEvictionKind } from "./image-eviction.ts";
import { imagePrePullJobKind } from "./image-pre-pull-job.ts";
import type { KindDescriptor } from "./kind.ts";
import { namespacedImageCacheKind } from "./namespaced-image-cache.ts";
import { nodeImageKind } from "./node-image.ts";
import { nodeInventoryKind } from "./node-inventory.ts";
import { nodeTaskKind } from "./node-task.ts";
import { nodeUpgradeJobKind } from "./node-upgrade-job.ts";
import { reportedObjectKind } from "./reported-object.ts";

export * from "./conditions.ts";
export * from "./edge-cluster.ts";
export * from "./heartbeat.ts";
export * from "./image-cache.ts";
export * from "./image-cache-policy.ts";
export * from "./image-name.ts";
export * from "./image-eviction.ts";
export * from "./kind.ts";
export * from "./node-choice.ts";
export * from "./image-pre-pull-job.ts";
export * from "./job-fields.ts";
export * from "./names.ts";
export * from "./namespaced-image-cache.ts";
export * from "./node-image.ts";
export * from "./node-inventory.ts";
export * from "./node-task.ts";
export * from "./node-upgrade-job.ts";
export * from "./pace.ts";
export * from "./peers.ts";
export * from "./placement.ts";
export * from "./pull-settings.ts";
export * from "./reported-object.ts";
export * from "./requests.ts";
export * from "./task-states.ts";

/** `make generate` writes a CRD and a section of the API reference for each of these. */
export const kinds: readonly KindDescriptor[] = [
  nodeImageKind,
  imageCacheKind,
  namespacedImageCacheKind,
  imageCachePolicyKind,
  imagePrePullJobKind,
  nodeUpgradeJobKind,
  nodeTaskKind,
  nodeInventoryKind,
  imageEvictionKind,
  edgeClusterKind,
  reportedObjectKind,
];
