// What ImagePrePullJob, NodeUpgradeJob and NodeTask have in common. Field names are KubeEdge's.
import * as z from "zod";
import { commonStatus } from "./conditions.ts";
import { count, int32, int64, timestamp } from "./fields.ts";
import { ageColumn, statusColumns, type Column } from "./kind.ts";
import { taskActions, taskEvents, taskStates } from "./task-states.ts";

export const jobDefaults = { concurrency: 1, timeoutSeconds: 300, failureTolerate: "0.1", retryTimes: 0 } as const;

export const maxReasonLength = 512;

export const checkItemsSchema = z.array(z.enum(["cpu", "mem", "disk"])).max(16);
export type CheckItem = z.infer<typeof checkItemsSchema>[number];

export const checkItemsText =
  "What each node checks first. cpu and mem fail above 80% use, and disk above the daemon's --max-disk-percent.";

export const failureTolerateSchema = z
  .string()
  .max(16)
  .regex(/^(0|0?\.[0-9]+|1|1\.0+)?$/)
  .optional();

export const failureTolerateText = 'The share of the nodes that may fail, from "0" to "1". One more stops the job.';

export const jobPace = {
  concurrency: int32()
    .min(0)
    .optional()
    .describe(
      `How many nodes work at once. Unset or 0, it is ${jobDefaults.concurrency}, and a pre-pull adds any number that fetch from other nodes.`,
    ),
  timeoutSeconds: int64()
    .min(0)
    .max(2 ** 32 - 1)
    .optional()
    .describe(
      `The limit for each stage on one node. Time in the queue does not count. Unset or 0, it is ${jobDefaults.timeoutSeconds}.`,
    ),
};

export const jobTtl = {
  ttlSecondsAfterFinished: int32()
    .min(0)
    .optional()
    .describe("Deletes the job and its NodeTasks this long after it succeeds or fails. Unset, they stay."),
};

/** A state, and the transition that led to it. */
export const progressFields = {
  state: z.enum(taskStates).optional().describe("Where the work stands. Successful and Failed are final."),
  event: z.enum(taskEvents).optional().describe("The last step that ended."),
  action: z.enum(taskActions).optional().describe("How that step ended."),
  reason: z.string().max(maxReasonLength).optional().describe("Why the work waits, has failed or was skipped."),
  time: timestamp().optional().describe("When that step ended."),
};

export const nodeStatusSchema = z.object({ nodeName: z.string().describe("The node."), ...progressFields });

export const imageStatusSchema = z.object({
  image: z.string().describe("The image, as the job spells it."),
  state: z.enum(["Successful", "Failed"]).describe("Whether the image is on the node."),
  reason: z.string().max(maxReasonLength).optional().describe("Why the pull failed."),
});
export type ImageStatus = z.infer<typeof imageStatusSchema>;

export const upgradeRecordFields = {
  fromVersion: z.string().max(128).optional().describe("The version that the agent ran before."),
  toVersion: z.string().max(128).optional().describe("The version that was asked for."),
  historyID: z.string().max(64).optional().describe("Names this attempt, here and on the host."),
};

export const jobStatusSchema = z.object({
  ...commonStatus,
  ...progressFields,
  desired: count("The nodes chosen: succeeded + failed + active + waiting + unavailable + skipped."),
  succeeded: count("Nodes that are done."),
  failed: count("Nodes that have failed, with the names that no Node has."),
  active: count("Nodes at work."),
  waiting: count("Nodes that wait for their turn."),
  unavailable: count("Nodes that are not Ready or have no daemon. They get their turn when they return."),
  skipped: count("Nodes that the job stopped before."),
  omitted: count("Nodes left out of the list to keep the object small. Their NodeTasks have the details."),
});
export type JobStatus = z.infer<typeof jobStatusSchema>;

const column = statusColumns(jobStatusSchema);

export const stateColumn = column("State", "state", "string");
export const reasonColumn: Column = { ...column("Reason", "reason", "string"), wide: true };

export const jobColumns: Column[] = [
  stateColumn,
  column("Nodes", "desired"),
  column("Active", "active"),
  column("Succeeded", "succeeded"),
  column("Failed", "failed"),
  ageColumn,
  { ...column("Unavailable", "unavailable"), wide: true },
  reasonColumn,
];
