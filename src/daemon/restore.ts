// A restart takes up each pull from the stored status.
import type { TagStatus } from "../api/v1alpha1/index.ts";
import { asksAgain, mayNeedRegistry, type Entry } from "../entries/entry.ts";
import type { Report, Reports } from "../entries/reports.ts";
import type { WantedPull } from "../entries/wanted.ts";
import { isDigest } from "../oci/digest.ts";
import { newPull, slowRetryAt, type PullState } from "./pull-state.ts";

/** The entry as an earlier daemon knew it, with what that daemon said. */
function asReported(
  entry: Entry,
  report: Report | undefined,
  edited: boolean,
): { status: TagStatus; entry: Entry } | undefined {
  if (!report) return undefined;
  const { line: status, version, current } = report;
  // A line does not say which policy it was pulled under, so only an unedited spec is known to have had `Always`.
  if (entry.owner === undefined) return { status, entry: { ...entry, version, always: entry.always && !edited } };
  if (current) return { status, entry: { ...entry, version } };
  // An edit may have added this image, whose line then tells of another owner's pull.
  if (status.phase === "Failed" && version === entry.version) return undefined;
  return { status, entry: { ...entry, version, always: false } };
}

/** Where a pull starts. `edited` says that the spec is newer than the status. */
export function initialState({ entries }: WantedPull, reports: Reports, edited: boolean, random: number): PullState {
  const known = entries.flatMap((entry) => asReported(entry, reports(entry), edited) ?? []);
  const reported = known.map(({ entry }) => entry);
  if (asksAgain(reported, entries)) return newPull(true);
  const status = known[0]?.status;
  if (!status) return newPull(false);
  // An entry that is new beside one that failed gets a try of its own.
  if (status.phase === "Failed" && known.length < entries.length) return newPull(reported.some(mayNeedRegistry));
  return restore(status, entries.some(mayNeedRegistry), random);
}

function restore(status: TagStatus, askRegistry: boolean, random: number): PullState {
  const { phase, reason, message, attempts = 0, bytesDone = 0, bytesTotal } = status;
  const startTime = parseTime(status.startTime);
  const completionTime = parseTime(status.completionTime);
  const progress = bytesTotal === undefined ? undefined : { bytesTotal, bytesDone, bytesUnpacked: 0 };
  const state = { ...newPull(askRegistry), phase, reason, message, attempts, startTime, completionTime, progress };
  switch (phase) {
    case "Succeeded": {
      const { imageID: id = "", digest = "", method = "present", access, artifact } = status;
      const image = {
        id,
        digest: isDigest(digest) ? digest : undefined,
        size: bytesTotal ?? 0,
        method,
        private: access && true,
        ...(artifact && { artifact }),
      } as const;
      // Its message was about a pin or a check of the tag, and both are made again.
      return { ...state, message: undefined, image, round: { attemptsBefore: attempts } };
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
