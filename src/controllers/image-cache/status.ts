// From the views of a cache's nodes to its status, whose size does not depend on their number.
import {
  imageCacheLimits,
  type FailureGroup,
  type ImageCache,
  type ImageCacheStatus,
} from "../../api/v1alpha1/index.ts";
import { setOutcome, type Outcome } from "../../reconcile/conditions.ts";
import { timestamp } from "../../time/clock.ts";
import type { NodeView } from "./node-view.ts";
import type { Target } from "./target.ts";

export interface Fleet {
  /** Of each chosen node, by name. */
  readonly views: ReadonlyMap<string, NodeView>;
  readonly unknownNames: readonly string[];
}

type Counts = Record<"desired" | "succeeded" | "failed" | "pulling" | "pending" | "unavailable", number>;

const mostListed = 5;

export function statusOf(target: Target, fleet: Fleet, now: number): ImageCacheStatus {
  const { cache, request, runs } = target;
  const views = [...fleet.views.values()];
  const count = (state: NodeView["state"]) => views.filter((view) => view.state === state).length;
  const counts = {
    desired: views.length,
    succeeded: count("succeeded"),
    failed: count("failed"),
    pulling: count("running"),
    pending: count("pending"),
    unavailable: count("unavailable"),
  };
  const failures = failureGroups(fleet);
  return {
    ...observed(cache, outcomeOf(target, fleet, counts, failures), now),
    images: request.images.length,
    ...counts,
    ...downloadedBy(views),
    ...(failures.length > 0 && { failures }),
    ...(runs.last !== undefined && { lastScheduleTime: timestamp(runs.last) }),
    ...(runs.next !== undefined && { nextScheduleTime: timestamp(runs.next) }),
  };
}

/** The counts stay as they were, and so do the nodes' entries. */
export function statusWithoutSources(
  cache: ImageCache,
  unlisted: readonly { kind: string; namespace: string }[],
  now: number,
): ImageCacheStatus {
  const places = new Set(unlisted.map(({ kind, namespace }) => `${kind}s in ${namespace}`));
  const message = `cannot list ${some([...places])}; check that the controller may list and watch them, and see its log`;
  return { ...cache.status, ...observed(cache, { state: "Stalled", reason: "ListFailed", message }, now) };
}

function downloadedBy(views: readonly NodeView[]): Pick<ImageCacheStatus, "bytesFromPeers" | "bytesFromRegistry"> {
  const all = views.flatMap(({ downloaded }) => downloaded ?? []);
  const from = (source: "peers" | "registry") => all.reduce((total, each) => total + each[source], 0);
  return all.length > 0 ? { bytesFromPeers: from("peers"), bytesFromRegistry: from("registry") } : {};
}

function observed({ metadata: { generation }, status }: ImageCache, outcome: Outcome, now: number) {
  return { observedGeneration: generation, conditions: setOutcome(status?.conditions, outcome, generation, now) };
}

function outcomeOf(target: Target, fleet: Fleet, counts: Counts, failures: FailureGroup[]): Outcome {
  const { cache, problems } = target;
  const unknownNames = cache.spec.podSelector ? [] : fleet.unknownNames;
  const say = (state: Outcome["state"], reason: string, ...more: string[]): Outcome => {
    const unknown = unknownNames.length > 0 ? [`no node is named ${some(unknownNames)}`] : [];
    const summary = counts.desired > 0 ? summarise(counts) : whyNoNodes(cache);
    return { state, reason, message: [summary, ...more, ...unknown].join("; ") };
  };
  const busy = counts.pulling + counts.pending > 0;
  const [failure] = failures;

  if (problems[0]) {
    const messages = problems.map(({ message }) => message);
    return say("Stalled", problems[0].reason, some(messages, "; "));
  }
  if (busy) return say("Reconciling", cache.spec.suspend ? "Suspended" : "RollingOut");
  if (failure) {
    const { node, image, message } = failure.samples[0] ?? {};
    return say("Stalled", failure.reason, [node, image, message ?? failure.reason].filter(Boolean).join(": "));
  }
  // Just after an installation, Ready would tell those who wait that a cold fleet is warm.
  const starting = fleet.views.values().some(({ unavailable }) => unavailable === "DaemonStarting");
  if (starting && counts.succeeded === 0) return say("Reconciling", "WaitingForDaemons");
  if (cache.spec.suspend) return say("Ready", "Suspended");
  if (counts.desired === 0) return say("Ready", "NoNodes");
  if (unknownNames.length > 0) return say("Ready", "UnknownNodes");
  return say("Ready", counts.succeeded > 0 ? "Succeeded" : "NodesUnavailable");
}

function summarise(counts: Counts): string {
  const others = (["pulling", "pending", "failed", "unavailable"] as const).filter((name) => counts[name] > 0);
  const parts = others.map((name) => `, ${counts[name]} ${name}`);
  return `${counts.succeeded} of ${counts.desired} nodes have the images${parts.join("")}`;
}

function whyNoNodes({ spec: { podSelector, labelSelector, nodeNames } }: ImageCache): string {
  if (podSelector) return `no node runs a pod in ${podSelector.namespace} that matches podSelector`;
  if (labelSelector) return "no node matches labelSelector";
  return nodeNames ? "no node matches nodeNames" : "the cluster has no nodes";
}

function failureGroups({ views }: Fleet): FailureGroup[] {
  const failures = [...views]
    .flatMap(([node, view]) => view.failures.map((failure) => ({ node, ...failure })))
    .sort((a, b) => (a.node < b.node ? -1 : 1));
  return [...Map.groupBy(failures, ({ reason }) => reason)]
    .map(([reason, group]) => ({
      reason,
      nodes: group.length,
      samples: group
        .slice(0, imageCacheLimits.failureSamples)
        .map(({ node, image, message }) => ({ node, ...(image && { image }), ...(message && { message }) })),
    }))
    .sort((a, b) => b.nodes - a.nodes || (a.reason < b.reason ? -1 : 1))
    .slice(0, imageCacheLimits.failureReasons);
}

function some(items: readonly string[], separator = ", "): string {
  const more = items.length > mostListed ? ` and ${items.length - mostListed} more` : "";
  return items.slice(0, mostListed).join(separator) + more;
}
