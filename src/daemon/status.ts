// From the state of a node's pulls to the status that reports it.
import {
  nodeImageLimits,
  type NodeImageStatus,
  type ObservedRequest,
  type Pace,
  type PeerStatus,
  type PullPhase,
  type TagStatus,
} from "../api/v1alpha1/index.ts";
import { lineId, type Entry } from "../entries/entry.ts";
import type { WantedPull } from "../entries/wanted.ts";
import type { BackendName } from "../images/store.ts";
import { setOutcome, type Outcome } from "../reconcile/conditions.ts";
import { timestamp } from "../time/clock.ts";
import type { Downloaded } from "./download-tally.ts";
import type { PullState, PullSummary } from "./pull-state.ts";

export interface PinStatus {
  readonly pinned: boolean;
  /** Why a pin that was asked for is missing. */
  readonly problem?: string;
}

export interface NodeState {
  readonly pulls: readonly {
    readonly wanted: Pick<WantedPull, "key" | "entries">;
    readonly state: PullSummary & Pick<PullState, "attempt">;
    readonly unconfirmed?: boolean;
    readonly hasSucceeded?: boolean;
    readonly tally?: { readonly downloaded: Downloaded | undefined };
    readonly meter?: { readonly pace: Pace };
  }[];
  readonly generation: number | undefined;
  readonly requests?: ObservedRequest[];
  /** By the key of the pull. */
  readonly pins?: ReadonlyMap<string, PinStatus>;
  /** Undefined on a node that has others pull for it. */
  readonly backend: BackendName | undefined;
  readonly peer?: PeerStatus | undefined;
}

const privateNote = "pods need their own credentials for this image; access: AnyPod opens it to all";

interface Line {
  readonly entry: Entry;
  readonly state: PullSummary;
  readonly pin: PinStatus | undefined;
  readonly downloaded: Downloaded | undefined;
  readonly pace: Pace | undefined;
  readonly hasSucceeded: boolean | undefined;
}

/**
 * `stored` gives the conditions their transition times. Undefined while a Succeeded pull of an earlier daemon is
 * still to be found in the store: the machine may be a new one under the old name.
 */
export function statusOf(
  { pulls, generation, requests = [], pins, backend, peer }: NodeState,
  stored: NodeImageStatus | undefined,
  now: number,
): NodeImageStatus | undefined {
  if (pulls.some(({ unconfirmed }) => unconfirmed)) return undefined;
  // A fixed order, so that neither a restart nor a new priority looks like a change.
  const lines = pulls
    .flatMap(({ wanted, state, tally, meter, hasSucceeded }) => {
      const pace = state.phase === "Pulling" && state.attempt ? meter?.pace : undefined;
      const pin = state.phase === "Succeeded" ? pins?.get(wanted.key) : undefined;
      const line = { state, pin, pace, hasSucceeded, downloaded: tally?.downloaded };
      return onePerLine(wanted.entries).map((entry) => ({ entry, ...line }));
    })
    .sort(
      ({ entry: a }, { entry: b }) =>
        compare(a.repository, b.repository) || compare(a.tag, b.tag) || compare(a.namespace ?? "", b.namespace ?? ""),
    );
  const messages = messagesWithinLimit(lines);
  const repositories = [...Map.groupBy(lines, ({ entry }) => entry.repository)].map(
    ([repository, own]) => [repository, { tags: own.map((line) => tagStatus(line, messages.get(line))) }] as const,
  );
  return {
    observedGeneration: generation,
    conditions: setOutcome(stored?.conditions, outcomeOf(lines), generation, now),
    desired: lines.length,
    succeeded: inPhase(lines, "Succeeded").length,
    failed: inPhase(lines, "Failed").length,
    pulling: inPhase(lines, "Waiting", "Pulling").length,
    waiting: inPhase(lines, "Waiting").length,
    backend,
    peer,
    requests: requests.length > 0 ? requests : undefined,
    imageStatuses: repositories.length > 0 ? Object.fromEntries(repositories) : undefined,
  };
}

/** The user's entry comes first, and so gives the line its version. */
function onePerLine(entries: readonly Entry[]): Entry[] {
  return [...Map.groupBy(entries, lineId).values()].flatMap((alike) => alike.slice(0, 1));
}

function tagStatus(line: Line, message: string | undefined): TagStatus {
  const { entry, state, pin, pace, downloaded, hasSucceeded } = line;
  const { phase, reason, attempts, startTime, completionTime, image } = state;
  return {
    tag: entry.tag,
    namespace: entry.namespace,
    phase,
    version: entry.owner === undefined ? entry.version : undefined,
    attempts,
    ...(hasSucceeded && phase !== "Succeeded" && { succeededBefore: true }),
    startTime: startTime === undefined ? undefined : timestamp(startTime),
    completionTime: completionTime === undefined ? undefined : timestamp(completionTime),
    reason,
    message,
    digest: image?.digest,
    imageID: image?.id,
    method: image?.method,
    artifact: image?.artifact,
    access: image?.private && "WithCredentials",
    pinned: pin?.pinned,
    ...progressOf(state),
    ...pace,
    ...(downloaded && { bytesFromPeers: downloaded.peers, bytesFromRegistry: downloaded.registry }),
  };
}

function progressOf({ image, progress }: PullSummary): Pick<TagStatus, "progress" | "bytesDone" | "bytesTotal"> {
  if (image) return { progress: 100, bytesDone: image.size, bytesTotal: image.size };
  if (!progress) return {};
  const { bytesTotal } = progress;
  const bytesDone = Math.min(progress.bytesDone, bytesTotal);
  // 100 means usable, and unpacking may go on after the last byte has come.
  return { progress: Math.min(99, Math.floor((100 * bytesDone) / Math.max(1, bytesTotal))), bytesDone, bytesTotal };
}

function outcomeOf(lines: readonly Line[]): Outcome {
  const failed = inPhase(lines, "Failed");
  const present = `${inPhase(lines, "Succeeded").length} of ${lines.length} images are on the node`;
  if (inPhase(lines, "Waiting", "Pulling").length > 0) {
    const message = failed.length > 0 ? `${present}, and ${failed.length} failed` : present;
    return { state: "Reconciling", reason: "Pulling", message };
  }
  if (!failed[0]) {
    return { state: "Ready", reason: "Succeeded", message: lines.length > 0 ? present : "no image is asked for" };
  }
  const { entry, state } = failed[0];
  const message = `${failed.length} of ${lines.length} images failed; ${entry.repository}, tag ${entry.tag}: ${state.message ?? state.reason}`;
  return { state: "Stalled", reason: state.reason ?? "PullFailed", message: clip(message) };
}

/**
 * Failures come first, and the platform and the namespaces take turns. Once the limit for all messages is reached, an
 * entry has only its reason.
 */
function messagesWithinLimit(lines: readonly Line[]): Map<Line, string> {
  const messages = new Map<Line, string>();
  let left: number = nodeImageLimits.allMessageBytes;
  const inTurns = (some: Line[]) =>
    [...Map.groupBy(some, ({ entry }) => entry.namespace).values()]
      .flatMap((own) => [...own.entries()])
      .sort(([a], [b]) => a - b);
  for (const [, line] of [inPhase(lines, "Failed"), inPhase(lines, "Pulling", "Waiting", "Succeeded")].flatMap(
    inTurns,
  )) {
    const message = clip(
      [line.pin?.problem, line.state.message, line.state.image?.private && privateNote].filter(Boolean).join("; "),
    );
    if (!message) continue;
    left -= Buffer.byteLength(message);
    if (left < 0) break;
    messages.set(line, message);
  }
  return messages;
}

/** One line of whole characters, within the limit for a message. */
function clip(message: string): string {
  const line = message.replaceAll(/\p{Cc}+/gu, " ").toWellFormed();
  if (Buffer.byteLength(line) <= nodeImageLimits.messageBytes) return line;
  const { read } = new TextEncoder().encodeInto(line, new Uint8Array(nodeImageLimits.messageBytes - "...".length));
  return `${line.slice(0, read)}...`;
}

function inPhase(lines: readonly Line[], ...phases: PullPhase[]): Line[] {
  return lines.filter(({ state }) => phases.includes(state.phase));
}

function compare(a: string, b: string): number {
  return Number(a > b) - Number(a < b);
}
