// Reading a NodeImage's `spec.requests` and their results. Everything here is pure.
import { fingerprint } from "./names.ts";
import {
  nodeImageLimits,
  type ImageRequest,
  type NodeImage,
  type NodeImageSpec,
  type NodeImageStatus,
  type ObservedRequest,
  type TagStatus,
} from "./node-image.ts";

/** The place of an image's line in `status.imageStatuses`. Entries that spell an image alike share the line. */
export interface ImageName {
  readonly repository: string;
  readonly tag: string;
}

export type ImageResult = Omit<TagStatus, "tag" | "version"> & { readonly image: string };

export interface RequestResults {
  /** Whether the daemon has reported on the request as it stands now. Until then every image is Waiting. */
  readonly current: boolean;
  /** In the request's order. */
  readonly images: readonly ImageResult[];
}

/** Why a node cannot take a request: see `entryLimitProblem`. */
export const entryLimitExceeded = "EntryLimitExceeded";

/** Cuts any text, so that a malformed name has a line to fail in. */
export function splitImage(image: string): ImageName {
  const at = image.includes("@") ? image.indexOf("@") : image.length;
  const colon = image.slice(0, at).lastIndexOf(":");
  if (colon > image.slice(0, at).lastIndexOf("/")) {
    return { repository: image.slice(0, colon), tag: image.slice(colon + 1) };
  }
  const digest = image.slice(at);
  // Without its @, a digest that lacks the colon would pass for a tag.
  return { repository: image.slice(0, at), tag: digest.includes(":") ? digest.slice(1) : digest || "latest" };
}

export function lineId({ repository, tag }: ImageName): string {
  return JSON.stringify([repository, tag]);
}

/** A status's lines, by `lineId`. */
export function statusLines(status: NodeImageStatus | undefined): Map<string, TagStatus> {
  return new Map(
    Object.entries(status?.imageStatuses ?? {}).flatMap(([repository, { tags }]) =>
      tags.map((line) => [lineId({ repository, tag: line.tag }), line] as const),
    ),
  );
}

/** Equal for equal requests, whatever the order of their fields, and whether an unset one is null or absent. */
export function requestHash(request: ImageRequest): string {
  const text = JSON.stringify(request, (_key, value: unknown) => {
    if (typeof value !== "object" || value === null || Array.isArray(value)) return value ?? undefined;
    return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
  });
  return fingerprint(text);
}

/** What a status says of the requests that it is about. */
export function observedRequests(spec: NodeImageSpec | undefined): ObservedRequest[] {
  return (spec?.requests ?? []).map((each) => ({ owner: each.owner, hash: requestHash(each), version: each.version }));
}

export function findRequest(nodeImage: NodeImage | undefined, owner: string): ImageRequest | undefined {
  return nodeImage?.spec?.requests?.find((request) => request.owner === owner);
}

/** Whether the lines of `status` were written for this very request. */
export function isObserved(request: ImageRequest, status: NodeImageStatus | undefined): boolean {
  return status?.requests?.find(({ owner }) => owner === request.owner)?.hash === requestHash(request);
}

/**
 * One owner's results, or undefined if the node has no request of that owner. Other owners' edits leave them current.
 * They are the daemon's last word: whether it still lives is in the Ready condition (`nodeNotResponding`).
 */
export function requestResults(nodeImage: NodeImage | undefined, owner: string): RequestResults | undefined {
  const request = findRequest(nodeImage, owner);
  if (!request) return undefined;
  const current = isObserved(request, nodeImage?.status);
  const lines = statusLines(current ? nodeImage?.status : undefined);
  const images = request.images.map((image): ImageResult => {
    const line = lines.get(lineId(splitImage(image)));
    if (!line) return { image, phase: "Waiting" };
    const { tag: _tag, version: _version, ...result } = line;
    return { image, ...result };
  });
  return { current, images };
}

/** An image waits for room on the disk without limit, and takes nothing from the registry meanwhile. */
export function isStuck({ phase, reason }: Pick<TagStatus, "phase" | "reason">): boolean {
  return phase === "Failed" || (phase === "Waiting" && reason === "DiskPressure");
}

/**
 * Each request that the node has no more work on, by owner. A cache is done with a node that has `noRoom`, and a job
 * waits on.
 */
export function requestOutcomes({ spec, status }: NodeImage): Map<string, "succeeded" | "failed" | "noRoom"> {
  const outcomes: ReturnType<typeof requestOutcomes> = new Map();
  const observed = spec?.requests?.filter((request) => isObserved(request, status)) ?? [];
  const lines = statusLines(observed.length > 0 ? status : undefined);
  for (const { owner, images } of observed) {
    const open = images
      .map((image) => lines.get(lineId(splitImage(image))))
      .filter((line) => line?.phase !== "Succeeded");
    if (open.length === 0) outcomes.set(owner, "succeeded");
    else if (open.every((line) => line?.phase === "Failed")) outcomes.set(owner, "failed");
    else if (open.every((line) => line && isStuck(line))) outcomes.set(owner, "noRoom");
  }
  return outcomes;
}

/** Why the API server would refuse `request` on this node, in place of its owner's present one; else undefined. */
export function entryLimitProblem(spec: NodeImageSpec | undefined, request: ImageRequest): string | undefined {
  const others = (spec?.requests ?? []).filter(({ owner }) => owner !== request.owner);
  if (others.length >= nodeImageLimits.requests) {
    return `the node already has the requests of ${others.length} owners, which is its limit; delete or merge some`;
  }
  const lists = [...Object.values(spec?.images ?? {}).map(({ tags }) => tags), ...others.map(({ images }) => images)];
  const total = lists.reduce((sum, { length }) => sum + length, request.images.length);
  if (total <= nodeImageLimits.tags) return undefined;
  return `the node would have ${total} entries, and takes at most ${nodeImageLimits.tags}; ask it for fewer images`;
}
