// What the reporter says of its cluster in the hub's EdgeCluster.
import {
  maxClusterResources,
  type EdgeCluster,
  type EdgeClusterState,
  type EdgeClusterStatus,
} from "../../api/v1alpha1/index.ts";
import type { ApiError } from "../../kube/api-error.ts";
import { setOutcome, type Outcome } from "../../reconcile/conditions.ts";
import { timestamp } from "../../time/clock.ts";
import type { NodeTotals } from "../cluster-status.ts";
import { isQuotaFull } from "./mirror.ts";

export interface Report {
  totals: NodeTotals | undefined;
  state: EdgeClusterState;
  outcome: Outcome;
}

export interface Progress {
  unwatched: readonly string[];
  refusals: readonly ApiError[];
  caughtUp: boolean;
}

export function assess({ unwatched, refusals, caughtUp }: Progress): Omit<Report, "totals"> {
  const degraded = (reason: string, message: string) =>
    ({ state: "Degraded", outcome: { state: "Stalled", reason, message } }) as const;
  if (unwatched.length > 0) {
    return degraded(
      "CannotWatch",
      `The reporter cannot watch its cluster's ${unwatched.join(", ")}. Its log has the cause.`,
    );
  }
  if (refusals.some(isQuotaFull)) {
    const advice = 'Report fewer kinds or namespaces, or run "nodeimage fleet join" with a higher --max-objects.';
    return degraded("QuotaExceeded", `The cluster has more objects than its quota in the hub allows. ${advice}`);
  }
  if (refusals[0]) return degraded("HubRefused", `The hub refuses objects: ${refusals[0].message.slice(0, 500)}`);
  return caughtUp
    ? { state: "Online", outcome: { state: "Ready", reason: "Reporting", message: "The hub follows the cluster." } }
    : { state: "Syncing", outcome: { state: "Reconciling", reason: "Syncing", message: "The hub is catching up." } };
}

export function statusOf({ metadata, status }: EdgeCluster, report: Report, now: number): EdgeClusterStatus {
  const { totals } = report;
  return {
    ...status,
    ...(totals && { ...totals, capacity: withinLimit(totals.capacity), allocatable: withinLimit(totals.allocatable) }),
    state: report.state,
    lastReportTime: timestamp(now),
    observedGeneration: metadata.generation,
    conditions: setOutcome(status?.conditions, report.outcome, metadata.generation, now),
  };
}

/** Some device plugins make a resource for each device. Kubernetes's own have no domain, and go first. */
function withinLimit(resources: Record<string, string>): Record<string, string> {
  const ownFirst = Object.entries(resources).sort(([a], [b]) => Number(a.includes("/")) - Number(b.includes("/")));
  return Object.fromEntries(ownFirst.slice(0, maxClusterResources));
}
