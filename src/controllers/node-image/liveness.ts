import {
  daemonLeaseDurationSeconds,
  daemonLeaseName,
  daemonRenewTimeAnnotation,
  nodeLeaseNamespace,
} from "../../api/v1alpha1/index.ts";
import type { Lease } from "../../kube/builtin.ts";
import type { Cache } from "../../kube/cache.ts";
import { keyOf } from "../../kube/resource.ts";
import type { Context } from "../context.ts";

export interface Verdict {
  /** `unknown`: we have not listened for long enough to say. */
  daemon: "alive" | "dead" | "unknown";
  /** How long this holds if nothing more is heard. */
  holdsForMs: number;
}

/** All times are the controller's own, and monotonic: a node's clock may be anywhere. */
export interface Evidence {
  /** The last sign of life. */
  heardAt: number | undefined;
  /** When we first saw the Node, if it exists. */
  nodeSeenAt: number | undefined;
  /** Since when we would have seen a renewal; undefined while we would not. */
  listeningSince: number | undefined;
  hasLease: boolean;
  leaseMs: number;
  graceMs: number;
}

const outageRecheckMs = 2000;

export function judge(
  { heardAt, nodeSeenAt, listeningSince, hasLease, leaseMs, graceMs }: Evidence,
  now: number,
): Verdict {
  if (heardAt !== undefined && now < heardAt + leaseMs) return { daemon: "alive", holdsForMs: heardAt + leaseMs - now };
  if (listeningSince === undefined) return { daemon: "unknown", holdsForMs: outageRecheckMs };
  // While the API server was away, no daemon could renew either.
  const renewalDue = hasLease ? listeningSince + leaseMs : -Infinity;
  const starting = heardAt === undefined && nodeSeenAt !== undefined;
  const startDue = starting ? Math.max(nodeSeenAt, listeningSince) + graceMs : -Infinity;
  const holdsForMs = Math.max(renewalDue, startDue) - now;
  return holdsForMs > 0 ? { daemon: "unknown", holdsForMs } : { daemon: "dead", holdsForMs: Infinity };
}

/** The node whose daemon holds this Lease. */
export function nodeOfLease(lease: Lease | undefined): string | undefined {
  if (lease?.metadata.namespace === nodeLeaseNamespace) return renewalOf(lease) ? lease.metadata.name : undefined;
  const node = lease?.spec?.holderIdentity;
  return node && lease.metadata.name === daemonLeaseName(node) ? node : undefined;
}

/** On a Node's Lease, the spec tells only of the kubelet. */
function renewalOf(lease: Lease | undefined): unknown {
  const ofNode = lease?.metadata.namespace === nodeLeaseNamespace;
  return ofNode ? lease.metadata.annotations?.[daemonRenewTimeAnnotation] : lease?.spec?.renewTime;
}

/** Gathers the evidence of which daemons are alive. */
export class Liveness {
  readonly #context: Context;
  readonly #leases: Cache<Lease>;
  readonly #hostLeases: Cache<Lease>;
  readonly #heardAt = new Map<string, number>();
  readonly #nodeSeenAt = new Map<string, number>();

  constructor(context: Context, leases: Cache<Lease>, hostLeases: Cache<Lease>) {
    this.#context = context;
    this.#leases = leases;
    this.#hostLeases = hostLeases;
    for (const cache of [leases, hostLeases]) {
      cache.onChange((lease, previous) => {
        const node = nodeOfLease(lease);
        // A Lease in the first list may have been dead for days.
        if (node && cache.synced && renewalOf(lease) !== renewalOf(previous)) this.hear(node);
        if (!lease) this.#forgetIfGone(nodeOfLease(previous));
      });
    }
    context.nodes.onChange((node, previous, name) => {
      if (node?.metadata.uid === previous?.metadata.uid) return;
      if (previous) this.#heardAt.delete(name);
      if (node) this.#nodeSeenAt.set(name, context.clock.monotonic());
      else this.#nodeSeenAt.delete(name);
    });
    context.nodeImages.onChange((nodeImage, _previous, name) => {
      if (!nodeImage) this.#forgetIfGone(name);
    });
  }

  hear(node: string): void {
    this.#heardAt.set(node, this.#context.clock.monotonic());
  }

  verdict(node: string): Verdict {
    const lease = this.#leases.get(this.#leaseKey(node));
    const isHost = this.#hostLeases.get(hostLeaseKey(node)) !== undefined;
    const evidence = {
      heardAt: this.#heardAt.get(node),
      nodeSeenAt: this.#nodeSeenAt.get(node),
      listeningSince: (isHost ? this.#hostLeases : this.#leases).watchingSince,
      hasLease: isHost || lease !== undefined,
      leaseMs: (lease?.spec?.leaseDurationSeconds ?? daemonLeaseDurationSeconds) * 1000,
      graceMs: this.#context.nodeGraceMs,
    };
    return judge(evidence, this.#context.clock.monotonic());
  }

  /** Reads the node's Lease from the API server, since a watch that has gone silent looks like a dead daemon. */
  async refresh(node: string, signal: AbortSignal): Promise<void> {
    const lease = await this.#context.client.find(this.#leases.resource, this.#leaseKey(node), { signal });
    if (lease) this.#leases.remember(lease);
    const ofNode = await this.#context.client.find(this.#hostLeases.resource, hostLeaseKey(node), { signal });
    if (ofNode && renewalOf(ofNode)) this.#hostLeases.remember(ofNode);
  }

  #forgetIfGone(node: string | undefined): void {
    if (node && !this.#context.nodes.get(node) && !this.#context.nodeImages.get(node)) this.#heardAt.delete(node);
  }

  #leaseKey(node: string): string {
    return keyOf({ namespace: this.#context.namespace, name: daemonLeaseName(node) });
  }
}

function hostLeaseKey(node: string): string {
  return keyOf({ namespace: nodeLeaseNamespace, name: node });
}
