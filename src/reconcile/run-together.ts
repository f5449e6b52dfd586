/** A cache, a controller, or anything else that works until its signal aborts. */
export interface Runnable {
  run(signal: AbortSignal): Promise<void>;
}

/** Runs all until `signal` aborts. If one fails, the others are stopped, and awaited, before its error is thrown. */
export async function runTogether(runnables: Iterable<Runnable>, signal: AbortSignal): Promise<void> {
  const failed = new AbortController();
  const shared = AbortSignal.any([signal, failed.signal]);
  await Promise.all(
    [...runnables].map(async (runnable) => {
      try {
        await runnable.run(shared);
      } catch (error) {
        if (!shared.aborted) failed.abort(error);
      }
    }),
  );
  failed.signal.throwIfAborted();
}
