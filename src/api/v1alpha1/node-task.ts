import * as z from "zod";
import { commonStatus, unobservedStatus } from "./conditions.ts";
import { rules, timestamp } from "./fields.ts";
import {
  checkItemsSchema,
  checkItemsText,
  imageStatusSchema,
  progressFields,
  reasonColumn,
  stateColumn,
  upgradeRecordFields,
} from "./job-fields.ts";
import { ageColumn, apiVersion, group, objectHeader, type KindDescriptor } from "./kind.ts";
import { sourcesSchema } from "./peers.ts";
import { fitName } from "./names.ts";
import { taskTypes } from "./task-states.ts";

/** Their values are the names of the task's node and job, through `taskLabelValue`. */
export const taskNodeLabel = `${group}/node`;
export const taskJobLabel = `${group}/job`;

export const taskLabelValue = (name: string): string => fitName(name, 63);

const itemSchema = z.object({
  checkItems: checkItemsSchema.optional().describe(checkItemsText),
  version: z.string().max(128).optional().describe("For an upgrade: the version to run."),
  image: z.string().max(512).optional().describe("For an upgrade: the job's image."),
  digest: z.string().max(71).optional().describe("For an upgrade: the digest from the job's imageDigestGatter."),
});

const specSchema = z.object({
  nodeName: z
    .string()
    .max(253)
    .meta(rules({ rule: "self == oldSelf", message: "it cannot be changed" }))
    .describe("The node."),
  taskID: z.string().max(253).describe("The job's name."),
  type: z.enum(taskTypes).describe("prepull for an ImagePrePullJob, upgrade for a NodeUpgradeJob."),
  state: z
    .enum(["Checking", "Pulling", "Draining", "Upgrading", "RollingBack"])
    .describe("The stage that the controller has opened. The node goes no further by itself, except to roll back."),
  startTime: timestamp().describe("When the stage was opened. Its timeout counts from here."),
  item: itemSchema.describe("What the node needs to know of the job."),
  sources: sourcesSchema.optional(),
});
export type NodeTaskSpec = z.infer<typeof specSchema>;
export type TaskStage = NodeTaskSpec["state"];

const statusSchema = z.object({
  ...commonStatus,
  ...progressFields,
  imageStatus: z.array(imageStatusSchema).max(256).optional().describe("For a pre-pull: each image's result."),
  ...upgradeRecordFields,
});
export type NodeTaskStatus = z.infer<typeof statusSchema>;

export const nodeTaskSchema = z
  .object({
    ...objectHeader("NodeTask"),
    spec: specSchema.describe("What the controller asks of the node."),
    status: statusSchema.meta(unobservedStatus).optional().describe("How far the node has come."),
  })
  .describe("A NodeTask is the record of one job on one node. The operator writes it.");
export type NodeTask = z.infer<typeof nodeTaskSchema>;

export const nodeTaskKind = {
  apiVersion,
  kind: "NodeTask",
  plural: "nodetasks",
  shortNames: ["ntask"],
  namespaced: false,
  columns: [
    { name: "Node", type: "string", jsonPath: ".spec.nodeName", description: "The node." },
    { name: "Job", type: "string", jsonPath: ".spec.taskID", description: "The job." },
    { name: "Type", type: "string", jsonPath: ".spec.type", description: "The kind of job." },
    stateColumn,
    ageColumn,
    reasonColumn,
  ],
  schema: nodeTaskSchema,
} as const satisfies KindDescriptor<NodeTask>;
