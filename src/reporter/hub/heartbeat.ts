import { edgeClusterKind, offlineAfterSeconds, reporterName, type EdgeCluster } from "../../api/v1alpha1/index.ts";
import { hasStatus, isConflict } from "../../kube/api-error.ts";
import { leases } from "../../kube/builtin.ts";
import type { KubeClient } from "../../kube/client.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { retry } from "../../time/backoff.ts";
import { microTimestamp, type Clock } from "../../time/clock.ts";
import { statusOf, type Report } from "./status.ts";

export interface Caller {
  client: KubeClient;
  cluster: string;
  /** Tells this cluster from another that was given the same name. */
  clusterId: string;
  clock: Clock;
}

/** The hub answered, and will not have this reporter. */
export class NotAdmitted extends Error {
  override readonly name = "NotAdmitted";
}

const beatTimeoutMs = 15_000;

/** Renews the Lease and writes the status. Returns the milliseconds until the next beat is due. */
export async function beat(caller: Caller, report: Report, signal: AbortSignal): Promise<number> {
  const { client, cluster, clock } = caller;
  const limited = AbortSignal.any([signal, AbortSignal.timeout(beatTimeoutMs)]);
  async function once(): Promise<number> {
    const edgeCluster = await client.get(edgeClusterKind, `${cluster}/${cluster}`, { signal: limited });
    await renewLease(caller, edgeCluster, limited);
    const status = statusOf(edgeCluster, report, clock.now());
    await client.replace(edgeClusterKind, { ...edgeCluster, status }, { subresource: "status", signal: limited });
    return (offlineAfterSeconds(edgeCluster) * 1000) / 3;
  }
  try {
    const backoff = { initialMs: 50, maxMs: 500 };
    return await retry(once, { backoff, attempts: 5, retryIf: isConflict, clock, signal: limited });
  } catch (error) {
    if (!hasStatus(error, 401, 403, 404)) throw error;
    throw new NotAdmitted(
      `the hub does not accept this kubeconfig for the cluster "${cluster}": it is another cluster's, or was revoked; ` +
        `"nodeimage fleet join ${cluster}" prints one that works (${messageOf(error)})`,
    );
  }
}

/** Two clusters under one name would delete each other's objects. A rebuilt one takes over when the old is Offline. */
async function renewLease(caller: Caller, edgeCluster: EdgeCluster, signal: AbortSignal): Promise<void> {
  const { client, cluster, clusterId, clock } = caller;
  const lease = await client.get(leases, `${cluster}/${reporterName}`, { signal });
  const holder = lease.spec?.holderIdentity;
  // A holder that never wrote a status leaves the cluster Pending, and so it would never be Offline.
  const { state, lastReportTime } = edgeCluster.status ?? {};
  if (holder && holder !== clusterId && lastReportTime && state !== "Offline") {
    throw new NotAdmitted(
      `another cluster reports as "${cluster}": join this one under a name of its own, or wait until the other is Offline`,
    );
  }
  const spec = {
    holderIdentity: clusterId,
    leaseDurationSeconds: offlineAfterSeconds(edgeCluster),
    renewTime: microTimestamp(clock.now()),
  };
  await client.replace(leases, { ...lease, spec }, { signal });
}
