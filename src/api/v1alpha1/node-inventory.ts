import * as z from "zod";
import { count, int64 } from "./fields.ts";
import { ageColumn, apiVersion, objectHeader, statusColumns, type KindDescriptor } from "./kind.ts";

/** The list of images stays within this size as JSON, which is about 1,500 images. */
export const inventoryLimits = { bytes: 512 * 1024 } as const;

const flag = (description: string) => z.boolean().optional().describe(description);
const bytes = (description: string) => int64().min(0).optional().describe(description);

const imageSchema = z.object({
  id: z.string().describe("The digest of the image's config."),
  names: z.array(z.string()).describe("Its tags and digests, in full."),
  sizeBytes: int64().min(0).describe("Its size as the runtime gives it. With containerd, that is compressed."),
  pinned: flag("The runtime protects it from clean-up, whoever pinned it."),
  inUse: flag("A container or a pod uses it, running or ended."),
  private: flag("It was pulled with a Secret, and the runtime does not list it until a pod has logged in."),
});
export type InventoryImage = z.infer<typeof imageSchema>;

const diskSchema = z.object({
  imageBytes: bytes("What the images that nodeimage brought take on the disk. A shared layer counts once."),
  pinnedBytes: bytes("What its pinned and private images take of the pin budget."),
  pinBudgetBytes: bytes("The limit that --max-pinned-percent sets. Absent while nothing counts against it."),
});
export type DiskUse = z.infer<typeof diskSchema>;

const statusSchema = z.object({
  total: count("Images on the node."),
  omitted: count("The smallest images, if they were left out of the list to keep the object small."),
  ...diskSchema.shape,
  images: z.array(imageSchema).optional().describe("The node's images, whoever pulled them, the largest first."),
});
export type NodeInventoryStatus = z.infer<typeof statusSchema>;

export const nodeInventorySchema = z
  .object({
    ...objectHeader("NodeInventory"),
    status: statusSchema.optional().describe("What the node's daemon last saw."),
  })
  .describe("A NodeInventory lists the images that are on a node. It has its node's name, and its daemon writes it.");
export type NodeInventory = z.infer<typeof nodeInventorySchema>;

const column = statusColumns(statusSchema);

export const nodeInventoryKind = {
  apiVersion,
  kind: "NodeInventory",
  plural: "nodeinventories",
  shortNames: ["ninv"],
  namespaced: false,
  columns: [
    column("Images", "total"),
    column("Image Bytes", "imageBytes"),
    column("Pinned Bytes", "pinnedBytes"),
    ageColumn,
  ],
  schema: nodeInventorySchema,
} as const satisfies KindDescriptor<NodeInventory>;
