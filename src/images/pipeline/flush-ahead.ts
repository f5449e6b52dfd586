import { pause, systemClock } from "../../time/clock.ts";
import { together } from "../../time/together.ts";

const lookEveryMs = 200;
/** Compressed. A flush also writes out what other programs left, so a slow pull must not ask for one often. */
const flushEveryBytes = 16 << 20;

interface Flushing {
  readonly flush: () => Promise<void>;
  readonly bytesUnpacked: () => number;
}

/**
 * Flushes while `unpack` runs, so that the disk is busy while the CPU is and the flush before a commit finds little
 * to do. Linux reports a failed write to one flush only, so a failure here must fail the pull.
 */
export async function flushingAhead(
  flushing: Flushing,
  signal: AbortSignal,
  unpack: (signal: AbortSignal) => Promise<unknown>,
): Promise<void> {
  const ended = new AbortController();
  await together(signal, [
    () => flushUntil(ended.signal, flushing),
    (stop) => unpack(stop).finally(() => ended.abort()),
  ]);
}

async function flushUntil(ended: AbortSignal, { flush, bytesUnpacked }: Flushing): Promise<void> {
  let flushed = bytesUnpacked();
  for (;;) {
    await pause(systemClock, lookEveryMs, ended);
    if (ended.aborted) return;
    if (bytesUnpacked() - flushed < flushEveryBytes) continue;
    flushed = bytesUnpacked();
    await flush();
  }
}
