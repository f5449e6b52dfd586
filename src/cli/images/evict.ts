// Has each node remove an image, and gathers their answers.
import { randomUUID } from "node:crypto";
import {
  group,
  imageEvictionKind,
  taskLabelValue,
  taskNodeLabel,
  type ImageEvictionStatus,
  type InventoryImage,
  type NodeImage,
} from "../../api/v1alpha1/index.ts";
import { controllerReason } from "../../controllers/node-image/status.ts";
import { unavailableReasons } from "../../controllers/rollout/availability.ts";
import { writeEach } from "../../controllers/rollout/starter.ts";
import type { KubeClient } from "../../kube/client.ts";
import { collectionPath } from "../../kube/resource.ts";
import { findCondition } from "../../reconcile/conditions.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { pause, systemClock } from "../../time/clock.ts";
import { canonicalOrSame, namesOfHeld, withBareDigest } from "../status/image-matcher.ts";
import type { Owner } from "../status/owners.ts";
import { someOf } from "../status/words.ts";
import { untaggedBeside } from "./untagged.ts";

/** Worst first. After those from `Untagged` on, the node does not have the name. */
export const outcomes = [
  "Failed",
  "NoAnswer",
  "Unavailable",
  "Wanted",
  "InUse",
  "Pinned",
  "Untagged",
  "Removed",
  "Absent",
  "Skipped",
] as const;

export interface NodeOutcome extends Omit<ImageEvictionStatus, "outcome"> {
  name: string;
  outcome: (typeof outcomes)[number];
}

export interface Eviction {
  /** A canonical name, or a bare digest. */
  readonly image: string;
  readonly dryRun: boolean;
  readonly timeoutSeconds: number;
}

const pollMs = 500;

export function isGone({ outcome }: NodeOutcome): boolean {
  return outcomes.indexOf(outcome) >= outcomes.indexOf("Untagged");
}

/** The outcome, where the node need not be asked; otherwise its name. */
export function outcomeUnasked(
  nodeImage: NodeImage,
  image: string,
  owners: readonly Owner[],
  held: readonly InventoryImage[],
): NodeOutcome | string {
  const { name } = nodeImage.metadata;
  const ready = findCondition(nodeImage.status?.conditions, "Ready");
  if (controllerReason(nodeImage)) return { name, outcome: "Unavailable", message: ready?.message };
  if (!ready) return { name, outcome: "Unavailable", message: unavailableReasons.DaemonStarting };
  if (!nodeImage.status?.backend) {
    return { name, outcome: "Skipped", message: "a remote node keeps no images: evict in its own cluster" };
  }
  // The node does not know of a cache or job that has yet to reach it.
  const names = held.filter((each) => namesOfHeld(each).includes(image)).flatMap((each) => each.names);
  const isIt = (wanted: string) => names.includes(wanted) || withBareDigest(wanted).includes(image);
  const coming = owners.filter((owner) => owner.mayAsk(nodeImage).map(canonicalOrSame).some(isIt));
  return coming.length > 0 ? { name, outcome: "Wanted", heldBy: coming.map(({ report }) => report.owner) } : name;
}

/** A node that lacks a tag may have the image under its digest. */
export function withHint(answer: NodeOutcome, image: string, held: readonly InventoryImage[]): NodeOutcome {
  const digests = answer.outcome === "Absent" ? untaggedBeside(image, held) : [];
  if (digests.length === 0) return answer;
  return { ...answer, message: `its repository has images with no tag here: ${someOf(digests, 2)}` };
}

/** Gives the answers so far if `signal` aborts. It takes its requests back, so that no node acts on one later. */
export async function askNodes(
  client: KubeClient,
  nodes: readonly string[],
  { image, dryRun, timeoutSeconds }: Eviction,
  signal: AbortSignal,
): Promise<NodeOutcome[]> {
  const [runLabel, run] = [`${group}/eviction`, randomUUID()];
  const labelSelector = `${runLabel}=${run}`;
  async function create(nodeName: string): Promise<void> {
    if (signal.aborted) return;
    const labels = { [runLabel]: run, [taskNodeLabel]: taskLabelValue(nodeName) };
    const metadata = { name: `${taskLabelValue(nodeName)}-${run}`, labels };
    await client.create(imageEvictionKind, { metadata, spec: { nodeName, image, dryRun } });
  }

  const [first, ...rest] = nodes;
  if (first === undefined) return [];
  // Alone, so that a user who may not evict gets one refusal.
  await create(first);
  const answers = new Map<string, ImageEvictionStatus>();
  try {
    await writeEach(rest, create);
    const waiting = AbortSignal.any([signal, AbortSignal.timeout(timeoutSeconds * 1000)]);
    do {
      await pause(systemClock, pollMs, waiting);
      for (const { spec, status } of await client.list(imageEvictionKind, { labelSelector })) {
        if (status?.outcome) answers.set(spec.nodeName, status);
      }
    } while (answers.size < nodes.length && !waiting.aborted);
  } finally {
    await client
      .request("DELETE", collectionPath(imageEvictionKind), { query: { labelSelector } })
      .catch((error: unknown) => console.error(`nodeimage: cannot take the requests back: ${messageOf(error)}`));
  }
  const message = "its daemon has not answered; it may be busy, or older than 0.2.0";
  return nodes.map((name) => {
    const answer = answers.get(name);
    return answer?.outcome ? { name, ...answer, outcome: answer.outcome } : { name, outcome: "NoAnswer", message };
  });
}
