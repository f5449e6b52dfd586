type Task<Result> = (signal: AbortSignal) => Promise<Result>;

/**
 * Starts tasks in order and runs them side by side. The first failure aborts the others and is what this rejects with,
 * but only once all have stopped, so that none outlives the files and locks of the caller.
 */
export async function together<const Results extends readonly unknown[]>(
  signal: AbortSignal,
  tasks: { readonly [Index in keyof Results]: Task<Results[Index]> },
): Promise<Results> {
  const failure = new AbortController();
  const stop = AbortSignal.any([signal, failure.signal]);
  const results = await Promise.all(tasks.map((task) => task(stop).catch((error: unknown) => failure.abort(error))));
  if (failure.signal.aborted) throw stop.reason;
  return results as unknown as Results;
}
