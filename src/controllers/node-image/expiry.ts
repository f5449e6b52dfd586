import type { NodeImage, TagSpec } from "../../api/v1alpha1/index.ts";
import { entriesOf, type Entry } from "./entries.ts";

export interface Expiry {
  expired: Entry[];
  /** A merge patch of `spec.images` that removes them, and each repository with its last tag. */
  images: Record<string, { tags: TagSpec[] } | null>;
  /** Until the next entry expires; Infinity if none will. */
  nextInMs: number;
}

/** Finds the finished entries whose TTL has passed. */
export function planExpiry(nodeImage: NodeImage, now: number): Expiry {
  // An older status may describe an entry that was removed, and then added again to be pulled anew.
  const upToDate = nodeImage.status?.observedGeneration === nodeImage.metadata.generation;
  const entries = upToDate ? entriesOf(nodeImage) : [];
  const expired = entries.filter((entry) => expiresAt(entry) <= now);
  const kept = entries.filter((entry) => expiresAt(entry) > now);
  const touched = [...new Set(expired.map(({ repository }) => repository))];
  const images = touched.map((name) => {
    const tags = kept.filter(({ repository }) => repository === name).map(({ spec }) => spec);
    return [name, tags.length > 0 ? { tags } : null] as const;
  });
  return { expired, images: Object.fromEntries(images), nextInMs: Math.min(...kept.map(expiresAt)) - now };
}

function expiresAt({ spec, status }: Entry): number {
  const ttl = spec.pullPolicy?.ttlSecondsAfterFinished;
  if (ttl === undefined || (status?.phase !== "Succeeded" && status?.phase !== "Failed")) return Infinity;
  // At once, even if the node's clock is ahead of ours.
  if (ttl === 0) return -Infinity;
  const finishedAt = Date.parse(status.completionTime ?? "");
  return Number.isNaN(finishedAt) ? Infinity : finishedAt + ttl * 1000;
}
