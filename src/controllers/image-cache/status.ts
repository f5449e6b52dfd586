// From the views of a cache's nodes to its status, whose size does not depend on their number.
import {
  imageCacheLimits,
  type AnyImageCache,
  type FailureGroup,
  type ImageCacheStatus,
} from "../../api/v1alpha1/index.ts";
import { setOutcome, type Outcome } from "../../reconcile/conditions.ts";
import { timestamp } from "../../time/clock.ts";
import type { NodeView } from "./node-view.ts";
import type { Target } from "./target.ts";
import { authorWasChecked } from "./workloads.ts";

export interface Fleet {
  /** Of each chosen node, by name. */
  readonly views: ReadonlyMap<string, NodeView>;
  readonly unknownNames: readonly string[];
  /** The nodes that the cache would choose, but its namespace may not use. */
  readonly closedNames: readonly string[];
  /** Those of them on which the images are needed. */
  readonly missedNames: readonly string[];
  /** In percent, of the first of the nodes that are pulling. */
  readonly progress?: ReadonlyMap<string, number | undefined>;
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
  const earlier = [...new Set(views.flatMap(({ earlierImages = [] }) => earlierImages))];
  const away = firstNodes(fleet.views, "unavailable");
  return {
    ...observed(cache, outcomeOf(target, fleet, counts, failures), now),
    images: request.images.length,
    resolvedImages: request.images.slice(0, imageCacheLimits.images),
    ...(earlier.length > 0 && { earlierImages: earlier.sort().slice(0, imageCacheLimits.images) }),
    ...counts,
    ...(away.length > 0 && { unavailableNodes: away }),
    ...closedIn(fleet),
    ...unfinishedIn(fleet),
    ...downloadedBy(views),
    ...(failures.length > 0 && { failures }),
    ...(runs.last !== undefined && { lastScheduleTime: timestamp(runs.last) }),
    ...(runs.next !== undefined && { nextScheduleTime: timestamp(runs.next) }),
  };
}

/** The counts stay as they were, and so do the nodes' entries. */
export function statusWithoutSources(
  cache: AnyImageCache,
  unlisted: readonly { kind: string; namespace?: string }[],
  now: number,
): ImageCacheStatus {
  const places = new Set(
    unlisted.map(({ kind, namespace }) => (namespace ? `${kind}s in ${namespace}` : `${kind} objects`)),
  );
  const message = `cannot list ${some([...places])}; check that the controller may list and watch them, and see its log`;
  return { ...cache.status, ...observed(cache, { state: "Stalled", reason: "ListFailed", message }, now) };
}

/** By name, as many as a status names. */
export function firstNodes(views: Fleet["views"], state: NodeView["state"]): string[] {
  const names = [...views].flatMap(([name, view]) => (view.state === state ? [name] : []));
  return names.sort().slice(0, imageCacheLimits.namedNodes);
}

export function closedIn({
  missedNames,
}: Pick<Fleet, "missedNames">): Pick<ImageCacheStatus, "closed" | "closedNodes"> {
  const closedNodes = missedNames.toSorted().slice(0, imageCacheLimits.namedNodes);
  return closedNodes.length > 0 ? { closed: missedNames.length, closedNodes } : {};
}

function unfinishedIn({ views, progress }: Fleet): Pick<ImageCacheStatus, "unfinishedNodes"> {
  const names = [...firstNodes(views, "running"), ...firstNodes(views, "pending")];
  const unfinishedNodes = names.slice(0, imageCacheLimits.namedNodes).map((name) => {
    const percent = progress?.get(name);
    return percent ? { name, progress: percent } : { name };
  });
  return names.length > 0 ? { unfinishedNodes } : {};
}

function downloadedBy(views: readonly NodeView[]): Pick<ImageCacheStatus, "bytesFromPeers" | "bytesFromRegistry"> {
  const all = views.flatMap(({ downloaded }) => downloaded ?? []);
  const from = (source: "peers" | "registry") => all.reduce((total, each) => total + each[source], 0);
  return all.length > 0 ? { bytesFromPeers: from("peers"), bytesFromRegistry: from("registry") } : {};
}

function observed(cache: AnyImageCache, outcome: Outcome, now: number) {
  const { generation } = cache.metadata;
  return {
    observedGeneration: generation,
    conditions: setOutcome(cache.status?.conditions, outcome, generation, now),
    ...(cache.spec.workloads && authorWasChecked(cache) && { authorChecked: true }),
  };
}

function outcomeOf(target: Target, fleet: Fleet, counts: Counts, failures: FailureGroup[]): Outcome {
  const { cache, problems } = target;
  const { closedNames } = fleet;
  const unknownNames = cache.spec.podSelector ? [] : fleet.unknownNames;
  const say = (state: Outcome["state"], reason: string, ...more: string[]): Outcome => {
    const unknown = unknownNames.length > 0 ? [`no node is named ${some(unknownNames)}`] : [];
    const closed = closedNames.length > 0 ? [`the namespace may not use ${some(closedNames.toSorted())}`] : [];
    const summary = counts.desired + closed.length > 0 ? summarise(counts) : whyNoNodes(target);
    return { state, reason, message: [summary, ...more, ...unknown, ...closed].join("; ") };
  };
  const busy = counts.pulling + counts.pending > 0;
  const [failure] = failures;

  if (problems[0]) {
    const messages = problems.map(({ message }) => message);
    return say("Stalled", problems[0].reason, some(messages, "; "));
  }
  // Only a cache that names a closed node, or has no other, asks for what it may not have.
  if (closedNames.length > 0 && (counts.desired === 0 || cache.spec.nodeNames?.length)) {
    return say("Stalled", "LimitExceeded", "an ImageCachePolicy's nodeSelector says which nodes are open");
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

function whyNoNodes({ spec: { podSelector, labelSelector, nodeNames, images = [] }, groups }: Target): string {
  if (groups.length > 0 && images.length === 0) {
    const among = podSelector || labelSelector || nodeNames ? " that the cache chooses" : "";
    return `no node${among} fits the pods' node selector, affinity and tolerations`;
  }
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
