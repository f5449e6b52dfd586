import * as z from "zod";
import { atomicMap, int32, rules } from "./fields.ts";
import { ageColumn, apiVersion, objectHeader, type KindDescriptor } from "./kind.ts";
import { labelSelectorSchema, namespaceNameSchema } from "./node-choice.ts";

export const namespaceLimitDefaults = {
  maxBytesPerNode: "30Gi",
  maxEntriesPerNode: 64,
  maxCachesPerNode: 16,
  maxPriority: 0,
  allowPin: false,
  allowHoldNewNodes: false,
  allowAnyPod: false,
} as const;

const withDefault = (field: keyof typeof namespaceLimitDefaults, text: string) =>
  `${text} Defaults to ${namespaceLimitDefaults[field]}.`;

const specSchema = z.object({
  namespaces: z
    .array(namespaceNameSchema)
    .max(1024)
    .optional()
    .describe("The namespaces that it is for. Unset, it is for all, under the policies that name a namespace."),
  maxBytesPerNode: z
    .union([z.int(), z.string()])
    .meta({
      "x-kubernetes-int-or-string": true,
      maxLength: 20,
      ...rules({
        rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]{1,15}([.][0-9]+)?([kMGT]|[KMGT]i)?$')",
        message: "must be a size such as 500Mi or 30Gi",
      }),
    })
    .optional()
    .describe(withDefault("maxBytesPerNode", "The compressed size of all of a namespace's images on one node.")),
  maxEntriesPerNode: int32()
    .min(0)
    .optional()
    .describe(withDefault("maxEntriesPerNode", "The images that a namespace's caches ask of one node, together.")),
  maxCachesPerNode: int32()
    .min(0)
    .optional()
    .describe(withDefault("maxCachesPerNode", "A namespace's caches that choose one node.")),
  nodeSelector: labelSelectorSchema
    .meta(atomicMap)
    .optional()
    .describe("The nodes that a namespace may use. Unset, all but virtual nodes and those tainted as control plane."),
  maxPriority: int32().optional().describe(withDefault("maxPriority", "The highest priority of a cache.")),
  allowPin: z.boolean().optional().describe(withDefault("allowPin", "Whether a cache may set pin.")),
  allowHoldNewNodes: z
    .boolean()
    .optional()
    .describe(withDefault("allowHoldNewNodes", "Whether a cache may set holdNewNodes.")),
  allowAnyPod: z.boolean().optional().describe(withDefault("allowAnyPod", "Whether a cache may set access: AnyPod.")),
});
export type ImageCachePolicySpec = z.infer<typeof specSchema>;

export const imageCachePolicySchema = z
  .object({ ...objectHeader("ImageCachePolicy"), spec: specSchema.describe("The namespaces, and their limits.") })
  .describe("An ImageCachePolicy sets what the NamespacedImageCaches of each namespace may ask for.");
export type ImageCachePolicy = z.infer<typeof imageCachePolicySchema>;

const column = (name: string, field: keyof ImageCachePolicySpec, type: "string" | "integer") => ({
  name,
  type,
  jsonPath: `.spec.${field}`,
  description: specSchema.shape[field].description ?? name,
});

export const imageCachePolicyKind = {
  apiVersion,
  kind: "ImageCachePolicy",
  plural: "imagecachepolicies",
  shortNames: ["icp"],
  namespaced: false,
  columns: [
    column("Namespaces", "namespaces", "string"),
    column("Bytes", "maxBytesPerNode", "string"),
    column("Entries", "maxEntriesPerNode", "integer"),
    ageColumn,
  ],
  schema: imageCachePolicySchema,
} as const satisfies KindDescriptor<ImageCachePolicy>;
