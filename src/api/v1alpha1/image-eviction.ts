import * as z from "zod";
import { rules } from "./fields.ts";
import { ageColumn, apiVersion, objectHeader, statusColumns, type KindDescriptor } from "./kind.ts";
import { objectNameSchema } from "./node-choice.ts";

/** The controller deletes an ImageEviction this long after its creation, answered or not. */
export const evictionLifeSeconds = 600;

export const mostHolders = 16;

const specSchema = z.object({
  nodeName: objectNameSchema.describe("The node. The label nodeimage.dev/node must name it too."),
  image: z
    .string()
    .min(1)
    .max(400)
    .describe("A tag, which alone is removed if the image has others; or a digest or an image ID, for all its names."),
  dryRun: z.boolean().optional().describe("Gives the outcome, and removes nothing."),
});

const statusSchema = z.object({
  outcome: z
    .enum(["Removed", "Untagged", "Absent", "Wanted", "InUse", "Pinned", "Failed"])
    .optional()
    .describe("What the node did, or why it kept the image. It is final."),
  heldBy: z
    .array(z.string())
    .max(mostHolders)
    .optional()
    .describe("The first of the caches, jobs, NodeImages and pods that keep the image, as Kind/name."),
  message: z.string().max(512).optional().describe("What remains, or what went wrong."),
});
export type ImageEvictionStatus = z.infer<typeof statusSchema>;

export const imageEvictionSchema = z
  .object({
    ...objectHeader("ImageEviction"),
    spec: specSchema
      .meta(rules({ rule: "self == oldSelf", message: "it cannot be changed" }))
      .describe("What to remove, and where."),
    status: statusSchema.optional().describe("The node's answer."),
  })
  .describe("An ImageEviction asks one node, once, to remove an image that nothing holds. nodeimage evict writes it.");
export type ImageEviction = z.infer<typeof imageEvictionSchema>;

export const imageEvictionKind = {
  apiVersion,
  kind: "ImageEviction",
  plural: "imageevictions",
  shortNames: ["iev"],
  namespaced: false,
  columns: [
    { name: "Node", type: "string", jsonPath: ".spec.nodeName", description: "The node." },
    { name: "Image", type: "string", jsonPath: ".spec.image", description: "The image." },
    statusColumns(statusSchema)("Outcome", "outcome", "string"),
    ageColumn,
  ],
  schema: imageEvictionSchema,
} as const satisfies KindDescriptor<ImageEviction>;
