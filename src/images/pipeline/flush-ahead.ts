import { pause, systemClock } from "../../time/clock.ts";

const lookEveryMs = 200;
/** Compressed. A flush also writes out what other programs left, so a slow pull must not ask for one often. */
const flushEveryBytes = 16 << 20;

/**
 * Flushes as layers unpack, until `work` settles, so that the disk is busy while the CPU is and the flush before a
 * commit finds little to do. Linux reports a failed write to one flush only, so a failure here must fail the pull.
 */
export async function flushAhead(
  flush: () => Promise<void>,
  bytesUnpacked: () => number,
  work: Promise<unknown> | undefined,
): Promise<void> {
  const settled = new AbortController();
  const stop = () => settled.abort();
  void Promise.resolve(work).then(stop, stop);
  let flushed = bytesUnpacked();
  for (;;) {
    await pause(systemClock, lookEveryMs, settled.signal);
    if (settled.signal.aborted) return;
    if (bytesUnpacked() - flushed < flushEveryBytes) continue;
    flushed = bytesUnpacked();
    await flush();
  }
}
