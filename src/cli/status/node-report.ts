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
import { findCondition } from "../../reconcile/conditions.ts";
import { canonicalOrSame, namesOfAsked, withBareDigest, type ImageMatcher } from "./image-matcher.ts";
import type { AskedNode, Owner } from "./owners.ts";

/** Worst first, which is the order of every list. */
export const nodeStates = ["Failed", "Unavailable", "Skipped", "Pulling", "Pending", "Ready", "Idle"] as const;
export type NodeState = (typeof nodeStates)[number];

/**
 * `Unknown`: no daemon is alive, so what it last said may be untrue. `Pending`: the node has not been asked yet.
 * `Skipped`: a job stopped before the node's turn.
 */
export type Phase = PullPhase | "Unknown" | "Pending" | "Skipped";
const phases: readonly Phase[] = ["Failed", "Unknown", "Skipped", "Pulling", "Waiting", "Pending", "Succeeded"];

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
  pulls: { report: PullReport; names: string[]; owners: string[] }[];
}

export interface Filter {
  /** Each list matches everything when it is empty. */
  nodes: readonly string[];
  images: readonly ImageMatcher[];
  owners: readonly string[];
  states: readonly NodeState[];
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

/** Only the kind's case is free. */
export function sameOwner(a: string, b: string): boolean {
  const spelt = (owner: string) => owner.replace(/^[^/]*/, (kind) => kind.toLowerCase());
  return spelt(a) === spelt(b);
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
      names: [
        ...withBareDigest(key),
        ...entries.flatMap(({ repository, tag }) => (tag.includes("@") ? namesOfAsked(`${repository}:${tag}`) : [])),
      ],
      owners: entries.flatMap(({ owner }) => owner ?? []),
    })),
  };
}

/** `names` are those of one image. */
export function choosesImage({ images }: Pick<Filter, "images">, names: readonly string[]): boolean {
  return images.length === 0 || images.some((matcher) => names.some((name) => matcher.matches(name)));
}

/** Undefined if the filter leaves the node out. A node's state is that of the images which the filter leaves in. */
export function reportNode(node: NodeFacts, filter: Filter, owners: readonly Owner[] = []): NodeReport | undefined {
  const { name } = node.metadata;
  if (filter.nodes.length > 0 && !filter.nodes.includes(name)) return undefined;
  const isOwned = (by: string[]) =>
    filter.owners.length === 0 || filter.owners.some((owner) => by.some((each) => sameOwner(each, owner)));

  const pulls = node.pulls.flatMap(({ report, names, owners: by }) =>
    isOwned(by) && choosesImage(filter, names) ? [report] : [],
  );
  let { absence } = node;
  for (const owner of owners.filter(({ report }) => isOwned([report.owner]))) {
    const { images = [], unavailable } = owner.expects(node) ?? {};
    const more = images
      .filter(({ image }) => choosesImage(filter, namesOfAsked(image)))
      .map((each) => ({ ...each, image: canonicalOrSame(each.image) }))
      .filter((each) => !pulls.some(({ image }) => image === each.image));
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

/** A pull waits until the daemon has answered each entry that asks for it. */
function reportPull(image: string, answers: readonly (TagStatus | undefined)[]): PullReport {
  const [line] = answers;
  if (!line || answers.includes(undefined)) return { image, phase: "Waiting" };
  return { image, phase: line.phase, ...Object.fromEntries(reportedFields.map((field) => [field, line[field]])) };
}

function stateOf(worstFirst: readonly PullReport[]): NodeState {
  const phase = worstFirst[0]?.phase;
  if (phase === undefined) return "Idle";
  return phase === "Failed" || phase === "Pending" || phase === "Skipped"
    ? phase
    : phase === "Succeeded"
      ? "Ready"
      : "Pulling";
}
