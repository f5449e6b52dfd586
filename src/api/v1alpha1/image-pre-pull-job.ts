import * as z from "zod";
import { unobservedStatus } from "./conditions.ts";
import { int32, rules } from "./fields.ts";
import { imageListRule } from "./image-name.ts";
import {
  checkItemsSchema,
  checkItemsText,
  failureTolerateSchema,
  failureTolerateText,
  imageStatusSchema,
  jobColumns,
  jobDefaults,
  jobPace,
  jobStatusSchema,
  jobTtl,
  nodeStatusSchema,
} from "./job-fields.ts";
import { apiVersion, objectHeader, type KindDescriptor } from "./kind.ts";
import { nodeChoiceRule, nodeChoiceSchema } from "./node-choice.ts";
import { accessSchema } from "./pull-settings.ts";

const templateSchema = z.object({
  images: z
    .array(z.string().min(1).max(400))
    .min(1)
    .max(256)
    .meta(rules(imageListRule))
    .describe("The images, such as nginx:1.27."),
  ...nodeChoiceSchema.shape,
  checkItems: checkItemsSchema
    .optional()
    .describe(`${checkItemsText} Unset, it is disk; an empty list checks nothing.`),
  ...jobPace,
  failureTolerate: failureTolerateSchema.describe(
    `${failureTolerateText} Defaults to "${jobDefaults.failureTolerate}".`,
  ),
  retryTimes: int32()
    .min(0)
    .optional()
    .describe(`Retries for each image after the first attempt. Defaults to ${jobDefaults.retryTimes}.`),
  imageSecrets: z
    .string()
    .max(317)
    .regex(/^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\/[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?)?$/)
    .optional()
    .describe("One pull Secret, as namespace/name."),
  access: accessSchema,
});

const specSchema = z.object({
  imagePrePullTemplate: templateSchema
    .meta(rules(nodeChoiceRule, { rule: "self == oldSelf", message: "it cannot be changed: create another job" }))
    .describe("What to pull, where, and how fast."),
  ...jobTtl,
});

const statusSchema = z.object({
  ...jobStatusSchema.shape,
  status: z
    .array(
      z.object({
        nodeStatus: nodeStatusSchema.describe("Where the node stands."),
        imageStatus: z.array(imageStatusSchema).optional().describe("Each image's result, once the node has finished."),
      }),
    )
    .optional()
    .describe("The chosen nodes, by name."),
});
export type ImagePrePullJobStatus = z.infer<typeof statusSchema>;

export const imagePrePullJobSchema = z
  .object({
    ...objectHeader("ImagePrePullJob"),
    spec: specSchema.describe("The job."),
    status: statusSchema.meta(unobservedStatus).optional().describe("How far the job has come."),
  })
  .describe("An ImagePrePullJob checks a set of nodes and pulls images on them, once.");
export type ImagePrePullJob = z.infer<typeof imagePrePullJobSchema>;

export const imagePrePullJobKind = {
  apiVersion,
  kind: "ImagePrePullJob",
  plural: "imageprepulljobs",
  shortNames: ["ipj"],
  namespaced: false,
  columns: jobColumns,
  schema: imagePrePullJobSchema,
} as const satisfies KindDescriptor<ImagePrePullJob>;
