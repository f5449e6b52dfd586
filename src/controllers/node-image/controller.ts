import { isDeepStrictEqual } from "node:util";
import {
  daemonLeaseSelector,
  nodeImageKind,
  nodeLeaseNamespace,
  nodeNotResponding,
  type NodeImage,
} from "../../api/v1alpha1/index.ts";
import { tagEntries } from "../../entries/entry.ts";
import { isNotFound } from "../../kube/api-error.ts";
import { leases, type Lease } from "../../kube/builtin.ts";
import { Cache } from "../../kube/cache.ts";
import { findCondition } from "../../reconcile/conditions.ts";
import { Controller, type Requeue } from "../../reconcile/controller.ts";
import type { Runnable } from "../../reconcile/run-together.ts";
import type { Context } from "../context.ts";
import { planExpiry, type Expiry } from "./expiry.ts";
import { copyLabels, hasLabelsOf, hasMetNode } from "./labels.ts";
import { Liveness, nodeOfLease } from "./liveness.ts";
import { chooseReason, controllerReason, statusWithoutDaemon } from "./status.ts";

export function setUpNodeImages(context: Context): Runnable[] {
  const { client, namespace, nodes, nodeImages, log, metrics, clock } = context;
  const selection = { labelSelector: daemonLeaseSelector, log, clock };
  const daemonLeases = new Cache(client, leases, { namespace, ...selection });
  const hostLeases = new Cache(client, leases, { namespace: nodeLeaseNamespace, ...selection });
  const liveness = new Liveness(context, daemonLeases, hostLeases);
  // A daemon that replaces our status is alive, even if it cannot renew its Lease. Ignoring that would start a write war.
  nodeImages.onChange((current, previous, name) => {
    const daemonSpoke = findCondition(current?.status?.conditions, "Ready") && !controllerReason(current);
    if (daemonSpoke && controllerReason(previous)) liveness.hear(name);
  });

  const controller = new Controller({
    name: "nodeimage",
    reconcile: (name, signal) => reconcile(name, { ...context, liveness, signal }),
    concurrency: 16,
    log,
    metrics,
    clock,
  })
    .watch(nodeImages)
    .watch(nodes, (node, previous, name) => {
      const same = node?.metadata.uid === previous?.metadata.uid;
      return same && isDeepStrictEqual(node?.metadata.labels, previous?.metadata.labels) ? [] : [name];
    })
    .watch(daemonLeases, nodesToLookAt)
    .watch(hostLeases, nodesToLookAt);

  function nodesToLookAt(lease: Lease | undefined, previous: Lease | undefined): string[] {
    const name = nodeOfLease(lease ?? previous);
    // A routine renewal needs no look: the timer of the last one is still set.
    const routine = lease && previous && name && !controllerReason(nodeImages.get(name));
    return name && !routine ? [name] : [];
  }
  return [daemonLeases, hostLeases, controller];
}

type Run = Context & { liveness: Liveness; signal: AbortSignal };

/** Makes at most one write, which brings the key back through the cache. */
async function reconcile(name: string, run: Run): Promise<Requeue> {
  const { client, nodes, nodeImages, liveness, clock, signal } = run;
  const node = nodes.get(name);
  const nodeImage = nodeImages.get(name);
  if (nodeImage?.metadata.deletionTimestamp) return undefined;
  if (node && !(nodeImage && hasLabelsOf(node, nodeImage))) {
    nodeImages.remember(await copyLabels(client, node, nodeImage, signal));
    return undefined;
  }
  if (!nodeImage) return undefined;

  // The Node is not its owner, because the garbage collector would take a user's entries with it.
  if (!node && hasMetNode(nodeImage) && tagEntries(nodeImage.spec).length === 0) {
    const { uid, resourceVersion } = nodeImage.metadata;
    if (await client.delete(nodeImageKind, name, { preconditions: { uid, resourceVersion }, signal })) {
      run.log.info({ node: name }, "deleted the NodeImage of a Node that is gone");
    }
    return undefined;
  }

  const expiry = planExpiry(nodeImage, clock.now());
  if (expiry.expired.length > 0) {
    await removeExpired(nodeImage, expiry, run);
    return undefined;
  }

  if (liveness.verdict(name).daemon === "dead" && !controllerReason(nodeImage)) await liveness.refresh(name, signal);
  const { daemon, holdsForMs } = liveness.verdict(name);
  await publishStatus(nodeImage, chooseReason(controllerReason(nodeImage), node !== undefined, daemon), run);
  const afterMs = Math.min(holdsForMs, expiry.nextInMs);
  return afterMs === Infinity ? undefined : { afterMs };
}

async function removeExpired(nodeImage: NodeImage, { expired, images }: Expiry, run: Run): Promise<void> {
  const { name, resourceVersion } = nodeImage.metadata;
  const patch = { metadata: { resourceVersion }, spec: { images } };
  run.nodeImages.remember(await run.client.patch(nodeImageKind, name, patch, { signal: run.signal }));
  for (const { repository, tag, line } of expired) {
    const { phase, reason } = line ?? {};
    run.log.info({ node: name, repository, tag, phase, reason }, "removed an entry at its TTL");
  }
}

async function publishStatus(nodeImage: NodeImage, reason: ReturnType<typeof chooseReason>, run: Run): Promise<void> {
  const { client, nodeImages, events, log, clock, signal } = run;
  if (!reason) return;
  const status = statusWithoutDaemon(nodeImage, reason, clock.now());
  if (isDeepStrictEqual(status, nodeImage.status)) return;
  try {
    nodeImages.remember(
      await client.replace(nodeImageKind, { ...nodeImage, status }, { subresource: "status", signal }),
    );
  } catch (error) {
    // It was deleted while its Leases were being read.
    if (isNotFound(error)) return;
    throw error;
  }
  if (reason === controllerReason(nodeImage)) return;
  log.info({ node: nodeImage.metadata.name, reason }, "reported in place of the daemon");
  if (reason === nodeNotResponding) {
    events.record(nodeImage, "Warning", reason, findCondition(status.conditions, "Ready")?.message ?? "");
  }
}
