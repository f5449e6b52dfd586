// Takes the controller's moves in the tasks of one node, and clears the node of what no task needs any more.
import { isDeepStrictEqual } from "node:util";
import {
  entryLimitExceeded,
  entryLimitProblem,
  findRequest,
  imagePrePullJobKind,
  isFinished,
  nodeTaskKind,
  requestHash,
  type ImagePrePullJob,
  type NodeTask,
  type TaskStage,
} from "../../api/v1alpha1/index.ts";
import { requestResults } from "../../entries/reports.ts";
import { stateOf, statusAfter, type StepResult } from "../../entries/task-progress.ts";
import { Controller, type Requeue, type Source } from "../../reconcile/controller.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { timestamp } from "../../time/clock.ts";
import { whyUnavailable } from "../rollout/availability.ts";
import { applyRequest, isRefusal, ownerNames, ownerOf, removeRequest } from "../rollout/requests.ts";
import { parallelWrites, writeEach } from "../rollout/starter.ts";
import type { JobContext } from "./context.ts";
import { cordonedBy, evictPods, setCordon } from "./drain.ts";
import type { Job } from "./job.ts";
import { pullResult, requestFor } from "./pre-pull.ts";
import { planTask, type TimeLeft } from "./task-plan.ts";

type Run = JobContext & { readonly signal: AbortSignal };

const evictEveryMs = 2000;

export function taskController(context: JobContext, jobs: Source<Job>[]): Controller {
  const { nodes, nodeImages, tasks, tasksOfJob, tasksOfNode, log, metrics, clock } = context;
  const isBusy = (node: string) => tasksOfNode(node).some((task) => !isFinished(stateOf(task)));
  const controller = new Controller({
    name: "nodetask",
    reconcile: (node, signal) => reconcile(node, { ...context, signal }),
    concurrency: parallelWrites,
    log,
    metrics,
    clock,
  })
    .watch(tasks, (task, previous) => [task ?? previous].flatMap((each) => each?.spec.nodeName ?? []))
    .watch(nodes, (node, _previous, name) => (cordonedBy(node) || isBusy(name) ? [name] : []))
    .watch(nodeImages, (nodeImage, _previous, name) =>
      ownerNames(imagePrePullJobKind, nodeImage).length > 0 || isBusy(name) ? [name] : [],
    );
  for (const source of jobs) {
    controller.watch(source, (job, previous) => {
      if (!previous || isDeepStrictEqual(bearingOnTasks(job), bearingOnTasks(previous))) return [];
      return tasksOfJob(previous.metadata.uid ?? "").map((task) => task.spec.nodeName);
    });
  }
  return controller;
}

function bearingOnTasks(job: Job | undefined): unknown {
  const { uid, deletionTimestamp, annotations } = job?.metadata ?? {};
  return [uid, deletionTimestamp, annotations, isFinished(job?.status?.state)];
}

async function reconcile(node: string, run: Run): Promise<Requeue> {
  let afterMs = Infinity;
  // First, or a drain could take an earlier task's cordon for one that stays.
  await tidy(node, run);
  await writeEach(run.tasksOfNode(node), async (task) => {
    const leftMs = await move(task, run);
    afterMs = Math.min(afterMs, leftMs ?? Infinity);
  });
  return afterMs === Infinity ? undefined : { afterMs };
}

/** Removes the requests and the cordon of tasks that have finished or gone. */
async function tidy(name: string, run: Run): Promise<void> {
  const { client, nodes, nodeImages, log, signal } = run;
  const live = run.tasksOfNode(name).filter((task) => !isFinished(stateOf(task)) && run.jobOf(task));
  const node = nodes.get(name);
  const cordoner = cordonedBy(node);
  // If somebody has lifted our cordon, the next one may be theirs.
  if (node && cordoner && !(node.spec?.unschedulable && live.some((task) => task.metadata.name === cordoner))) {
    nodes.remember(await setCordon(client, node, undefined, signal));
    log.info({ node: name, task: cordoner }, "uncordoned a node");
  }
  const nodeImage = nodeImages.get(name);
  if (!nodeImage) return;
  for (const job of ownerNames(imagePrePullJobKind, nodeImage)) {
    if (live.some(({ spec }) => spec.taskID === job && spec.state === "Pulling")) continue;
    await removeRequest(run, nodeImage, ownerOf(imagePrePullJobKind, job), signal);
  }
}

/** Returns when to look again, if no change will say so. */
async function move(task: NodeTask, run: Run): Promise<number | undefined> {
  const { nodes, nodeImages, tasks, clock } = run;
  const { nodeName } = task.spec;
  const job = run.jobOf(task);
  const next = planTask(task, job, {
    available: !whyUnavailable(nodes.get(nodeName), nodeImages.get(nodeName)),
    now: clock.now(),
    listenedMs: tasks.watchingSince === undefined ? undefined : clock.monotonic() - tasks.watchingSince,
  });
  switch (next.do) {
    case "wait":
      return next.leftMs;
    case "withdraw":
      return withdraw(task, run);
    case "open":
      return open(task, next.stage, run);
    case "record":
      return record(task, next.result, run);
    case "pull":
      return job?.kind === "ImagePrePullJob" ? pull(task, job, next, run) : undefined;
    case "drain":
      return drain(task, next, run);
  }
}

/** Fails with a conflict if the task has moved on. */
export async function withdraw({ metadata }: NodeTask, { client, signal }: Run): Promise<undefined> {
  const { name, uid, resourceVersion } = metadata;
  await client.delete(nodeTaskKind, name, { preconditions: { uid, resourceVersion }, signal });
}

async function open(
  { metadata }: NodeTask,
  state: TaskStage,
  { client, tasks, clock, signal }: Run,
): Promise<undefined> {
  const { name, resourceVersion } = metadata;
  const patch = { metadata: { resourceVersion }, spec: { state, startTime: timestamp(clock.now()) } };
  tasks.remember(await client.patch(nodeTaskKind, name, patch, { signal }));
}

async function record(task: NodeTask, result: StepResult, run: Run): Promise<undefined> {
  const { client, tasks, log, clock, signal } = run;
  const status = statusAfter(task, result, clock.now());
  tasks.remember(await client.replace(nodeTaskKind, { ...task, status }, { subresource: "status", signal }));
  const { event, action, reason } = result;
  if (action === "Failure") log.warn({ task: task.metadata.name, event, reason }, "a task's step failed");
}

async function pull(task: NodeTask, job: ImagePrePullJob, time: TimeLeft, run: Run): Promise<number | undefined> {
  const nodeImage = run.nodeImages.get(task.spec.nodeName);
  if (!nodeImage) return undefined;
  const request = requestFor(job, task);
  const stored = findRequest(nodeImage, request.owner);
  const asked = stored && requestHash(stored) === requestHash(request);
  const fail = (reason: string) => record(task, { event: "Pull", action: "Failure", reason }, run);

  if (!asked && !time.timeout) {
    const problem = entryLimitProblem(nodeImage.spec, request);
    if (problem) return fail(`${entryLimitExceeded}: ${problem}`);
    try {
      await applyRequest(run, nodeImage, request, run.signal);
    } catch (error) {
      if (!isRefusal(error)) throw error;
      return fail(`the node's NodeImage cannot be written: ${error.message}`);
    }
    return time.leftMs;
  }

  const reported = asked ? requestResults(nodeImage, request.owner)?.images : undefined;
  const result = pullResult(reported ?? request.images.map((image) => ({ image, phase: "Waiting" })), time.timeout);
  if (!result) return time.leftMs;
  // This order ends the pull before the slot is free. If only the first write arrives, the node is simply asked again.
  if (stored) await removeRequest(run, nodeImage, request.owner, run.signal);
  return record(task, result, run);
}

async function drain(task: NodeTask, { leftMs, timeout }: TimeLeft, run: Run): Promise<number | undefined> {
  const obstacles = await cordonAndEvict(task, run).catch((error: unknown) => {
    if (!timeout) throw error;
    return [messageOf(error)];
  });
  if (obstacles.length === 0) return open(task, "Upgrading", run);
  if (!timeout) return Math.min(leftMs, evictEveryMs);
  return record(task, { event: "TimeOut", action: "Failure", reason: [timeout, ...obstacles].join("; ") }, run);
}

async function cordonAndEvict(task: NodeTask, { client, nodes, log, signal }: Run): Promise<string[]> {
  const { nodeName } = task.spec;
  const node = nodes.get(nodeName);
  if (node && !node.spec?.unschedulable) {
    nodes.remember(await setCordon(client, node, task, signal));
    log.info({ node: nodeName, task: task.metadata.name }, "cordoned a node");
  }
  return evictPods(client, nodeName, signal);
}
