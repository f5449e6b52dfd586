import PQueue from "p-queue";

/** Enough to keep an API server busy, and few enough to leave room for others. */
export const parallelWrites = 16;

/**
 * Runs `write` for each item, a few at a time. One failure stops no other write: the first is thrown at the end.
 */
export async function writeEach<T>(items: Iterable<T>, write: (item: T) => Promise<unknown>): Promise<void> {
  const queue = new PQueue({ concurrency: parallelWrites });
  const results = await Promise.allSettled(Array.from(items, (item) => queue.add(() => write(item))));
  for (const result of results) if (result.status === "rejected") throw result.reason;
}

/**
 * Sends one rollout's starts, and remembers those with no clear answer. Such a write may have been stored though no
 * cache shows it yet, so its node must keep its slot.
 */
export class Starter {
  readonly #unconfirmed = new Set<string>();

  /** The state of a node whose start the caches do not show. */
  stateOf(node: string): "starting" | "pending" {
    return this.#unconfirmed.has(node) ? "starting" : "pending";
  }

  /** For a rollout that asks a node more than once: call it when the caches show the start, or the node leaves. */
  forget(node: string): void {
    this.#unconfirmed.delete(node);
  }

  /** `write` must be safe to repeat, and must put its result into the cache (`Cache.remember`) before it resolves. */
  start(nodes: Iterable<string>, write: (node: string) => Promise<unknown>): Promise<void> {
    return writeEach(nodes, async (node) => {
      this.#unconfirmed.add(node);
      await write(node);
      this.#unconfirmed.delete(node);
    });
  }
}
