import { edgeClusterKind } from "./edge-cluster.ts";
import { imageCacheKind } from "./image-cache.ts";
import type { KindDescriptor } from "./kind.ts";
import { nodeImageKind } from "./node-image.ts";
import { reportedObjectKind } from "./reported-object.ts";

export * from "./conditions.ts";
export * from "./edge-cluster.ts";
export * from "./heartbeat.ts";
export * from "./image-cache.ts";
export * from "./kind.ts";
export * from "./node-choice.ts";
export * from "./node-image.ts";
export * from "./pull-settings.ts";
export * from "./reported-object.ts";
export * from "./requests.ts";

/** `make generate` writes a CRD and a section of the API reference for each of these. */
export const kinds: readonly KindDescriptor[] = [nodeImageKind, imageCacheKind, edgeClusterKind, reportedObjectKind];
