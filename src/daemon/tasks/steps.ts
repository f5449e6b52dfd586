// The steps of a task that are the node's to take.
import { sameVersion, type NodeTask, type TaskEvent } from "../../api/v1alpha1/index.ts";
import { stateOf, type StepResult } from "../../entries/task-progress.ts";
import { messageOf, type Logger } from "../../telemetry/logger.ts";
import { runChecks, type Measure } from "./checks.ts";
import type { Upgrade, UpgradeHandler } from "./upgrade-handler.ts";

export interface Agent {
  /** The version of the running code. */
  readonly version: string;
  readonly upgradeHandler?: UpgradeHandler;
  readonly measure: Measure;
  readonly log: Logger;
}

type TaskStep = (signal: AbortSignal) => Promise<StepResult>;

/** Undefined when the task has finished, or the next move is the controller's. A step rejects only if `signal` aborts. */
export function nextStep(task: NodeTask, agent: Agent): TaskStep | undefined {
  const upgrade = upgradeOf(task, agent);
  switch (stateOf(task)) {
    case "Init":
      return (signal) => accept(task, agent, signal);
    case "Checking":
      return step("Check", async (signal) => {
        const handler = task.spec.type === "upgrade" ? handlerOf(agent) : undefined;
        const unmeasured = await runChecks(task.spec.item.checkItems ?? [], agent.measure, signal);
        if (unmeasured.length > 0) agent.log.warn({ items: unmeasured }, "skipped checks of what is not visible here");
        await handler?.check(upgrade, signal);
      });
    case "BackingUp":
      if (task.spec.state !== "Upgrading") return undefined;
      return step("Backup", async (signal) => {
        requireVersion(agent, upgrade.fromVersion);
        await handlerOf(agent).backUp(upgrade, signal);
      });
    case "Upgrading":
      return step("Upgrade", async (signal) => {
        await handlerOf(agent).upgrade(upgrade, signal);
        requireVersion(agent, upgrade.toVersion);
      });
    case "RollingBack":
      return async (signal) => {
        const result = await step("Rollback", async () => {
          await handlerOf(agent).rollBack(upgrade, signal);
          requireVersion(agent, upgrade.fromVersion);
        })(signal);
        const reason = result.reason ? `the rollback failed: ${result.reason}` : `rolled back to ${agent.version}`;
        return { ...result, reason };
      };
    default:
      return undefined;
  }
}

async function accept(
  { spec }: NodeTask,
  { version, upgradeHandler }: Agent,
  signal: AbortSignal,
): Promise<StepResult> {
  if (spec.type !== "upgrade") return { event: "Init", action: "Success" };
  await upgradeHandler?.settled?.(signal);
  if (!sameVersion(version, spec.item.version)) return { event: "Init", action: "Success", fromVersion: version };
  return { event: "Upgrade", action: "Success", fromVersion: version, reason: "the node runs this version already" };
}

function step(event: TaskEvent, work: (signal: AbortSignal) => Promise<void>): TaskStep {
  return (signal) =>
    work(signal).then(
      () => ({ event, action: "Success" }),
      (error: unknown) => ({ event, action: "Failure", reason: messageOf(error) || "no cause was given" }),
    );
}

function upgradeOf({ metadata, spec: { item }, status }: NodeTask, agent: Agent): Upgrade {
  return {
    id: metadata.uid ?? "",
    fromVersion: status?.fromVersion ?? agent.version,
    toVersion: item.version ?? "",
    image: item.image,
    digest: item.digest,
  };
}

function handlerOf({ upgradeHandler }: Agent): UpgradeHandler {
  if (upgradeHandler) return upgradeHandler;
  throw new Error(
    'this agent was not installed by "nodeimage host install", so it cannot replace itself; ' +
      'upgrade it as it was installed, such as with "helm upgrade" for the chart\'s DaemonSet',
  );
}

function requireVersion({ version }: Agent, expected: string): void {
  if (!sameVersion(version, expected)) throw new Error(`the agent runs ${version}, not ${expected}`);
}
