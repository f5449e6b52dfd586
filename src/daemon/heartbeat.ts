import {
  daemonLeaseDurationSeconds,
  daemonLeaseLabels,
  daemonLeaseName,
  daemonLeaseRenewSeconds,
  daemonRenewTimeAnnotation,
  daemonVersionAnnotation,
  nodeImageKind,
  nodeLeaseDurationSeconds,
  nodeLeaseNamespace,
} from "../api/v1alpha1/index.ts";
import { hasStatus, isNotFound } from "../kube/api-error.ts";
import { leases, nodes } from "../kube/builtin.ts";
import type { KubeClient } from "../kube/client.ts";
import { ownerReference, type OwnerReference } from "../kube/resource.ts";
import { messageOf, type Logger } from "../telemetry/logger.ts";
import { retry } from "../time/backoff.ts";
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
  const { nodeName, clock, log } = options;
  let known: { owner: OwnerReference; until: number } | undefined;
  let leaseUid: string | undefined;
  let isHost = false;
  let wasOwnerless = false;

  async function write(owner: OwnerReference, limited: AbortSignal): Promise<string | undefined> {
    try {
      if (!isHost) return await renewOwnLease(options, owner, limited);
    } catch (error) {
      // This is how the API server refuses a node any other Lease.
      isHost = hasStatus(error, 403) && messageOf(error).includes(nodeLeaseNamespace);
      if (!isHost) throw error;
    }
    return annotateNodeLease(options, owner, limited);
  }

  async function renew(): Promise<void> {
    // A request that hangs must leave time for another before the Lease runs out.
    const limited = AbortSignal.any([signal, AbortSignal.timeout(renewMs / 2)]);
    const remembered = known && clock.monotonic() < known.until ? known.owner : undefined;
    const owner = remembered ?? (await findOwner(options, limited));
    if (!remembered && owner.kind === nodes.kind) known = { owner, until: clock.monotonic() + ownerRecheckMs };
    const before = leaseUid;
    leaseUid = await write(owner, limited);
    options.onRenewed?.();
    wasOwnerless = false;
    if (remembered && before !== undefined && leaseUid !== before) {
      // The Lease was collected with its Node. A Node of the same name has another UID, so look again at once.
      known = undefined;
      await renew();
    }
  }

  function onRetry(err: unknown): void {
    if (!(err instanceof Ownerless)) return log.warn({ err }, "cannot renew the daemon's Lease");
    if (!wasOwnerless) log.info({ node: nodeName }, "waiting for a Node or a NodeImage of this name");
    wasOwnerless = true;
  }

  const backoff = { initialMs: 500, maxMs: renewMs / 2 };
  while (!signal.aborted) {
    // Only a stop ends the tries.
    await retry(renew, { backoff, onRetry, clock, signal }).catch(() => undefined);
    await pause(clock, renewMs, signal);
  }
}

/** Nothing would ever collect a Lease, and nothing would read it. */
class Ownerless extends Error {}

/** A daemon may work before its Node joins, or after it has gone. Its Lease then goes with the NodeImage. */
async function findOwner({ client, nodeName }: HeartbeatOptions, signal: AbortSignal): Promise<OwnerReference> {
  const node = await client.find(nodes, nodeName, { signal });
  if (node) return ownerReference(nodes, node);
  const nodeImage = await client.find(nodeImageKind, nodeName, { signal });
  if (nodeImage) return ownerReference(nodeImageKind, nodeImage);
  throw new Ownerless();
}

async function renewOwnLease(
  { client, namespace, nodeName, version, clock }: HeartbeatOptions,
  owner: OwnerReference,
  signal: AbortSignal,
): Promise<string | undefined> {
  const metadata = {
    name: daemonLeaseName(nodeName),
    namespace,
    labels: daemonLeaseLabels,
    annotations: { [daemonVersionAnnotation]: version },
    ownerReferences: [owner],
  };
  const renewTime = microTimestamp(clock.now());
  const spec = { holderIdentity: nodeName, leaseDurationSeconds: daemonLeaseDurationSeconds, renewTime };
  const options = { fieldManager: "nodeimage-daemon", force: true, signal };
  return (await client.apply(leases, { metadata, spec }, options)).metadata.uid;
}

/** The spec of a Lease that exists is the kubelet's, and so is its owner, unless that is our stand-in. */
async function annotateNodeLease(
  { client, nodeName, version, clock }: HeartbeatOptions,
  owner: OwnerReference,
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
    return client.create(leases, { metadata: { ...name, ...ours, ownerReferences: [owner] }, spec }, { signal });
  });
  // A kubelet names its Node only on a Lease that has no owner.
  if (lease.metadata.ownerReferences?.some(({ kind, uid }) => kind === nodeImageKind.kind && uid !== owner.uid)) {
    await client.patch(leases, name, { metadata: { ownerReferences: [owner] } }, { signal });
  }
  return lease.metadata.uid;
}
