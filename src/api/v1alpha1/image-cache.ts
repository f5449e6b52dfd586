import * as z from "zod";
import { commonStatus, readyColumn, unobservedStatus } from "./conditions.ts";
import { atomicMap, count, int32, rules, timestamp } from "./fields.ts";
import { imageListRule, imagePatterns } from "./image-name.ts";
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
import { placementSchema } from "./placement.ts";
import {
  cacheSecretSchema,
  mostPullSecrets,
  pullPolicySchema,
  pullSecretsText,
  pullSettingsSchema,
} from "./pull-settings.ts";

export const imageCacheDefaults = { concurrency: "25%", timeZone: "UTC", holdSeconds: 600 } as const;

export const imageCacheLimits = {
  images: 256,
  imageLength: 400,
  failureReasons: 8,
  failureSamples: 5,
  namedNodes: 20,
} as const;

/** A node that registers with a taint of this key keeps it until its caches are warm. */
export const startupTaintKey = `${group}/warming`;

export const workloadKinds = ["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"] as const;

const imageSchema = z.string().min(1).max(imageCacheLimits.imageLength);

const groupSchema = z.object({
  images: z
    .array(imageSchema.meta({ pattern: imagePatterns.image }))
    .max(imageCacheLimits.images)
    .describe("Images as a pod names them."),
  placement: placementSchema.describe("Where the pods of these images could run."),
});
export type ImageGroup = z.infer<typeof groupSchema>;

/** A schedule that is stored already may stay. What only a calendar can tell is left to the controller. */
function scheduleRule() {
  const field = (value: string) => {
    const step = "/0*[1-9][0-9]*";
    const item = `(([*?]|0*(${value})(-0*(${value}))?)(${step})?|${step})`;
    return `${item}(,${item})*`;
  };
  // Days may also be given as L, 15W or FRI#2.
  const values = [
    "[0-5]?[0-9]",
    "[01]?[0-9]|2[0-3]",
    "([12]?[1-9]|[123]0|31|l)w?",
    "[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec",
    "[+]?([0-7]|sun|mon|tue|wed|thu|fri|sat)(l|#[l1-5])?",
  ];
  const names = "@(yearly|annually|monthly|weekly|daily|midnight|hourly)";
  const pattern = String.raw`(?i)^\s*(${names}|${values.map(field).join(String.raw`\s+`)})\s*$`;
  return {
    rule: `self.matches(r'${pattern}') || oldSelf.hasValue() && self == oldSelf.value()`,
    optionalOldSelf: true,
    message: "must be five cron fields (minute, hour, day, month, weekday), or a name such as @daily",
  };
}

/** The API server fails to evaluate it in a zone that it does not know. */
const timeZoneRule = {
  rule: "oldSelf.hasValue() && self == oldSelf.value() || timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0",
  optionalOldSelf: true,
  message: "must be a time zone such as Europe/Paris",
};

/** The two kinds of cache differ only in how they name a namespace. */
export const cacheSpecSchema = <Namespace extends z.ZodType<string | undefined>, Secrets extends z.ZodArray>(
  namespace: Namespace,
  secrets: Secrets,
) =>
  z
    .object({
      images: z
        .array(imageSchema)
        .max(imageCacheLimits.images)
        .meta(rules(imageListRule))
        .optional()
        .describe("Images as a pod names them, such as nginx:stable or registry.example.com/team/model@sha256:...."),
      groups: z.array(groupSchema).max(64).optional().describe("Images that go only to some of the chosen nodes."),
      workloads: z
        .array(
          z
            .object({
              kind: z
                .enum(workloadKinds)
                .optional()
                .describe("The workload's kind. Beside labelSelector, unset means any."),
              namespace,
              name: objectNameSchema.optional().describe("The workload's name."),
              labelSelector: labelSelectorSchema
                .optional()
                .describe("Chooses workloads by their own labels, in place of a name."),
              usePullSecrets: z
                .boolean()
                .optional()
                .describe(
                  "Logs in with the imagePullSecrets of the template and its service account. The cache's author must be able to get the namespace's Secrets. Defaults to true.",
                ),
            })
            .meta(
              rules({
                rule: "has(self.name) ? has(self.kind) && !has(self.labelSelector) : has(self.labelSelector)",
                message: "give kind and name, or labelSelector",
              }),
            ),
        )
        .max(64)
        .optional()
        .describe("Workloads whose images and image volumes are kept too, as they change, where their pods could run."),
      revisionHistoryLimit: int32()
        .min(0)
        .max(32)
        .optional()
        .describe("How many earlier images of each repository a node keeps warm, for a rollback. Defaults to 0."),
      ...nodeChoiceSchema.shape,
      podSelector: z
        .object({ namespace, ...labelSelectorSchema.shape })
        .meta(atomicMap)
        .optional()
        .describe("Chooses the nodes on which these pods run."),
      pullSecrets: secrets.optional().describe(pullSecretsText),
      concurrency: concurrencySchema
        .optional()
        .describe(
          "How many nodes pull at once: a number, or a percentage of the chosen nodes, rounded down but at least 1. " +
            `Unset, ${imageCacheDefaults.concurrency} pull from the registry, and any number from other nodes.`,
        ),
      ...pullSettingsSchema.shape,
      pullPolicy: pullPolicySchema
        .omit({ ttlSecondsAfterFinished: true })
        .nullish()
        .describe("Time limits and retries."),
      schedule: z
        .string()
        .min(1)
        .max(128)
        .meta(rules(scheduleRule()))
        .optional()
        .describe(
          "A cron line of five fields, or a name such as @daily. Each run asks the registry for every image again.",
        ),
      timeZone: z
        .string()
        .min(1)
        .max(64)
        .meta(rules(timeZoneRule))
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
      ttlSecondsAfterCreation: int32()
        .min(1)
        .optional()
        .describe("The controller deletes the cache this long after its creation, even if it is suspended."),
    })
    .meta(
      rules(
        nodeChoiceRule,
        {
          rule: "!has(self.podSelector) || !(has(self.labelSelector) || has(self.nodeNames) && size(self.nodeNames) > 0)",
          message: "podSelector takes the place of nodeNames and labelSelector",
        },
        {
          rule: "has(self.images) || has(self.groups) || has(self.workloads)",
          message: "give images, groups or workloads",
        },
        { rule: "!has(self.timeZone) || has(self.schedule)", message: "timeZone needs a schedule" },
      ),
    );

const specSchema = cacheSpecSchema(
  namespaceNameSchema.describe("The namespace to look in."),
  z.array(cacheSecretSchema).max(mostPullSecrets),
);
export type ImageCacheSpec = z.infer<typeof specSchema>;
export type WorkloadReference = NonNullable<ImageCacheSpec["workloads"]>[number];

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

const names = (most: number, description: string) => z.array(z.string()).max(most).optional().describe(description);

const statusSchema = z.object({
  ...commonStatus,
  images: count("Distinct images, with those of the workloads."),
  resolvedImages: names(imageCacheLimits.images, "Those images, or the first of them."),
  earlierImages: names(imageCacheLimits.images, "The images that nodes keep for revisionHistoryLimit."),
  authorChecked: z
    .boolean()
    .optional()
    .describe("The spec was admitted with a check of its workloads' Secrets. Until then, they are not used."),
  desired: count("Chosen nodes: succeeded + failed + pulling + pending + unavailable."),
  succeeded: count("Nodes that have every image."),
  failed: count("Nodes on which an image failed or has no room."),
  pulling: count("Nodes that have been asked, and have not finished."),
  pending: count("Nodes that wait for their turn."),
  unfinishedNodes: z
    .array(
      z.object({
        name: z.string().describe("The node's name."),
        progress: int32().min(0).max(100).optional().describe("Percent done, averaged over its images."),
      }),
    )
    .max(imageCacheLimits.namedNodes)
    .optional()
    .describe("The first of the nodes that are pulling, and then of those that are pending."),
  unavailable: count("Nodes that are not Ready or have no daemon."),
  unavailableNodes: names(imageCacheLimits.namedNodes, "The first of those nodes, by name."),
  closed: count("Nodes that need the images, and that the namespace may not use. They are not among desired."),
  closedNodes: names(imageCacheLimits.namedNodes, "The first of those nodes, by name."),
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
  shortNames: ["ic"],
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
