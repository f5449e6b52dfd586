// A hub's part: an EdgeCluster's status is its reporter's, and the controller speaks only when that has gone silent.
import { isDeepStrictEqual } from "node:util";
import {
  edgeClusterKind,
  offlineAfterSeconds,
  reporterName,
  type EdgeCluster,
  type EdgeClusterStatus,
} from "../../api/v1alpha1/index.ts";
import { leases } from "../../kube/builtin.ts";
import { Cache } from "../../kube/cache.ts";
import { keyOf, parseKey } from "../../kube/resource.ts";
import { setOutcome, type Outcome } from "../../reconcile/conditions.ts";
import { Controller, type Requeue } from "../../reconcile/controller.ts";
import type { Runnable } from "../../reconcile/run-together.ts";
import type { Context } from "../context.ts";

const waiting: Outcome = {
  state: "Reconciling",
  reason: "WaitingForReporter",
  message: 'The cluster has not reported yet. Run "nodeimage reporter" in it.',
};
const silent: Outcome = {
  state: "Stalled",
  reason: "NotReporting",
  message:
    "The reporter is silent, so the cluster's data is stale. Check the cluster, its link and the reporter's log.",
};

const outageRecheckMs = 2000;

export function setUpEdgeClusters({ features, client, events, log, metrics, clock }: Context): Runnable[] {
  if (!features.hub) return [];
  const edgeClusters = new Cache(client, edgeClusterKind, { log, clock });
  const reporterLeases = new Cache(client, leases, { fieldSelector: `metadata.name=${reporterName}`, log, clock });
  /** By the Lease's key, and by our own clock: an edge cluster's may be anywhere. */
  const heardAt = new Map<string, number>();
  reporterLeases.onChange((lease, previous, key) => {
    if (!lease) heardAt.delete(key);
    else if (lease.spec?.renewTime !== previous?.spec?.renewTime) heardAt.set(key, clock.monotonic());
  });

  /** Time in which we could not have heard a reporter does not count against it. */
  function msUntilOffline(edgeCluster: EdgeCluster, leaseKey: string): number {
    const listeningSince = reporterLeases.watchingSince;
    if (listeningSince === undefined) return outageRecheckMs;
    const silentSince = Math.max(listeningSince, heardAt.get(leaseKey) ?? -Infinity);
    return silentSince + offlineAfterSeconds(edgeCluster) * 1000 - clock.monotonic();
  }

  async function reconcile(key: string, signal: AbortSignal): Promise<Requeue> {
    const edgeCluster = edgeClusters.get(key);
    if (!edgeCluster) return undefined;
    const { state, lastReportTime } = edgeCluster.status ?? {};
    if (lastReportTime && state !== "Offline") {
      const leaseKey = keyOf({ namespace: parseKey(key).namespace, name: reporterName });
      if (msUntilOffline(edgeCluster, leaseKey) <= 0) {
        // A watch that has gone silent looks like a silent reporter.
        const lease = await client.find(leases, leaseKey, { signal });
        if (lease) reporterLeases.remember(lease);
      }
      const afterMs = msUntilOffline(edgeCluster, leaseKey);
      if (afterMs > 0) return { afterMs };
    }
    const status = statusWithoutReporter(edgeCluster, clock.now());
    if (isDeepStrictEqual(status, edgeCluster.status)) return undefined;
    edgeClusters.remember(
      await client.replace(edgeClusterKind, { ...edgeCluster, status }, { subresource: "status", signal }),
    );
    if (status.state === "Offline" && state !== "Offline") {
      log.warn({ cluster: edgeCluster.metadata.name }, "an edge cluster went offline");
      events.record(edgeCluster, "Warning", silent.reason, silent.message);
    }
    return undefined;
  }

  const controller = new Controller({ name: "edgecluster", reconcile, log, metrics, clock })
    .watch(edgeClusters)
    // A renewal needs no look: the timer is still set, and a reporter that returns writes its status.
    .watch(reporterLeases, () => []);
  return [edgeClusters, reporterLeases, controller];
}

function statusWithoutReporter({ metadata: { generation }, status }: EdgeCluster, now: number): EdgeClusterStatus {
  const hasReported = status?.lastReportTime !== undefined;
  return {
    ...status,
    state: hasReported ? "Offline" : "Pending",
    observedGeneration: generation,
    conditions: setOutcome(status?.conditions, hasReported ? silent : waiting, generation, now),
  };
}
