// From one NodeImage to what `nodeimage status` says of its node.
import {
  group,
  kinds,
  type DiskUse,
  type NodeImage,
  type PullPhase,
  type TagStatus,
} from "../../api/v1alpha1/index.ts";
import { controllerReason } from "../../controllers/node-image/status.ts";
import { currentLine, reportsOf } from "../../entries/reports.ts";
import { wantedPulls } from "../../entries/wanted.ts";
import { canonicalName, hasTagOrDigest, parseReference, repositoryName, repositoryOf } from "../../oci/reference.ts";
import { findCondition } from "../../reconcile/conditions.ts";
import type { AskedNode, Owner } from "./owners.ts";

/** Worst first, which is the order of every list. */
export const nodeStates = ["Failed", "Unavailable", "Pulling", "Pending", "Ready", "Idle"] as const;
export type NodeState = (typeof nodeStates)[number];

/** `Unknown`: no daemon is alive, so what it last said may be untrue. `Pending`: the node has not been asked yet. */
export type Phase = PullPhase | "Unknown" | "Pending";
const phases: readonly Phase[] = ["Failed", "Unknown", "Pulling", "Waiting", "Pending", "Succeeded"];

const reportedFields = [
  "progress",
  "bytesDone",
  "bytesTotal",
  "bytesFromPeers",
  "bytesFromRegistry",
  "bytesPerSecond",
  "secondsLeft",
  "source",
  "waitingFor",
  "reason",
  "message",
  "digest",
  "startTime",
] as const;

export interface PullReport extends Pick<TagStatus, (typeof reportedFields)[number]> {
  /** The canonical name. */
  image: string;
  phase: Phase;
}

export interface NodeReport {
  name: string;
  state: NodeState;
  /** Why the node is Unavailable. */
  reason?: string;
  message?: string;
  disk?: DiskUse;
  images: PullReport[];
}

/** All that is kept of a NodeImage, which can have a megabyte. */
export interface NodeFacts extends AskedNode {
  /** Why no daemon speaks for the node. */
  absence: { reason: string; message: string } | undefined;
  pulls: { report: PullReport; owners: string[] }[];
}

export interface Filter {
  /** Each list matches everything when it is empty. */
  nodes: readonly string[];
  images: readonly ImageMatcher[];
  owners: readonly string[];
  states: readonly NodeState[];
}

export interface ImageMatcher {
  /** Canonical: an image, or a whole repository. */
  readonly name: string;
  matches(canonical: string): boolean;
}

/** A name with no tag or digest matches the whole repository. */
export function imageMatcher(text: string): ImageMatcher {
  const name = (hasTagOrDigest(text) ? canonicalName : repositoryName)(parseReference(text));
  return { name, matches: (canonical) => canonical === name || repositoryOf(canonical) === name };
}

/** Takes our kinds as kubectl does: in the plural too, or with their group. Other programs may own requests as well. */
export function requestOwner(text: string): string {
  const [, type, name] = /^([^/]+)\/(.+)$/.exec(text) ?? [];
  if (!type) throw new Error("Expected KIND/NAME, such as imagecache/models");
  const word = type.toLowerCase().replace(`.${group}`, "");
  const ours = kinds.find(({ kind, plural, shortNames = [] }) =>
    [kind.toLowerCase(), plural, ...shortNames].includes(word),
  );
  return `${ours?.kind ?? type}/${name}`;
}

export function sameOwner(a: string, b: string): boolean {
  return a.toLowerCase() === b.toLowerCase();
}

export function nodeFacts(nodeImage: NodeImage): NodeFacts {
  const { apiVersion, kind, metadata, spec, status } = nodeImage;
  const { name, labels, annotations } = metadata;
  const reports = reportsOf(nodeImage);
  return {
    apiVersion,
    kind,
    metadata: { name, labels, annotations },
    spec: { requests: spec?.requests?.map(({ owner, images }) => ({ owner, images })) },
    absence: controllerReason(nodeImage) && findCondition(status?.conditions, "Ready"),
    pulls: wantedPulls(spec).map(({ key, entries }) => ({
      report: reportPull(key, entries.map(reports).map(currentLine)),
      owners: entries.flatMap(({ owner }) => owner ?? []),
    })),
  };
}

/** Undefined if the filter leaves the node out. A node's state is that of the images which the filter leaves in. */
export function reportNode(node: NodeFacts, filter: Filter, owners: readonly Owner[] = []): NodeReport | undefined {
  const { name } = node.metadata;
  if (filter.nodes.length > 0 && !filter.nodes.includes(name)) return undefined;
  const isChosen = ({ image }: PullReport) =>
    filter.images.length === 0 || filter.images.some((matcher) => matcher.matches(image));
  const isOwned = (by: string[]) =>
    filter.owners.length === 0 || filter.owners.some((owner) => by.some((each) => sameOwner(each, owner)));

  const pulls = node.pulls.flatMap(({ report, owners: by }) => (isOwned(by) && isChosen(report) ? [report] : []));
  let { absence } = node;
  for (const owner of owners.filter(({ report }) => isOwned([report.owner]))) {
    const { images = [], unavailable } = owner.expects(node) ?? {};
    const more = images
      .map((each) => ({ ...each, image: canonicalOrSame(each.image) }))
      .filter((each) => isChosen(each) && !pulls.some(({ image }) => image === each.image));
    pulls.push(...more);
    if (unavailable && (more.length > 0 || filter.owners.length > 0)) {
      absence ??= { reason: "NodeUnavailable", message: unavailable };
    }
  }
  if (pulls.length === 0 && filter.images.length + filter.owners.length > 0) return undefined;

  pulls.sort((a, b) => phases.indexOf(a.phase) - phases.indexOf(b.phase));
  const images = [...Map.groupBy(pulls, ({ image }) => image)].map(([image, own]): PullReport =>
    absence ? { image, phase: "Unknown" } : own.reduce(mergePulls),
  );
  const state = absence ? "Unavailable" : stateOf(images);
  if (filter.states.length > 0 && !filter.states.includes(state)) return undefined;
  return { name, state, reason: absence?.reason, message: absence?.message, images };
}

/** Each namespace has its own pull of an image. The worst speaks for the node, and any may have downloaded it. */
function mergePulls(worst: PullReport, other: PullReport): PullReport {
  const sum = (field: "bytesFromPeers" | "bytesFromRegistry") => (worst[field] ?? 0) + (other[field] ?? 0);
  return { ...worst, bytesFromPeers: sum("bytesFromPeers"), bytesFromRegistry: sum("bytesFromRegistry") };
}

export function canonicalOrSame(image: string): string {
  try {
    return canonicalName(parseReference(image));
  } catch {
    return image;
  }
}

/** A pull waits until the daemon has answered each entry that asks for it. */
function reportPull(image: string, answers: readonly (TagStatus | undefined)[]): PullReport {
  const [line] = answers;
  if (!line || answers.includes(undefined)) return { image, phase: "Waiting" };
  return { image, phase: line.phase, ...Object.fromEntries(reportedFields.map((field) => [field, line[field]])) };
}

function stateOf(worstFirst: readonly PullReport[]): NodeState {
  const phase = worstFirst[0]?.phase;
  if (phase === undefined) return "Idle";
  return phase === "Failed" || phase === "Pending" ? phase : phase === "Succeeded" ? "Ready" : "Pulling";
}
