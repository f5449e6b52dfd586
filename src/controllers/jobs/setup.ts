// ImagePrePullJob and NodeUpgradeJob. Nothing here uses a finalizer: whatever has lost its job is found and removed.
import { nodeTaskKind } from "../../api/v1alpha1/index.ts";
import { Cache } from "../../kube/cache.ts";
import type { Runnable } from "../../reconcile/run-together.ts";
import type { Context } from "../context.ts";
import type { JobContext } from "./context.ts";
import { jobController } from "./job-controller.ts";
import { jobUidOf } from "./job.ts";
import { prePull } from "./pre-pull.ts";
import { taskController } from "./task-controller.ts";
import { upgrade } from "./upgrade.ts";

export function setUpJobs(shared: Context): Runnable[] {
  const { client, log, clock } = shared;
  const tasks = new Cache(client, nodeTaskKind, { log, clock });
  const prePulls = new Cache(client, prePull.resource, { log, clock });
  const upgrades = shared.features.upgrades ? new Cache(client, upgrade.resource, { log, clock }) : undefined;
  const context: JobContext = {
    ...shared,
    tasks,
    tasksOfJob: tasks.index((task) => [jobUidOf(task) ?? ""]),
    tasksOfNode: tasks.index((task) => [task.spec.nodeName]),
    jobOf(task) {
      const job = (task.spec.type === "prepull" ? prePulls : upgrades)?.get(task.spec.taskID);
      return job?.metadata.uid === jobUidOf(task) && !job?.metadata.deletionTimestamp ? job : undefined;
    },
  };
  return [
    tasks,
    prePulls,
    jobController(context, prePull, prePulls),
    ...(upgrades ? [upgrades, jobController(context, upgrade, upgrades)] : []),
    taskController(context, upgrades ? [prePulls, upgrades] : [prePulls]),
  ];
}
