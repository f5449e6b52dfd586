// The stored status is the daemon's only memory: a restart takes up each pull from there.
import type { NodeImageStatus, TagStatus } from "../api/v1alpha1/index.ts";
import { isDigest } from "../oci/digest.ts";
import { newPull, slowRetryAt, type PullState } from "./pull-state.ts";
import { asksAgain, entryId, type Entry, type WantedPull } from "./wanted.ts";

export function tagStatuses(status: NodeImageStatus | undefined): Map<string, TagStatus> {
  return new Map(
    Object.entries(status?.imageStatuses ?? {}).flatMap(([repository, { tags }]) =>
      tags.map((each) => [entryId({ repository, tag: each.tag }), each] as const),
    ),
  );
}

/** Where a pull starts. `stored` holds what an earlier daemon reported, by entry. */
export function initialState(
  { entries }: WantedPull,
  stored: ReadonlyMap<string, TagStatus>,
  random: number,
): PullState {
  const known = entries.flatMap((entry) => {
    const status = stored.get(entryId(entry));
    return status ? [{ status, entry: { ...entry, version: status.version ?? 0 } }] : [];
  });
  const reported = known.map(({ entry }) => entry);
  if (asksAgain(reported, entries)) return newPull(true);
  const status = known[0]?.status;
  // An entry that is new beside one that failed gets a try of its own.
  if (!status || (status.phase === "Failed" && known.length < entries.length)) return newPull(false);
  return restore(status, entries.some(mayNeedRegistry), random);
}

/** The status does not say whether a version was the entry's first, or a request to pull again. */
function mayNeedRegistry({ always, version }: Entry): boolean {
  return always || version !== 0;
}

function restore(status: TagStatus, askRegistry: boolean, random: number): PullState {
  const { phase, reason, message, attempts = 0, bytesDone = 0, bytesTotal } = status;
  const startTime = parseTime(status.startTime);
  const completionTime = parseTime(status.completionTime);
  const progress = bytesTotal === undefined ? undefined : { bytesTotal, bytesDone, bytesUnpacked: 0 };
  const state = { ...newPull(askRegistry), phase, reason, message, attempts, startTime, completionTime, progress };
  switch (phase) {
    case "Succeeded": {
      const { imageID: id = "", digest = "", method = "present" } = status;
      const image = { id, digest: isDigest(digest) ? digest : undefined, size: bytesTotal ?? 0, method };
      return { ...state, image, round: { attemptsBefore: attempts } };
    }
    case "Failed":
      return {
        ...state,
        step: reason === "InvalidReference" ? "rest" : "sleep",
        round: { attemptsBefore: attempts, slow: true },
        failures: 1,
        wakeAt: slowRetryAt(1, { now: completionTime ?? 0, random }),
      };
    default: {
      // Pulling with a reason is the pause between two attempts.
      const counted = phase === "Pulling" && reason === undefined && attempts > 0;
      return { ...state, counted, round: { attemptsBefore: 0, start: startTime } };
    }
  }
}

function parseTime(text: string | undefined): number | undefined {
  const time = Date.parse(text ?? "");
  return Number.isNaN(time) ? undefined : time;
}
