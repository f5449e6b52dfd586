import type { KindDescriptor } from "./kind.ts";
import { nodeImageKind } from "./node-image.ts";

export * from "./conditions.ts";
export * from "./heartbeat.ts";
export * from "./kind.ts";
export * from "./node-image.ts";
export * from "./pull-settings.ts";

/** `make generate` writes a CRD and a section of the API reference for each of these. */
export const kinds: readonly KindDescriptor[] = [nodeImageKind];
