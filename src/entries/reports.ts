// The one answer to "is this line of the status about this entry?", and what follows from it.
import {
  findRequest,
  pullDefaults,
  requestHash,
  type NodeImage,
  type NodeImageSpec,
  type NodeImageStatus,
  type ObservedRequest,
  type TagStatus,
} from "../api/v1alpha1/index.ts";
import { lineId, requestEntries, type Entry } from "./entry.ts";

/** What the daemon last said of an entry. */
export interface Report {
  readonly line: TagStatus;
  /** The entry's version, as that daemon knew it. */
  readonly version: number;
  /** The line is about the entry as it stands now. */
  readonly current: boolean;
}

/** Undefined for an entry that the daemon has never seen, even if another entry gave the status a line of its name. */
export type Reports = (entry: Entry) => Report | undefined;

type Stored = Pick<NodeImage, "spec" | "status">;

/** A line carries the version of the user's entry. Those of requests are in `status.requests`, beside their hashes. */
export function reportsOf({ spec, status }: Stored): Reports {
  const lines = statusLines(status);
  const versions = new Map(status?.requests?.map(({ owner, version }) => [owner, version ?? pullDefaults.version]));
  const observed = new Set(observedOwners({ spec, status }));
  return (entry) => {
    const { owner } = entry;
    const line = lines.get(lineId(entry));
    const version = owner === undefined ? line?.version : versions.get(owner);
    if (!line || version === undefined) return undefined;
    return { line, version, current: owner === undefined ? version === entry.version : observed.has(owner) };
  };
}

export function currentLine(report: Report | undefined): TagStatus | undefined {
  return report?.current ? report.line : undefined;
}

/** Now, or before a later pull or check. */
export function hasSucceeded(line: TagStatus | undefined): boolean {
  return line?.phase === "Succeeded" || line?.succeededBefore === true;
}

/** A status's lines, by `lineId`. */
export function statusLines(status: NodeImageStatus | undefined): Map<string, TagStatus> {
  return new Map(
    Object.entries(status?.imageStatuses ?? {}).flatMap(([repository, { tags }]) =>
      tags.map((line) => [lineId({ repository, tag: line.tag, namespace: line.namespace }), line] as const),
    ),
  );
}

/** What a status says of the requests that it is about. */
export function observedRequests(spec: NodeImageSpec | undefined): ObservedRequest[] {
  return (spec?.requests ?? []).map((each) => ({ owner: each.owner, hash: requestHash(each), version: each.version }));
}

/** The owners for whose very requests the status was written. */
function observedOwners({ spec, status }: Stored): string[] {
  const hashes = new Map(status?.requests?.map(({ owner, hash }) => [owner, hash]));
  const observed = spec?.requests?.filter(
    (each) => hashes.has(each.owner) && hashes.get(each.owner) === requestHash(each),
  );
  return observed?.map(({ owner }) => owner) ?? [];
}

export type ImageResult = Omit<TagStatus, "tag" | "version" | "namespace"> & { readonly image: string };

export interface RequestResults {
  /** Whether the daemon has reported on the request as it stands now. Until then every image is Waiting. */
  readonly current: boolean;
  /** In the request's order. */
  readonly images: readonly ImageResult[];
}

/**
 * One owner's results, or undefined if the node has no request of that owner. Other owners' edits leave them current.
 * They are the daemon's last word: whether it still lives is in the Ready condition (`nodeNotResponding`).
 */
export function requestResults(nodeImage: NodeImage | undefined, owner: string): RequestResults | undefined {
  const request = findRequest(nodeImage, owner);
  if (!request) return undefined;
  const own = { spec: { requests: [request] }, status: nodeImage?.status };
  const reports = reportsOf(own);
  const lines = requestEntries(request).map((entry) => currentLine(reports(entry)));
  const images = request.images.map((image, at): ImageResult => {
    const line = lines[at];
    if (!line) return { image, phase: "Waiting" };
    const { tag: _tag, version: _version, namespace: _namespace, ...result } = line;
    return { image, ...result };
  });
  return { current: observedOwners(own).length > 0, images };
}

/** An image waits for room on the disk without limit, and takes nothing from the registry meanwhile. */
export function isStuck({ phase, reason }: Pick<TagStatus, "phase" | "reason">): boolean {
  return phase === "Failed" || (phase === "Waiting" && reason === "DiskPressure");
}

/**
 * Each request that the node has no more work on, by owner. A cache is done with a node that has `noRoom`, and a job
 * waits on.
 */
export function requestOutcomes(nodeImage: Stored): Map<string, "succeeded" | "failed" | "noRoom"> {
  const outcomes: ReturnType<typeof requestOutcomes> = new Map();
  const observed = new Set(observedOwners(nodeImage));
  const reports = reportsOf(nodeImage);
  for (const request of nodeImage.spec?.requests?.filter(({ owner }) => observed.has(owner)) ?? []) {
    const open = requestEntries(request)
      .map((entry) => currentLine(reports(entry)))
      .filter((line) => line?.phase !== "Succeeded");
    if (open.length === 0) outcomes.set(request.owner, "succeeded");
    else if (open.every((line) => line?.phase === "Failed")) outcomes.set(request.owner, "failed");
    else if (open.every((line) => line && isStuck(line))) outcomes.set(request.owner, "noRoom");
  }
  return outcomes;
}
