import { StragglerWatch } from "./stragglers.ts";

/** Shares a host's connections: a free one goes to the waiting owner that holds the fewest. */
export class ConnectionSlots {
  readonly size: number;
  readonly stragglers = new StragglerWatch();
  readonly #holders: object[] = [];
  readonly #waiting = new Set<{ owner: object; admit: () => void }>();

  constructor(size: number) {
    this.size = size;
  }

  /** Resolves to the function that gives the slot back. */
  async acquire(owner: object, signal: AbortSignal): Promise<() => void> {
    signal.throwIfAborted();
    const { promise, resolve, reject } = Promise.withResolvers<void>();
    const waiter = { owner, admit: resolve };
    const leave = () => this.#waiting.delete(waiter) && reject(signal.reason);
    signal.addEventListener("abort", leave);
    this.#waiting.add(waiter);
    this.#admit();
    await promise.finally(() => signal.removeEventListener("abort", leave));
    return () => {
      this.#holders.splice(this.#holders.indexOf(owner), 1);
      this.#admit();
    };
  }

  #admit(): void {
    if (this.#holders.length >= this.size) return;
    const held = (owner: object) => this.#holders.filter((holder) => holder === owner).length;
    const [next] = [...this.#waiting].sort((a, b) => held(a.owner) - held(b.owner));
    if (!next) return;
    this.#waiting.delete(next);
    this.#holders.push(next.owner);
    next.admit();
  }
}
