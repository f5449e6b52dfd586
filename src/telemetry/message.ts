// Apart from the logger, so that a worker thread need not load that.
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
