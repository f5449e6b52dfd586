import {
  confirmedAnnotation,
  jobDefaults,
  nodeUpgradeJobKind,
  sameVersion,
  type NodeTask,
  type NodeUpgradeJob,
} from "../../api/v1alpha1/index.ts";
import { stateOf } from "../../entries/task-progress.ts";
import type { JobKind } from "./job.ts";

export const upgrade: JobKind<NodeUpgradeJob> = {
  resource: nodeUpgradeJobKind,
  taskType: "upgrade",
  states: ["Init", "Checking", "BackingUp", "Upgrading"],
  lastEvent: "Upgrade",
  exclusive: true,
  item: ({ spec }) => ({
    checkItems: spec.checkItems,
    version: spec.version,
    image: spec.image || undefined,
    digest: spec.imageDigestGatter?.value,
  }),
  tolerance({ spec }, tasks) {
    if (spec.failureTolerate) return Number(spec.failureTolerate);
    // A tenth of a fleet is too many to lose to a release that has never worked.
    const proven = tasks.some((task) => stateOf(task) === "Successful" && formerVersion(task));
    return proven ? Number(jobDefaults.failureTolerate) : 0;
  },
  status(common, lines, tasks) {
    const currentVersion = tasks.find((task) => stateOf(task) === "Successful")?.spec.item.version;
    const byVersion = Map.groupBy(tasks.flatMap((task) => formerVersion(task) ?? []).sort(), (version) => version);
    const historicVersion = [...byVersion.values()].sort((a, b) => b.length - a.length)[0]?.[0];
    return {
      ...common,
      ...(currentVersion && { currentVersion }),
      ...(historicVersion && { historicVersion }),
      nodeStatus: [...lines],
    };
  },
};

/** Undefined for a node that ran the wanted version all along. */
function formerVersion({ spec, status }: NodeTask): string | undefined {
  return sameVersion(status?.fromVersion, spec.item.version) ? undefined : status?.fromVersion;
}

export function awaitsConfirmation(job: NodeUpgradeJob, task: NodeTask): boolean {
  if (!job.spec.requireConfirmation || stateOf(task) !== "BackingUp" || task.spec.state !== "Checking") return false;
  return ![job, task].some(({ metadata }) => metadata.annotations?.[confirmedAnnotation] === "true");
}
