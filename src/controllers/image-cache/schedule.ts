import { Cron } from "croner";
import { imageCacheDefaults, type AnyImageCache } from "../../api/v1alpha1/index.ts";
import { messageOf } from "../../telemetry/logger.ts";

/** Times are in milliseconds since 1970. */
export interface Runs {
  readonly last?: number;
  readonly next?: number;
  /** Why the schedule cannot be followed. */
  readonly problem?: string;
}

/** As with a CronJob, runs that were missed since the cache's creation, or its last run, merge into one. */
export function scheduledRuns({ metadata, spec, status }: AnyImageCache, now: number): Runs {
  // The last run is part of each node's request, so forgetting it would make every node ask the registry.
  const recorded = status?.lastScheduleTime === undefined ? undefined : Date.parse(status.lastScheduleTime);
  if (spec.schedule === undefined) return { last: recorded };
  try {
    const { previous = -Infinity, next } = runsAround(spec.schedule, spec.timeZone ?? imageCacheDefaults.timeZone, now);
    if (spec.suspend) return { last: recorded };
    const due = previous > (recorded ?? Date.parse(metadata.creationTimestamp ?? ""));
    return { last: due ? previous : recorded, next };
  } catch (error) {
    return {
      last: recorded,
      problem: `schedule ${JSON.stringify(spec.schedule)} is not followed: ${messageOf(error)}`,
    };
  }
}

function runsAround(line: string, timezone: string, now: number): { previous?: number; next: number } {
  if (!/^(@\w+|\S+(\s+\S+){4})$/.test(line.trim()) || line.includes(":")) {
    throw new Error("give five fields (minute, hour, day, month, weekday), or a name such as @daily");
  }
  if (!isTimeZone(timezone))
    throw new Error(`${JSON.stringify(timezone)} is not a time zone; use a name such as Europe/Paris`);
  // CronJobs take steps such as 5/15.
  const cron = new Cron(line.trim(), { timezone, sloppyRanges: true });
  const next = cron.nextRun(new Date(now))?.getTime();
  if (next === undefined) throw new Error("no date matches it");
  // One more millisecond includes a run that is due at this very one.
  return { previous: cron.previousRuns(1, new Date(now + 1))[0]?.getTime(), next };
}

function isTimeZone(timeZone: string): boolean {
  try {
    return Boolean(new Intl.DateTimeFormat("en", { timeZone }));
  } catch {
    return false;
  }
}
