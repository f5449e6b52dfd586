// Whether a cache or a job has done what a release waits for. Everything here is pure.
import { isFinished, type AnyImageCache, type ImagePrePullJob, type NodeUpgradeJob } from "../../api/v1alpha1/index.ts";
import { findCondition } from "../../reconcile/conditions.ts";

export type CacheOrJob = AnyImageCache | ImagePrePullJob | NodeUpgradeJob;

export interface Demand {
  /** A number, or a percentage of the chosen nodes and the closed ones. Unset, every node that is available. */
  readonly minNodes?: number | string | undefined;
  /** Having no available node is no failure. */
  readonly allowNoNodes?: boolean | undefined;
}

/** What both kinds of status say. */
export interface Tally {
  readonly desired: number;
  readonly succeeded: number;
  /** With the nodes on which one image has failed while another still pulls. */
  readonly failed: number;
  readonly unavailable: number;
  /** The first of them. */
  readonly unavailableNodes: readonly string[];
  /** Nodes that need the images, and that the namespace may not use. They are not among `desired`. */
  readonly closed?: number | undefined;
  /** The first of them. */
  readonly closedNodes?: readonly string[] | undefined;
  /** Nodes are pulling, waiting for their turn, or starting their daemon. */
  readonly busy: boolean;
  /** The first of the nodes that are at work, each with its progress. */
  readonly working: readonly string[];
  readonly failures: readonly string[];
  /** Something that only an edit can mend. */
  readonly problem?: string | undefined;
  /** The controller's own summary. */
  readonly message: string;
}

export interface Verdict {
  readonly state: "Succeeded" | "Failed" | "Waiting";
  readonly message: string;
  readonly tally?: Tally;
}

export const queued: Verdict = { state: "Waiting", message: "it has not had its turn" };
export const unseen: Verdict = { state: "Waiting", message: "the controller has not answered; is it running?" };

const mostShown = 3;

/** Undefined while the status is about an earlier spec. */
export function verdictOn(object: CacheOrJob, demand: Demand): Verdict | undefined {
  if (object.status?.observedGeneration !== object.metadata.generation) return undefined;
  const isJob = object.kind === "ImagePrePullJob" || object.kind === "NodeUpgradeJob";
  const tally = isJob ? tallyJob(object) : tallyCache(object);
  return { ...judge(tally, demand), tally };
}

export function judge(tally: Tally, { minNodes, allowNoNodes }: Demand): Verdict {
  const { desired, succeeded, failed, unavailable, closed = 0, busy, problem } = tally;
  const say = (state: Verdict["state"], ...more: string[]) => ({ state, message: describe(tally, more) });
  if (problem) return { state: "Failed", message: problem };
  if (desired === unavailable && !busy) {
    const message = desired === 0 ? tally.message : describe(tally, []);
    return { state: allowNoNodes ? "Succeeded" : "Failed", message };
  }
  const percentage =
    typeof minNodes === "string" ? Math.ceil((Number.parseInt(minNodes) * (desired + closed)) / 100) : minNodes;
  const needed = Math.max(percentage ?? desired - unavailable, 1);
  if (succeeded >= needed) return say("Succeeded");
  const isInReach = minNodes === undefined ? failed === 0 : desired - failed >= needed;
  if (busy && isInReach) return say("Waiting");
  return minNodes === undefined ? say("Failed") : say("Failed", `--min-nodes needs ${needed}`);
}

function describe(tally: Tally, more: readonly string[]): string {
  const { desired, succeeded, failed, unavailable, unavailableNodes, working, failures } = tally;
  const { closed = 0, closedNodes = [] } = tally;
  return [
    `${succeeded} of ${desired + closed} ${desired + closed === 1 ? "node" : "nodes"} done`,
    ...more,
    ...(working.length > 0
      ? [`waiting for ${some(working.slice(0, mostShown), desired - succeeded - failed - unavailable)}`]
      : []),
    ...(unavailable > 0 ? [`unavailable: ${some(unavailableNodes, unavailable)}`] : []),
    ...(closed > 0 ? [`closed to the namespace: ${some(closedNodes, closed)}`] : []),
    ...failures,
  ].join("; ");
}

export function some(names: readonly string[], total: number): string {
  return names.join(", ") + (total > names.length ? ` and ${total - names.length} more` : "");
}

function tallyCache({ spec, status = {} }: AnyImageCache): Tally {
  const { desired = 0, succeeded = 0, failed = 0, unavailable = 0, failures = [], conditions } = status;
  const { reason = "", message = "" } = findCondition(conditions, "Ready") ?? {};
  const holds = (type: string) => findCondition(conditions, type)?.status === "True";
  const busy = holds("Reconciling");
  const isSpecAtFault = holds("Stalled") && !failures.some((each) => each.reason === reason);
  const suspension = spec.suspend && busy ? `it is suspended: ${message}` : undefined;
  return {
    desired,
    succeeded,
    failed: Math.max(failed, ...failures.map(({ nodes }) => nodes)),
    unavailable,
    unavailableNodes: status.unavailableNodes ?? [],
    closed: status.closed,
    closedNodes: status.closedNodes,
    busy,
    working: (status.unfinishedNodes ?? []).map(({ name, progress }) => (progress ? `${name} (${progress}%)` : name)),
    failures: failures.map(({ reason: cause, nodes, samples }) => {
      const [{ image, message: detail } = {}] = samples;
      const names = samples.slice(0, mostShown).map(({ node }) => node);
      return [`${cause} on ${some(names, nodes)}`, image, detail].filter(Boolean).join(": ");
    }),
    problem: isSpecAtFault || reason === "UnknownNodes" ? `${reason}: ${message}` : suspension,
    message,
  };
}

function tallyJob(job: ImagePrePullJob | NodeUpgradeJob): Tally {
  const { desired = 0, succeeded = 0, failed = 0, unavailable = 0, active = 0, waiting = 0 } = job.status ?? {};
  const { state, reason = "" } = job.status ?? {};
  const lines =
    job.kind === "NodeUpgradeJob" ? job.status?.nodeStatus : job.status?.status?.map(({ nodeStatus }) => nodeStatus);
  const open = (lines ?? []).filter((line) => !isFinished(line.state)).map(({ nodeName }) => nodeName);
  const failures = (lines ?? []).filter((line) => line.state === "Failed").slice(0, mostShown);
  const busy = !isFinished(state) && active + waiting > 0;
  return {
    desired,
    succeeded,
    failed,
    unavailable,
    // While others wait for their turn, the lines do not tell the two apart.
    unavailableNodes: open.length === unavailable ? open.slice(0, 20) : [],
    busy,
    working: [],
    failures: failures.map(({ nodeName, reason: why }) => `failed on ${nodeName}: ${why}`),
    message: reason,
  };
}
