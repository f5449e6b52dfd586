import type { NodeImage, TagSpec, TagStatus } from "../../api/v1alpha1/index.ts";
import { tagEntries, type Entry } from "../../entries/entry.ts";
import { currentLine, reportsOf } from "../../entries/reports.ts";

type ReportedEntry = Entry & { line: TagStatus | undefined };

export interface Expiry {
  expired: ReportedEntry[];
  /** A merge patch of `spec.images` that removes them, and each repository with its last tag. */
  images: Record<string, { tags: TagSpec[] } | null>;
  /** Until the next entry expires; Infinity if none will. */
  nextInMs: number;
}

/** Finds the finished entries whose TTL has passed. */
export function planExpiry(nodeImage: NodeImage, now: number): Expiry {
  // An older status may describe an entry that was removed, and then added again to be pulled anew.
  const upToDate = nodeImage.status?.observedGeneration === nodeImage.metadata.generation;
  const reports = reportsOf(nodeImage);
  const entries = tagEntries(upToDate ? nodeImage.spec : undefined).map((entry) => ({
    ...entry,
    line: currentLine(reports(entry)),
  }));
  const expired = entries.filter((entry) => expiresAt(entry) <= now);
  const kept = entries.filter((entry) => expiresAt(entry) > now);
  const images = [...Map.groupBy(expired, ({ repository }) => repository)].map(([name, gone]) => {
    const tags = nodeImage.spec?.images?.[name]?.tags.filter(({ tag }) => !gone.some((each) => each.tag === tag)) ?? [];
    return [name, tags.length > 0 ? { tags } : null] as const;
  });
  return { expired, images: Object.fromEntries(images), nextInMs: Math.min(...kept.map(expiresAt)) - now };
}

function expiresAt({ settings, line }: ReportedEntry): number {
  const ttl = settings.pullPolicy?.ttlSecondsAfterFinished;
  if (ttl === undefined || (line?.phase !== "Succeeded" && line?.phase !== "Failed")) return Infinity;
  // At once, even if the node's clock is ahead of ours.
  if (ttl === 0) return -Infinity;
  const finishedAt = Date.parse(line.completionTime ?? "");
  return Number.isNaN(finishedAt) ? Infinity : finishedAt + ttl * 1000;
}
