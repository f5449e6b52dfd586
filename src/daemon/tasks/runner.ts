// Follows this node's NodeTasks and takes the steps that are the node's. Its only memory is their status.
import { isFinished, nodeTaskKind, taskLabelValue, taskNodeLabel, type NodeTask } from "../../api/v1alpha1/index.ts";
import { stateOf, statusAfter, type StepResult } from "../../entries/task-progress.ts";
import { isConflict } from "../../kube/api-error.ts";
import { Cache } from "../../kube/cache.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Controller } from "../../reconcile/controller.ts";
import { runTogether } from "../../reconcile/run-together.ts";
import type { Metrics } from "../../telemetry/metrics.ts";
import { retry } from "../../time/backoff.ts";
import type { Clock } from "../../time/clock.ts";
import { nextStep, type Agent } from "./steps.ts";

export interface TaskRunnerOptions extends Agent {
  readonly nodeName: string;
  readonly client: KubeClient;
  readonly metrics: Metrics;
  readonly clock: Clock;
}

type Runner = TaskRunnerOptions & { tasks: Cache<NodeTask> };

/** All upgrades share this key, which is no task's name, so that two never run at once. */
const upgradeKey = "/upgrade";

/** Runs until `signal` aborts. */
export async function runTasks(options: TaskRunnerOptions, signal: AbortSignal): Promise<void> {
  const { nodeName, client, log, metrics, clock } = options;
  const labelSelector = `${taskNodeLabel}=${taskLabelValue(nodeName)}`;
  const tasks = new Cache(client, nodeTaskKind, { labelSelector, log, clock });

  async function reconcile(key: string, stop: AbortSignal): Promise<undefined> {
    const candidates = key === upgradeKey ? upgradesInOrder(tasks.list()) : [tasks.get(key)];
    const task = candidates.find((each) => each?.spec.nodeName === nodeName);
    if (task) await takeStep(task, { ...options, tasks }, stop);
  }

  const controller = new Controller({ name: "nodetask", reconcile, log, metrics, clock }).watch(
    tasks,
    (task, previous, name) => [(task ?? previous)?.spec.type === "upgrade" ? upgradeKey : name],
  );
  async function work(stop: AbortSignal): Promise<void> {
    await tasks.whenSynced(stop);
    if (tasks.synced) options.upgradeHandler?.connected?.();
    await controller.run(stop);
  }
  await runTogether([tasks, { run: work }], signal);
}

/** One that has begun goes before any other. */
function upgradesInOrder(tasks: NodeTask[]): NodeTask[] {
  const open = tasks.filter((task) => task.spec.type === "upgrade" && !isFinished(stateOf(task)));
  return open.sort((a, b) => Number(stateOf(a) === "Init") - Number(stateOf(b) === "Init"));
}

async function takeStep(task: NodeTask, runner: Runner, stop: AbortSignal): Promise<void> {
  const step = nextStep(task, runner);
  if (!step) return;
  const { name, uid } = task.metadata;
  const overtaken = new AbortController();
  const unsubscribe = runner.tasks.onChange((current, _previous, key) => {
    const same = current && current.metadata.uid === uid && stateOf(current) === stateOf(task);
    if (key === name && !same) overtaken.abort(new Error("the task has timed out or was deleted"));
  });
  const signal = AbortSignal.any([stop, overtaken.signal]);
  try {
    await report(task, await step(signal), runner, signal);
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    unsubscribe();
  }
}

/** Outlasts an outage of the API server, so that a step that has ended is not taken again. */
async function report(task: NodeTask, result: StepResult, runner: Runner, signal: AbortSignal): Promise<void> {
  const { client, tasks, log, clock } = runner;
  const { name } = task.metadata;
  function write(): Promise<NodeTask> {
    const latest = tasks.get(name) ?? task;
    const status = statusAfter(latest, result, clock.now());
    return client.replace(nodeTaskKind, { ...latest, status }, { subresource: "status", signal });
  }
  const stored = await retry(write, {
    backoff: { initialMs: 100, maxMs: 5000 },
    onRetry: (err) => log[isConflict(err) ? "debug" : "warn"]({ err, task: name }, "cannot report a task's step"),
    clock,
    signal,
  });
  tasks.remember(stored);
  log.info({ task: name, ...result, state: stateOf(stored) }, "took a task's step");
}
