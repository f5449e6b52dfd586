import PQueue from "p-queue";

/** Runs the work for one key in order, and that for different keys side by side. */
export class Turns {
  readonly #byKey = new Map<string, { queue: PQueue; users: number }>();

  /** An abort gives up the turn, even if the work has begun. */
  async take<T>(key: string, work: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    const turns = this.#byKey.get(key) ?? { queue: new PQueue({ concurrency: 1 }), users: 0 };
    this.#byKey.set(key, turns);
    turns.users++;
    try {
      return await turns.queue.add(work, { signal });
    } finally {
      if (--turns.users === 0) this.#byKey.delete(key);
    }
  }
}
