// Decides when a source is too slow. A rate alone cannot say, since our own link or disk may be the limit.
// So a slow source is raced: the next one gets a short trial, and replaces it only if it is much faster.

export const tickMs = 250;
/** Below this, a source that has the bytes, or fetches them from the registry, is worth a trial. */
export const fairBytesPerSecond = 5_000_000;

const ticks = { slow: 12, trial: 8, firstRest: 16 };
/** A trial can halve the rate of a link that it shares, which is not worth it this near the end. */
const nearlyDoneSeconds = 10;
const muchFaster = 2;

export interface Sample {
  /** Received since the last tick. */
  readonly bytes: number;
  /** The rate that the source owes us now. 0 while it only waits for a source of its own. */
  readonly owed: number;
  readonly bytesLeft: number;
  /** How many others there are to try, with the registry. */
  readonly rivals: number;
}

export interface Pace {
  /** The bytes of the latest ticks in a row in which the source owed us some. */
  readonly recent: readonly number[];
  /** `rival` counts from 0. */
  readonly trial?: { readonly rival: number; readonly toBeat: number; readonly bytes: readonly number[] };
  readonly lostTrials: number;
  readonly restTicks: number;
}

export const freshPace: Pace = { recent: [], lostTrials: 0, restTicks: 0 };

/** `won`: the rival of the trial that has just ended is the source from now on. */
export function advancePace(pace: Pace, sample: Sample): { pace: Pace; won?: boolean } {
  const { trial, lostTrials, restTicks } = pace;
  if (trial) {
    const bytes = [...trial.bytes, sample.bytes];
    if (bytes.length < ticks.trial) return { pace: { ...pace, trial: { ...trial, bytes } } };
    return rateOf(bytes) > muchFaster * trial.toBeat
      ? { pace: freshPace, won: true }
      : { pace: loseTrial(pace, sample.rivals) };
  }
  const recent = sample.owed > 0 ? [...pace.recent, sample.bytes].slice(-ticks.slow) : [];
  const rate = rateOf(recent);
  const isSlow = recent.length === ticks.slow && rate < sample.owed && sample.bytesLeft > rate * nearlyDoneSeconds;
  if (!isSlow || restTicks > 0 || sample.rivals === 0)
    return { pace: { recent, lostTrials, restTicks: Math.max(0, restTicks - 1) } };
  return { pace: { ...pace, recent: [], trial: { rival: lostTrials % sample.rivals, toBeat: rate, bytes: [] } } };
}

/** Once every rival has lost, the link is the limit, and trials become ever rarer. */
export function loseTrial({ lostTrials: before }: Pace, rivals: number): Pace {
  const lostTrials = before + 1;
  const rounds = lostTrials / Math.max(1, rivals);
  return { recent: [], lostTrials, restTicks: Number.isInteger(rounds) ? ticks.firstRest * 4 ** rounds : 0 };
}

export function rateOf(bytesByTick: readonly number[]): number {
  return (1000 * bytesByTick.reduce((total, bytes) => total + bytes, 0)) / (tickMs * Math.max(1, bytesByTick.length));
}
