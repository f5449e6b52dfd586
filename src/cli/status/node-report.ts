// From one NodeImage to what `nodeimage status` says of its node.
import { group, kinds, type NodeImage, type PullPhase, type TagStatus } from "../../api/v1alpha1/index.ts";
import { controllerReason } from "../../controllers/node-image/status.ts";
import { currentLine, reportsOf } from "../../entries/reports.ts";
import { wantedPulls, type WantedPull } from "../../entries/wanted.ts";
import { canonicalName, hasTagOrDigest, parseReference, repositoryName, type Reference } from "../../oci/reference.ts";
import { findCondition } from "../../reconcile/conditions.ts";

/** Worst first, which is the order of every list. */
export const nodeStates = ["Failed", "Unavailable", "Pulling", "Ready", "Idle"] as const;
export type NodeState = (typeof nodeStates)[number];

/** `Unknown`: no daemon is alive, so what it last said may be untrue. */
export type Phase = PullPhase | "Unknown";
const phases: readonly Phase[] = ["Failed", "Unknown", "Pulling", "Waiting", "Succeeded"];

export interface PullReport extends Pick<
  TagStatus,
  "progress" | "bytesDone" | "bytesTotal" | "reason" | "message" | "digest" | "startTime"
> {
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
  images: PullReport[];
}

export interface Filter {
  /** Each list matches everything when it is empty. */
  nodes: readonly string[];
  images: readonly ImageMatcher[];
  owners: readonly string[];
  states: readonly NodeState[];
}

export type ImageMatcher = (reference: Reference) => boolean;

/** A name with no tag or digest matches the whole repository. */
export function imageMatcher(name: string): ImageMatcher {
  const spell = hasTagOrDigest(name) ? canonicalName : repositoryName;
  const wanted = spell(parseReference(name));
  return (reference) => spell(reference) === wanted;
}

/** Takes our kinds as kubectl does: in the plural too, or with their group. Other programs may own requests as well. */
export function requestOwner(text: string): string {
  const [, type, name] = /^([^/]+)\/(.+)$/.exec(text) ?? [];
  if (!type) throw new Error("Expected KIND/NAME, such as imagecache/models");
  const word = type.toLowerCase().replace(`.${group}`, "");
  const ours = kinds.find(({ kind, plural }) => word === kind.toLowerCase() || word === plural);
  return `${ours?.kind ?? type}/${name}`;
}

/** Undefined if the filter leaves the node out. A node's state is that of the images which the filter leaves in. */
export function reportNode(nodeImage: NodeImage, filter: Filter): NodeReport | undefined {
  const { metadata, spec, status } = nodeImage;
  if (filter.nodes.length > 0 && !filter.nodes.includes(metadata.name)) return undefined;
  const wanted = wantedPulls(spec).filter((pull) => isChosen(pull, filter));
  if (wanted.length === 0 && filter.images.length + filter.owners.length > 0) return undefined;

  const reports = reportsOf(nodeImage);
  const absence = controllerReason(nodeImage) && findCondition(status?.conditions, "Ready");
  const images = wanted
    .map(({ key, entries }): PullReport =>
      absence ? { image: key, phase: "Unknown" } : reportPull(key, entries.map(reports).map(currentLine)),
    )
    .sort((a, b) => phases.indexOf(a.phase) - phases.indexOf(b.phase));
  const state = absence ? "Unavailable" : stateOf(images);
  if (filter.states.length > 0 && !filter.states.includes(state)) return undefined;
  return { name: metadata.name, state, reason: absence?.reason, message: absence?.message, images };
}

function isChosen({ reference, entries }: WantedPull, { images, owners }: Filter): boolean {
  const isOwner = (name: string) => entries.some(({ owner }) => owner?.toLowerCase() === name.toLowerCase());
  if (owners.length > 0 && !owners.some(isOwner)) return false;
  return images.length === 0 || (!(reference instanceof Error) && images.some((matches) => matches(reference)));
}

/** A pull waits until the daemon has answered each entry that asks for it. */
function reportPull(image: string, answers: readonly (TagStatus | undefined)[]): PullReport {
  if (!answers[0] || answers.includes(undefined)) return { image, phase: "Waiting" };
  const { phase, progress, bytesDone, bytesTotal, reason, message, digest, startTime } = answers[0];
  return { image, phase, progress, bytesDone, bytesTotal, reason, message, digest, startTime };
}

function stateOf(worstFirst: readonly PullReport[]): NodeState {
  const phase = worstFirst[0]?.phase;
  if (phase === undefined) return "Idle";
  return phase === "Failed" ? "Failed" : phase === "Succeeded" ? "Ready" : "Pulling";
}
