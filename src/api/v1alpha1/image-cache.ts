import * as z from "zod";
import { commonStatus, readyColumn, unobservedStatus } from "./conditions.ts";
import { atomicMap, count, int32, rules, timestamp } from "./fields.ts";
import { ageColumn, apiVersion, group, objectHeader, statusColumns, type KindDescriptor } from "./kind.ts";
import {
  concurrencySchema,
  labelSelectorSchema,
  namespaceNameSchema,
  nodeChoiceRule,
  nodeChoiceSchema,
  objectNameSchema,
} from "./node-choice.ts";
import { bytesBySource } from "./peers.ts";
import { pullPolicySchema, pullSecretsSchema, pullSettingsSchema } from "./pull-settings.ts";

export const imageCacheDefaults = { concurrency: "25%", timeZone: "UTC", holdSeconds: 600 } as const;

export const imageCacheLimits = { images: 256, imageLength: 400, failureReasons: 8, failureSamples: 5 } as const;

/** A node that registers with a taint of this key keeps it until its caches are warm. */
export const startupTaintKey = `${group}/warming`;

const workloadSchema = z.object({
  kind: z.enum(["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"]).describe("The workload's kind."),
  namespace: namespaceNameSchema.describe("The workload's namespace."),
  name: objectNameSchema.describe("The workload's name."),
});
export type WorkloadReference = z.infer<typeof workloadSchema>;

const specSchema = z
  .object({
    images: z
      .array(z.string().min(1).max(imageCacheLimits.imageLength))
      .max(imageCacheLimits.images)
      .optional()
      .describe("Images as a pod names them, such as nginx:stable or registry.example.com/team/model@sha256:...."),
    workloads: z
      .array(workloadSchema)
      .max(64)
      .optional()
      .describe("Workloads whose containers' and init containers' images are kept too, as they change."),
    ...nodeChoiceSchema.shape,
    podSelector: z
      .object({ namespace: namespaceNameSchema.describe("The pods' namespace."), ...labelSelectorSchema.shape })
      .meta(atomicMap)
      .optional()
      .describe("Chooses the nodes on which these pods run."),
    pullSecrets: pullSecretsSchema.optional(),
    concurrency: concurrencySchema
      .optional()
      .describe(
        "How many nodes pull at once: a number, or a percentage of the chosen nodes, rounded down but at least 1. " +
          `Unset, ${imageCacheDefaults.concurrency} pull from the registry, and any number from other nodes.`,
      ),
    ...pullSettingsSchema.shape,
    pullPolicy: pullPolicySchema.omit({ ttlSecondsAfterFinished: true }).nullish().describe("Time limits and retries."),
    schedule: z
      .string()
      .min(1)
      .max(128)
      .optional()
      .describe(
        "A cron line of five fields, or a name such as @daily. Each run asks the registry for every image again.",
      ),
    timeZone: z
      .string()
      .min(1)
      .max(64)
      .optional()
      .describe(`The schedule's time zone, such as Europe/Paris. Defaults to ${imageCacheDefaults.timeZone}.`),
    holdNewNodes: z
      .object({
        timeoutSeconds: int32()
          .min(1)
          .optional()
          .describe(`The longest hold, from the Node's creation. Defaults to ${imageCacheDefaults.holdSeconds}.`),
      })
      .meta(atomicMap)
      .optional()
      .describe(`A node that registers with the taint ${startupTaintKey} keeps it until it has these images.`),
    suspend: z.boolean().optional().describe("Leaves every node's entries as they are, and holds no new node."),
  })
  .meta(
    rules(
      nodeChoiceRule,
      {
        rule: "!has(self.podSelector) || !(has(self.labelSelector) || has(self.nodeNames) && size(self.nodeNames) > 0)",
        message: "podSelector takes the place of nodeNames and labelSelector",
      },
      { rule: "has(self.images) || has(self.workloads)", message: "give images, workloads or both" },
      { rule: "!has(self.timeZone) || has(self.schedule)", message: "timeZone needs a schedule" },
    ),
  );
export type ImageCacheSpec = z.infer<typeof specSchema>;

const failureSchema = z.object({
  reason: z.string().describe("The cause, in one CamelCase word."),
  nodes: int32().min(0).describe("How many nodes have an image that failed for this reason."),
  samples: z
    .array(
      z.object({
        node: z.string().describe("The node's name."),
        image: z.string().optional().describe("The image. Absent if the node refused the whole request."),
        message: z.string().optional().describe("What happened, and what to do."),
      }),
    )
    .max(imageCacheLimits.failureSamples)
    .describe("The first few of those nodes."),
});
export type FailureGroup = z.infer<typeof failureSchema>;

const statusSchema = z.object({
  ...commonStatus,
  images: count("Distinct images, with those of the workloads."),
  desired: count("Chosen nodes: succeeded + failed + pulling + pending + unavailable."),
  succeeded: count("Nodes that have every image."),
  failed: count("Nodes on which an image failed or has no room."),
  pulling: count("Nodes that have been asked, and have not finished."),
  pending: count("Nodes that wait for their turn."),
  unavailable: count("Nodes that are not Ready or have no daemon."),
  ...bytesBySource("the nodes that have finished took"),
  failures: z
    .array(failureSchema)
    .max(imageCacheLimits.failureReasons)
    .optional()
    .describe("Failures by reason, the most common first."),
  lastScheduleTime: timestamp().optional().describe("When the schedule's last run was due."),
  nextScheduleTime: timestamp().optional().describe("When its next run is due."),
});
export type ImageCacheStatus = z.infer<typeof statusSchema>;

export const imageCacheSchema = z
  .object({
    ...objectHeader("ImageCache"),
    spec: specSchema.describe("The images, and the nodes that should have them."),
    status: statusSchema.meta(unobservedStatus).optional().describe("How far the images have come."),
  })
  .describe("An ImageCache keeps images on a set of nodes, and on each node that joins the set.");
export type ImageCache = z.infer<typeof imageCacheSchema>;

const column = statusColumns(statusSchema);

export const imageCacheKind = {
  apiVersion,
  kind: "ImageCache",
  plural: "imagecaches",
  namespaced: false,
  columns: [
    column("Images", "images"),
    column("Nodes", "desired"),
    column("Pulling", "pulling"),
    column("Succeeded", "succeeded"),
    column("Failed", "failed"),
    column("Unavailable", "unavailable"),
    readyColumn,
    ageColumn,
    { ...column("Pending", "pending"), wide: true },
    { ...column("Last Run", "lastScheduleTime", "date"), wide: true },
    // A date column shows an age, which a time to come does not have.
    { ...column("Next Run", "nextScheduleTime", "string"), wide: true },
    {
      name: "Status",
      type: "string",
      jsonPath: '.status.conditions[?(@.type=="Ready")].message',
      description: "The Ready condition's message.",
      wide: true,
    },
  ],
  schema: imageCacheSchema,
} as const satisfies KindDescriptor<ImageCache>;
