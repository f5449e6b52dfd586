// What the job engine knows of a job, whichever kind it is.
import {
  fingerprint,
  jobDefaults,
  taskJobLabel,
  taskLabelValue,
  taskNodeLabel,
  type ImagePrePullJob,
  type JobStatus,
  type NodeChoice,
  type NodeTask,
  type NodeTaskSpec,
  type NodeTaskStatus,
  type NodeUpgradeJob,
  type TaskEvent,
  type TaskState,
  type TaskType,
} from "../../api/v1alpha1/index.ts";
import type { Draft } from "../../kube/client.ts";
import { ownerReference, type Resource } from "../../kube/resource.ts";
import { timestamp } from "../../time/clock.ts";

export type Job = ImagePrePullJob | NodeUpgradeJob;

/** One node in a job's status. */
export interface NodeLine extends Omit<NodeTaskStatus, "conditions" | "observedGeneration"> {
  readonly nodeName: string;
}

/** What sets a kind of job apart. */
export interface JobKind<J extends Job> {
  readonly resource: Resource<J>;
  readonly taskType: TaskType;
  /** The states that the job itself passes before it finishes, in order. */
  readonly states: readonly TaskState[];
  /** The event with which it succeeds. */
  readonly lastEvent: TaskEvent;
  /** Whether a node takes only one job of this kind at a time. */
  readonly exclusive: boolean;
  item(job: J): NodeTaskSpec["item"];
  tolerance(job: J, tasks: readonly NodeTask[]): number;
  /** Adds the kind's own fields. `lines` may leave nodes out, and `tasks` never does. */
  status(common: JobStatus, lines: readonly NodeLine[], tasks: readonly NodeTask[]): J["status"];
}

export interface JobSettings {
  readonly choice: NodeChoice;
  readonly concurrency: number;
  /** Whom `concurrency` bounds. */
  readonly bounds: "all" | "registry";
  readonly timeoutSeconds: number;
  readonly ttlSeconds: number | undefined;
}

export function settingsOf({ kind, spec }: Job): JobSettings {
  const given = kind === "ImagePrePullJob" ? spec.imagePrePullTemplate : spec;
  return {
    choice: given,
    concurrency: given.concurrency || jobDefaults.concurrency,
    bounds: given.concurrency ? "all" : "registry",
    timeoutSeconds: given.timeoutSeconds || jobDefaults.timeoutSeconds,
    ttlSeconds: kind === "ImagePrePullJob" ? spec.ttlSecondsAfterFinished : undefined,
  };
}

/** The name is the same at each try, so a create that is repeated makes no second task. */
export function newTask<J extends Job>(
  kind: JobKind<J>,
  job: J,
  nodeName: string,
  now: number,
  sources?: readonly string[],
): Draft<NodeTask> {
  const { name, uid } = job.metadata;
  const readable = `${name}-${nodeName}`.slice(0, 236).replace(/[.-]+$/, "");
  return {
    metadata: {
      name: `${readable}-${fingerprint(`${nodeName}/${uid}`)}`,
      labels: { [taskNodeLabel]: taskLabelValue(nodeName), [taskJobLabel]: taskLabelValue(name) },
      ownerReferences: [ownerReference(kind.resource, job)],
    },
    spec: {
      nodeName,
      taskID: name,
      type: kind.taskType,
      state: "Checking",
      startTime: timestamp(now),
      item: kind.item(job),
      ...(sources && { sources: [...sources] }),
    },
  };
}

export function jobUidOf(task: NodeTask): string | undefined {
  return task.metadata.ownerReferences?.[0]?.uid;
}
