/**
 * Returns a function that waits for a run of `work` that began after the call. Runs never overlap, and callers that
 * wait together share one.
 */
export function oneAtATime(work: () => Promise<void>): () => Promise<void> {
  let running: Promise<unknown> = Promise.resolve();
  let next: Promise<void> | undefined;
  return () => {
    if (!next) {
      next = running.then(() => {
        next = undefined;
        return work();
      });
      running = next.catch(() => undefined);
    }
    return next;
  };
}
