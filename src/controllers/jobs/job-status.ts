import { isFinished, type JobStatus, type NodeTask, type TaskState } from "../../api/v1alpha1/index.ts";
import { outcomeOf, shortReason } from "../../entries/task-progress.ts";
import { setCondition, setOutcome, type Outcome } from "../../reconcile/conditions.ts";
import { timestamp } from "../../time/clock.ts";
import { fitLines, storedSize } from "./fit-lines.ts";
import type { JobPlan, Member, Standing } from "./job-plan.ts";
import type { Job, JobKind } from "./job.ts";

/** The same plan gives an equal status, so a caller can compare before it writes. */
export function jobStatus<J extends Job>(
  kind: JobKind<J>,
  job: J,
  plan: JobPlan,
  tasks: readonly NodeTask[],
  now: number,
): J["status"] {
  const { generation } = job.metadata;
  const members = plan.members.toSorted((a, b) => (a.line.nodeName < b.line.nodeName ? -1 : 1));
  const groups = Object.groupBy(members, ({ standing }) => standing);
  const count = (standing: Standing) => groups[standing]?.length ?? 0;
  const state = plan.result ?? furthestState(kind.states, job.status?.state, members);
  const outcome = jobOutcome(state, plan, groups);
  const lines = fitLines(members, storedSize({ ...job, status: undefined }));
  const conditions = setOutcome(job.status?.conditions, outcome, generation, now);

  const common: JobStatus = {
    observedGeneration: generation,
    conditions: setCondition(conditions, { ...nodesFound(plan), observedGeneration: generation }, now),
    state,
    ...lastStep(members),
    ...(isFinished(state) && {
      event: (state === "Failed" && groups.failed?.[0]?.line.event) || kind.lastEvent,
      action: state === "Failed" ? "Failure" : "Success",
      time: timestamp(now),
    }),
    reason: outcome.message,
    desired: members.length,
    succeeded: count("succeeded"),
    failed: count("failed"),
    active: count("active"),
    waiting: count("waiting"),
    unavailable: count("unavailable"),
    skipped: count("skipped"),
    omitted: members.length - lines.length,
  };
  return kind.status(common, lines, tasks);
}

/** A job never goes back, though each further node starts from the beginning. */
function furthestState(order: readonly TaskState[], before: TaskState | undefined, members: Member[]): TaskState {
  const reached = new Set(members.map(({ line }) => line.state)).add(before);
  return order.findLast((state) => reached.has(state)) ?? "Init";
}

function lastStep(members: Member[]): Pick<JobStatus, "event" | "action" | "time"> {
  let last: ReturnType<typeof lastStep> = {};
  for (const { event, action, time } of members.map(({ line }) => line)) {
    if (time && time >= (last.time ?? "")) last = { event, action, time };
  }
  return last;
}

function jobOutcome(state: TaskState, plan: JobPlan, groups: Partial<Record<Standing, Member[]>>): Outcome {
  const total = plan.members.length;
  if (total === plan.unknownNames.length) {
    return { state: "Stalled", reason: "NoNodes", message: "No node matches. The job starts when one does." };
  }
  const example = (members: Member[] = []) => {
    const line = members.find((member) => member.line.reason)?.line;
    return line ? `; ${line.nodeName}: ${line.reason}` : "";
  };
  const { succeeded = [], failed = [], active, waiting, unavailable } = groups;
  const failures = `${failed.length} of ${total} nodes failed, above the tolerance of ${plan.tolerance}`;
  const progress = `${succeeded.length} of ${total} nodes succeeded${failed.length > 0 ? `, ${failed.length} failed` : ""}`;
  if (state === "Failed") return outcomeOf(state, shortReason(failures + example(failed)));
  return outcomeOf(state, shortReason(progress + example(active ?? waiting ?? unavailable ?? failed)));
}

function nodesFound({ unknownNames }: JobPlan) {
  const type = "NodesFound";
  if (unknownNames.length === 0) return { type, status: "True", reason: "NodesFound", message: "" } as const;
  const message = shortReason(`No Node has the name ${unknownNames.join(", ")}`);
  return { type, status: "False", reason: "UnknownNodes", message } as const;
}
