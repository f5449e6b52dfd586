// Runs one kind of job: creates its NodeTasks in turn, and sums them up in its status.
import { isDeepStrictEqual } from "node:util";
import { isFinished, nodeTaskKind, type NodeTask } from "../../api/v1alpha1/index.ts";
import { stateOf } from "../../entries/task-progress.ts";
import { isConflict } from "../../kube/api-error.ts";
import type { Cache } from "../../kube/cache.ts";
import { Controller, type Requeue } from "../../reconcile/controller.ts";
import { whyUnavailable } from "../rollout/availability.ts";
import { chooseNodes } from "../rollout/node-choice.ts";
import { viewPeer } from "../rollout/peer-view.ts";
import { Starter, writeEach } from "../rollout/starter.ts";
import type { JobContext } from "./context.ts";
import { cordonedBy } from "./drain.ts";
import { storedSize } from "./fit-lines.ts";
import { planJob, type Fleet, type JobPlan } from "./job-plan.ts";
import { jobStatus } from "./job-status.ts";
import { jobUidOf, newTask, settingsOf, type Job, type JobKind } from "./job.ts";
import { withdraw } from "./task-controller.ts";

/** Changes that free no slot are gathered for this long, since each plan looks at every node. */
const gatherMs = 200;
/** etcd keeps every version of a job until it compacts, so a large one is written less often. */
const statusBytesPerSecond = 64 * 1024;

/** What is remembered of an unfinished job. A new leader needs none of it. */
interface Memory {
  readonly uid: string | undefined;
  readonly starter: Starter;
  nextWriteAt: number;
}

interface Run<J extends Job> extends JobContext {
  readonly kind: JobKind<J>;
  readonly jobs: Cache<J>;
  readonly memories: Map<string, Memory>;
  readonly signal: AbortSignal;
}

export function jobController<J extends Job>(context: JobContext, kind: JobKind<J>, jobs: Cache<J>): Controller {
  const { nodes, nodeImages, tasks, log, metrics, clock } = context;
  const memories = new Map<string, Memory>();
  const controller: Controller = new Controller({
    name: kind.resource.kind.toLowerCase(),
    reconcile: (name, signal) => reconcile(name, { ...context, kind, jobs, memories, signal }),
    // One at a time, so that each job sees which nodes the last one took.
    concurrency: kind.exclusive ? 1 : 4,
    log,
    metrics,
    clock,
  });
  const soon = (names: Iterable<string>) => {
    for (const name of names) controller.enqueue(name, gatherMs);
    return [];
  };
  return controller
    .watch(jobs)
    .watch(tasks, (task, previous) => {
      const { type, taskID = "" } = (task ?? previous)?.spec ?? {};
      if (type !== kind.taskType) return [];
      if (kind.exclusive) soon(memories.keys());
      return task && !isFinished(stateOf(task)) ? soon([taskID]) : [taskID];
    })
    .watch(nodes, (node, previous, name) => {
      const [is, was] = [node, previous].map((each) => [
        each?.metadata.uid,
        each?.metadata.labels,
        cordonedBy(each),
        whyUnavailable(each, nodeImages.get(name)),
      ]);
      return isDeepStrictEqual(is, was) ? [] : soon(unfinished(jobs));
    })
    .watch(nodeImages, (nodeImage, previous, name) => {
      const node = nodes.get(name);
      return whyUnavailable(node, nodeImage) === whyUnavailable(node, previous) ? [] : soon(unfinished(jobs));
    });
}

function unfinished(jobs: { list(): Job[] }): string[] {
  return jobs.list().flatMap(({ metadata, status }) => (isFinished(status?.state) ? [] : [metadata.name]));
}

async function reconcile<J extends Job>(name: string, run: Run<J>): Promise<Requeue> {
  const { kind, jobs, memories } = run;
  const job = jobs.get(name);
  if (!job || job.metadata.deletionTimestamp || isFinished(job.status?.state)) {
    memories.delete(name);
    return job && tendFinished(job, run);
  }
  const { uid = "" } = job.metadata;
  const known = memories.get(name);
  const memory = known?.uid === uid ? known : { uid, starter: new Starter(), nextWriteAt: -Infinity };
  memories.set(name, memory);

  // A task that has arrived answers for its own start.
  for (const task of run.tasksOfJob(uid)) memory.starter.forget(task.spec.nodeName);

  const fleet = survey(job, memory, run);
  const plan = planJob(job, fleet);
  // The status is written even if tasks cannot be.
  const [requeue, acted] = await Promise.allSettled([
    publishStatus(job, plan, fleet.tasks, memory, run),
    writeEach(plan.withdraw, (task) => withdraw(task, run)).then(() =>
      memory.starter.start(plan.start, (node) =>
        createTask(newTask(kind, job, node, run.clock.now(), plan.sources.get(node)), run),
      ),
    ),
  ]);
  if (acted.status === "rejected") throw acted.reason;
  if (requeue.status === "rejected") throw requeue.reason;
  return requeue.value;
}

function survey<J extends Job>(job: J, { starter }: Memory, run: Run<J>): Fleet {
  const { kind, nodes, nodeImages } = run;
  const tasks = run.tasksOfJob(job.metadata.uid ?? "");
  const { chosen, unknownNames } = chooseNodes(settingsOf(job).choice, nodes.list());
  const peerOf = (name: string, task: NodeTask | undefined) => {
    const [node, nodeImage] = [nodes.get(name), nodeImages.get(name)];
    const part = { images: [], sources: task?.spec.sources, downloadedAt: () => Date.parse(task?.status?.time ?? "") };
    return whyUnavailable(node, nodeImage) ? undefined : viewPeer(node, nodeImage, part, run.clock.now());
  };
  return {
    peerOf: kind.taskType === "prepull" ? peerOf : undefined,
    chosen: chosen.map((node) => {
      const { name } = node.metadata;
      return {
        name,
        unavailable: whyUnavailable(node, nodeImages.get(name)),
        heldBy: kind.exclusive ? otherJobOn(name, job, run) : undefined,
        starting: starter.stateOf(name) === "starting",
      };
    }),
    unknownNames,
    tasks,
    cordoning: new Set(tasks.flatMap((task) => cordonedBy(nodes.get(task.spec.nodeName)) ?? [])),
    tolerance: kind.tolerance(job, tasks),
  };
}

function otherJobOn<J extends Job>(node: string, job: J, { kind, memories, tasksOfNode }: Run<J>): string | undefined {
  const { uid } = job.metadata;
  const others = tasksOfNode(node).filter((task) => task.spec.type === kind.taskType && jobUidOf(task) !== uid);
  return (
    others.find((task) => !isFinished(stateOf(task)))?.spec.taskID ??
    memories.entries().find(([, other]) => other.uid !== uid && other.starter.stateOf(node) === "starting")?.[0]
  );
}

async function createTask(draft: ReturnType<typeof newTask>, run: JobContext & { signal: AbortSignal }): Promise<void> {
  const { client, tasks, signal } = run;
  const task = await client.create(nodeTaskKind, draft, { signal }).catch((error: unknown) => {
    if (!isConflict(error)) throw error;
    return client.get(nodeTaskKind, draft.metadata, { signal });
  });
  tasks.remember(task);
}

async function publishStatus<J extends Job>(
  job: J,
  plan: JobPlan,
  tasks: readonly NodeTask[],
  memory: Memory,
  { kind, jobs, client, events, log, clock, signal }: Run<J>,
): Promise<Requeue> {
  const afterMs = memory.nextWriteAt - clock.monotonic();
  if (afterMs > 0 && !plan.result) return { afterMs };
  const status = jobStatus(kind, job, plan, tasks, clock.now());
  if (isDeepStrictEqual(status, job.status)) return undefined;
  const stored = await client.replace(kind.resource, { ...job, status }, { subresource: "status", signal });
  memory.nextWriteAt = clock.monotonic() + Math.max(gatherMs, (1000 * storedSize(stored)) / statusBytesPerSecond);
  jobs.remember(stored);
  if (plan.result) {
    const reason = status?.reason ?? "";
    log.info({ kind: job.kind, job: job.metadata.name, state: plan.result, reason }, "a job finished");
    events.record(job, plan.result === "Failed" ? "Warning" : "Normal", plan.result, reason);
  }
  return undefined;
}

/** Only its TTL can change, so the status of a finished job stays as it is. */
async function tendFinished<J extends Job>(job: J, { kind, jobs, client, clock, signal }: Run<J>): Promise<Requeue> {
  const { name, uid, resourceVersion, generation, deletionTimestamp } = job.metadata;
  if (deletionTimestamp) return undefined;
  if (job.status?.observedGeneration !== generation) {
    const conditions = job.status?.conditions?.map((each) => ({ ...each, observedGeneration: generation }));
    const status = { ...job.status, conditions, observedGeneration: generation };
    jobs.remember(await client.replace(kind.resource, { ...job, status }, { subresource: "status", signal }));
    return undefined;
  }
  const { ttlSeconds } = settingsOf(job);
  if (ttlSeconds === undefined) return undefined;
  const afterMs = Date.parse(job.status?.time ?? "") + ttlSeconds * 1000 - clock.now();
  if (afterMs > 0) return { afterMs };
  await client.delete(kind.resource, name, { preconditions: { uid, resourceVersion }, signal });
  return undefined;
}
