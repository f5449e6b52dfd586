import * as z from "zod";
import { cacheSpecSchema, imageCacheKind, imageCacheSchema, type ImageCache } from "./image-cache.ts";
import { objectHeader, type KindDescriptor } from "./kind.ts";
import { namespaceNameSchema } from "./node-choice.ts";
import { cacheSecretSchema } from "./pull-settings.ts";

/** With those of its workloads. All namespaces' requests must fit into one NodeImage. */
export const mostTenantSecrets = 16;

const ownNamespace = namespaceNameSchema.optional().describe("The cache's own, which is the default.");

const specSchema = cacheSpecSchema(
  ownNamespace,
  z.array(cacheSecretSchema.extend({ namespace: ownNamespace })).max(mostTenantSecrets),
);
export type NamespacedImageCacheSpec = z.infer<typeof specSchema>;

export const namespacedImageCacheSchema = z
  .object({
    ...objectHeader("NamespacedImageCache"),
    spec: specSchema.describe("The images, and the nodes that should have them."),
    status: imageCacheSchema.shape.status,
  })
  .describe(
    "A NamespacedImageCache is a team's ImageCache. It uses the Secrets, workloads and pods of its own namespace, within that namespace's limits.",
  );
export type NamespacedImageCache = z.infer<typeof namespacedImageCacheSchema>;

/** Only the namespaced kind has `metadata.namespace`. */
export type AnyImageCache = ImageCache | NamespacedImageCache;

export const namespacedImageCacheKind = {
  ...imageCacheKind,
  kind: "NamespacedImageCache",
  plural: "namespacedimagecaches",
  shortNames: ["nic"],
  namespaced: true,
  schema: namespacedImageCacheSchema,
} as const satisfies KindDescriptor<NamespacedImageCache>;

/** The kind of the caches in a namespace, or in none. */
export function cacheKindIn(namespace: string | undefined): KindDescriptor<AnyImageCache> {
  return namespace ? namespacedImageCacheKind : imageCacheKind;
}
