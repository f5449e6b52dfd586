import {
  daemonLeaseDurationSeconds,
  daemonLeaseLabels,
  daemonLeaseName,
  daemonLeaseRenewSeconds,
  daemonRenewTimeAnnotation,
  daemonVersionAnnotation,
  nodeLeaseDurationSeconds,
  nodeLeaseNamespace,
} from "../api/v1alpha1/index.ts";
import { hasStatus, isNotFound } from "../kube/api-error.ts";
import { leases, nodes } from "../kube/builtin.ts";
import type { KubeClient } from "../kube/client.ts";
import { ownerReference, type OwnerReference } from "../kube/resource.ts";
import { messageOf, type Logger } from "../telemetry/logger.ts";
import { backoffDelay } from "../time/backoff.ts";
import { microTimestamp, pause, type Clock } from "../time/clock.ts";

export interface HeartbeatOptions {
  readonly client: KubeClient;
  readonly namespace: string;
  readonly nodeName: string;
  readonly version: string;
  readonly clock: Clock;
  readonly log: Logger;
  readonly onRenewed?: () => void;
}

const renewMs = daemonLeaseRenewSeconds * 1000;
/** The garbage collector misses a Node that is replaced while it cannot watch, and would never collect the Lease. */
const ownerRecheckMs = 300_000;

/** Renews the daemon's Lease until `signal` aborts. The Lease stays then, so that a quick restart goes unnoticed. */
export async function runHeartbeat(options: HeartbeatOptions, signal: AbortSignal): Promise<void> {
  const { client, nodeName, clock, log } = options;
  let owner: OwnerReference | undefined;
  let ownerIsCurrent = false;
  let lookedAt = 0;
  let leaseUid: string | undefined;
  let failures = 0;
  let isHost = false;
  while (!signal.aborted) {
    // A request that hangs must leave time for another before the Lease runs out.
    const limited = AbortSignal.any([signal, AbortSignal.timeout(renewMs / 2)]);
    try {
      if (!ownerIsCurrent || clock.monotonic() - lookedAt >= ownerRecheckMs) {
        const node = await client.find(nodes, nodeName, { signal: limited });
        // A Node that has gone stays the owner, or nothing would collect the Lease when the machine follows it.
        if (node) owner = ownerReference(nodes, node);
        ownerIsCurrent = node !== undefined;
        lookedAt = clock.monotonic();
      }
      const uid = await (isHost ? annotateNodeLease : renewOwnLease)(options, owner, limited);
      options.onRenewed?.();
      // The Lease was collected with its Node. A Node of the same name has another UID, so look again at once.
      const recreated = leaseUid !== undefined && uid !== leaseUid && ownerIsCurrent;
      leaseUid = recreated ? undefined : uid;
      failures = 0;
      if (recreated) ownerIsCurrent = false;
      else await pause(clock, renewMs, signal);
    } catch (err) {
      // This is how the API server refuses a node any other Lease.
      if (!isHost && hasStatus(err, 403) && messageOf(err).includes(nodeLeaseNamespace)) {
        isHost = true;
        continue;
      }
      if (!signal.aborted) log.warn({ err }, "cannot renew the daemon's Lease");
      await pause(clock, backoffDelay({ initialMs: 500, maxMs: renewMs / 2 }, ++failures), signal);
    }
  }
}

async function renewOwnLease(
  { client, namespace, nodeName, version, clock }: HeartbeatOptions,
  owner: OwnerReference | undefined,
  signal: AbortSignal,
): Promise<string | undefined> {
  const metadata = {
    name: daemonLeaseName(nodeName),
    namespace,
    labels: daemonLeaseLabels,
    annotations: { [daemonVersionAnnotation]: version },
    ownerReferences: owner && [owner],
  };
  const renewTime = microTimestamp(clock.now());
  const spec = { holderIdentity: nodeName, leaseDurationSeconds: daemonLeaseDurationSeconds, renewTime };
  const options = { fieldManager: "nodeimage-daemon", force: true, signal };
  return (await client.apply(leases, { metadata, spec }, options)).metadata.uid;
}

/** The spec and the owner of a Lease that exists are the kubelet's. */
async function annotateNodeLease(
  { client, nodeName, version, clock }: HeartbeatOptions,
  owner: OwnerReference | undefined,
  signal: AbortSignal,
): Promise<string | undefined> {
  const name = { name: nodeName, namespace: nodeLeaseNamespace };
  const annotations = { [daemonVersionAnnotation]: version, [daemonRenewTimeAnnotation]: microTimestamp(clock.now()) };
  const ours = { labels: daemonLeaseLabels, annotations };
  const lease = await client.patch(leases, name, { metadata: ours }, { signal }).catch((error: unknown) => {
    if (!isNotFound(error)) throw error;
    // Once the node controller has seen a Lease with no time, no renewal counts as later, and the Node goes NotReady.
    // A kubelet that finds a Lease sets only that time.
    const spec = {
      holderIdentity: nodeName,
      leaseDurationSeconds: nodeLeaseDurationSeconds,
      renewTime: microTimestamp(0),
    };
    return client.create(
      leases,
      { metadata: { ...name, ...ours, ownerReferences: owner && [owner] }, spec },
      { signal },
    );
  });
  return lease.metadata.uid;
}
