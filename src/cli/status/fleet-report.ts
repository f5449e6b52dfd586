// Adds up the nodes' reports. This is what `nodeimage status -o json` prints.
import { nodeStates, type NodeReport, type NodeState, type Phase, type PullReport } from "./node-report.ts";

/** One cause, with all that it holds up. */
export interface Failure {
  reason: string;
  /** The message of the first node and image. */
  message: string;
  /** The pulls have not failed for good: they wait for room, a rate limit or another attempt. */
  waiting: boolean;
  /** Empty if the nodes are Unavailable. */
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
  failures: Failure[];
  images: ImageReport[];
  nodes: NodeReport[];
}

/** Puts node-9 before node-10. */
const { compare } = new Intl.Collator("en", { numeric: true });

export function reportFleet(reports: Iterable<NodeReport>): FleetReport {
  const byName = [...reports].sort((a, b) => compare(a.name, b.name));
  const count = (state: NodeState) => byName.filter((node) => node.state === state).length;
  return {
    summary: {
      nodes: byName.length,
      failed: count("Failed"),
      unavailable: count("Unavailable"),
      pulling: count("Pulling"),
      ready: count("Ready"),
      idle: count("Idle"),
    },
    failures: failuresOf(byName),
    images: imagesOf(byName),
    nodes: byName.toSorted((a, b) => nodeStates.indexOf(a.state) - nodeStates.indexOf(b.state)),
  };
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
      unknown: count("Unknown"),
      progress: meanProgress(own),
      bytesTotal: own.find((pull) => pull.bytesTotal)?.bytesTotal,
    };
  });
  const done = (image: ImageReport) => Number(image.pulling + image.waiting === 0);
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
    .filter((pull) => pull.phase === "Failed" || (pull.phase === "Waiting" && pull.reason))
    .map((pull) => ({
      reason: pull.reason ?? "PullFailed",
      message: pull.message ?? "",
      waiting: pull.phase === "Waiting",
      images: [pull.image],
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
