import { cpus, freemem, totalmem } from "node:os";
import type { CheckItem } from "../../api/v1alpha1/index.ts";
import type { ImageStore } from "../../images/store.ts";
import { diskRoom } from "../../oci/disk-limit.ts";
import { PullError } from "../../oci/pull-error.ts";
import { retry } from "../../time/backoff.ts";
import { pause, type Clock } from "../../time/clock.ts";

export interface Usage {
  readonly percent: number;
  readonly maxPercent: number;
}

/** Undefined: this process cannot see the resource. */
export type Measure = (item: CheckItem, signal: AbortSignal) => Promise<Usage | undefined>;

const maxLoadPercent = 80;
const cpuSampleMs = 1000;
/** The task's own timeout ends the wait. */
const whileRuntimeIsAway = {
  backoff: { initialMs: 250, maxMs: 1000 },
  retryIf: (error: unknown) => PullError.from(error).reason === "RuntimeUnavailable",
};

/** Measures the whole host, also from within a container. */
export function measureHost(store: Pick<ImageStore, "diskLimit">, clock: Clock): Measure {
  return async (item, signal) => {
    switch (item) {
      case "cpu": {
        const before = cpuTimes();
        await pause(clock, cpuSampleMs, signal);
        const after = cpuTimes();
        const percent = 100 * (1 - (after.idle - before.idle) / (after.all - before.all));
        return Number.isFinite(percent) ? { percent, maxPercent: maxLoadPercent } : undefined;
      }
      case "mem":
        // On Linux, freemem() is MemAvailable, so the page cache does not count as used.
        return { percent: 100 * (1 - freemem() / totalmem()), maxPercent: maxLoadPercent };
      case "disk": {
        const limit = await retry(() => store.diskLimit(signal), { ...whileRuntimeIsAway, clock, signal });
        return limit && { percent: diskRoom(limit).usedPercent, maxPercent: limit.maxPercent };
      }
    }
  };
}

function cpuTimes(): { idle: number; all: number } {
  const total = { idle: 0, all: 0 };
  for (const { times } of cpus()) {
    total.idle += times.idle;
    total.all += times.user + times.nice + times.sys + times.irq + times.idle;
  }
  return total;
}

/** Rejects with every item that is over its limit. Resolves with those that could not be measured. */
export async function runChecks(
  items: readonly CheckItem[],
  measure: Measure,
  signal: AbortSignal,
): Promise<CheckItem[]> {
  const problems: string[] = [];
  const unmeasured: CheckItem[] = [];
  for (const item of new Set(items)) {
    const usage = await measure(item, signal);
    if (!usage) unmeasured.push(item);
    else if (usage.percent > usage.maxPercent) {
      problems.push(`${item} is ${Math.ceil(usage.percent)}% used, above the limit of ${usage.maxPercent}%`);
    }
  }
  if (problems.length > 0) throw new Error(problems.join("; "));
  return unmeasured;
}
