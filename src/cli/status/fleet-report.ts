// Adds up the nodes' reports. This is what `nodeimage status -o json` prints.
import type { DiskUse } from "../../api/v1alpha1/index.ts";
import { canonicalOrSame } from "./image-matcher.ts";
import { nodeStates } from "./node-report.ts";
import type { NodeReport, NodeState, Phase, PullReport } from "./node-report.ts";
import type { Owner, OwnerReport } from "./owners.ts";

/** One cause, with all that it holds up. */
export interface Failure {
  reason: string;
  /** The message of the first node and image. */
  message: string;
  /** The pulls have not failed for good: they wait for room, a rate limit or another attempt. */
  waiting: boolean;
  /** Empty if the nodes are Unavailable or Skipped. */
  images: string[];
  nodes: string[];
}

export interface ImageReport extends Record<Lowercase<Phase>, number> {
  image: string;
  desired: number;
  progress: number;
  bytesTotal?: number;
}

export interface FleetReport {
  summary: Record<"nodes" | Lowercase<NodeState>, number>;
  /** The nodes in the summary that an owner counts, and does not name. */
  unnamed?: number;
  /** The owners that count nodes without names, where the summary cannot include those. */
  uncounted?: { owner: string; nodes: number }[];
  /** What the last download of each image took. */
  downloaded: { bytesFromPeers: number; bytesFromRegistry: number };
  disk?: Required<DiskUse>;
  failures: Failure[];
  owners: OwnerReport[];
  images: ImageReport[];
  nodes: NodeReport[];
}

/** Puts node-9 before node-10. */
export const { compare } = new Intl.Collator("en", { numeric: true });

interface OwnersShown {
  owners?: readonly OwnerReport[];
  /** The report is of all of this owner's nodes. */
  whole?: Owner | undefined;
  /** Otherwise, those whose nodes may belong in it. */
  partial?: readonly Owner[];
}

export function reportFleet(
  reports: Iterable<NodeReport>,
  { owners = [], whole, partial = [] }: OwnersShown = {},
): FleetReport {
  const uncounted = partial.flatMap(({ report, unnamed: nodes }) =>
    nodes > 0 ? [{ owner: report.owner, nodes }] : [],
  );
  const byName = [...reports].sort((a, b) => compare(a.name, b.name));
  const unnamed = whole ? unnamedNodes(whole, byName) : [];
  const all = [...byName, ...unnamed];
  const count = (state: NodeState) => all.filter((node) => node.state === state).length;
  const pulls = byName.flatMap(({ images }) => images);
  const disks = byName.flatMap(({ disk }) => disk ?? []);
  const isDone = ({ succeeded, desired }: OwnerReport) => Number(succeeded === desired);
  return {
    summary: {
      nodes: all.length,
      failed: count("Failed"),
      unavailable: count("Unavailable"),
      skipped: count("Skipped"),
      pulling: count("Pulling"),
      pending: count("Pending"),
      ready: count("Ready"),
      idle: count("Idle"),
    },
    ...(unnamed.length > 0 && { unnamed: unnamed.length }),
    ...(uncounted.length > 0 && { uncounted }),
    downloaded: totals(pulls, "bytesFromPeers", "bytesFromRegistry"),
    ...(disks.length > 0 && { disk: totals(disks, "imageBytes", "pinnedBytes", "pinBudgetBytes") }),
    failures: failuresOf(byName),
    owners: owners.toSorted((a, b) => b.failed - a.failed || isDone(a) - isDone(b) || compare(a.owner, b.owner)),
    images: imagesOf(all),
    nodes: byName.toSorted((a, b) => nodeStates.indexOf(a.state) - nodeStates.indexOf(b.state)),
  };
}

/** Stand-ins for the nodes that an owner has chosen beyond those that could be told by name. */
function unnamedNodes({ report, images }: Owner, named: readonly NodeReport[]): NodeReport[] {
  const beyond = (count: number, state: NodeState, phase: Phase) =>
    Array.from({ length: count - named.filter((node) => node.state === state).length }, () => ({
      name: "",
      state,
      images: images.map((image) => ({ image: canonicalOrSame(image), phase })),
    }));
  return [
    ...beyond(report.unavailable, "Unavailable", "Unknown"),
    ...beyond(report.failed, "Failed", "Failed"),
    ...beyond(report.skipped ?? 0, "Skipped", "Skipped"),
    ...beyond(report.pending + report.pulling, "Pending", "Pending").slice(named.filter(isPulling).length),
    ...beyond(report.succeeded, "Ready", "Succeeded"),
  ].slice(0, Math.max(0, report.desired - named.length));
}

const isPulling = ({ state }: NodeReport) => state === "Pulling";

function totals<Field extends string>(items: readonly Partial<Record<NoInfer<Field>, number>>[], ...fields: Field[]) {
  const total = (field: Field) => items.reduce((sum, item) => sum + (item[field] ?? 0), 0);
  return Object.fromEntries(fields.map((field) => [field, total(field)])) as Record<Field, number>;
}

/** The mean percentage. It is 100 only when every pull has succeeded. */
export function meanProgress(pulls: readonly PullReport[]): number {
  const share = ({ phase, progress = 0 }: PullReport) =>
    phase === "Succeeded" ? 100 : phase === "Failed" ? 0 : Math.min(progress, 99);
  return Math.floor(pulls.reduce((sum, pull) => sum + share(pull), 0) / Math.max(pulls.length, 1));
}

function imagesOf(nodes: readonly NodeReport[]): ImageReport[] {
  const pulls = nodes.flatMap((node) => node.images);
  const images = [...Map.groupBy(pulls, (pull) => pull.image)].map(([image, own]) => {
    const count = (phase: Phase) => own.filter((pull) => pull.phase === phase).length;
    return {
      image,
      desired: own.length,
      succeeded: count("Succeeded"),
      failed: count("Failed"),
      pulling: count("Pulling"),
      waiting: count("Waiting"),
      pending: count("Pending"),
      unknown: count("Unknown"),
      skipped: count("Skipped"),
      progress: meanProgress(own),
      bytesTotal: own.find((pull) => pull.bytesTotal)?.bytesTotal,
    };
  });
  const done = (image: ImageReport) => Number(image.pulling + image.waiting + image.pending === 0);
  return images.sort((a, b) => b.failed - a.failed || done(a) - done(b) || compare(a.image, b.image));
}

/** Images that fail for one reason on the same nodes are one failure, so a full disk is not told fifty times. */
function failuresOf(nodes: readonly NodeReport[]): Failure[] {
  const byImage = mergeBy(nodes.flatMap(failuresOn), ({ images }) => images);
  return mergeBy(byImage, (failure) => failure.nodes).sort(
    (a, b) => Number(a.waiting) - Number(b.waiting) || b.nodes.length - a.nodes.length,
  );
}

function failuresOn({ name, reason, message = "", images }: NodeReport): Failure[] {
  if (reason) return [{ reason, message, waiting: false, images: [], nodes: [name] }];
  return images
    .filter((pull) => pull.phase === "Failed" || pull.phase === "Skipped" || (pull.phase === "Waiting" && pull.reason))
    .map((pull) => ({
      reason: pull.reason ?? "PullFailed",
      message: pull.message ?? "",
      waiting: pull.phase === "Waiting",
      images: pull.phase === "Skipped" ? [] : [pull.image],
      nodes: [name],
    }));
}

function mergeBy(failures: readonly Failure[], same: (failure: Failure) => string[]): Failure[] {
  const groups = Map.groupBy(failures, (failure) => [failure.reason, failure.waiting, ...same(failure)].join(" "));
  return [...groups.values()].flatMap((group) => {
    const all = (field: "images" | "nodes") => [...new Set(group.flatMap((failure) => failure[field]))];
    return group.slice(0, 1).map((first) => ({ ...first, images: all("images"), nodes: all("nodes") }));
  });
}
