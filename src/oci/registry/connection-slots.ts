import { ConnectionLimit } from "./connection-limit.ts";
import { StragglerWatch } from "./stragglers.ts";

/** Shares a host's connections: a free one goes to the waiting owner that holds the fewest. */
export class ConnectionSlots {
  readonly #limit: ConnectionLimit;
  readonly stragglers = new StragglerWatch();
  readonly #holders: object[] = [];
  readonly #waiting = new Set<{ owner: object; admit: () => void }>();

  constructor(most: number) {
    this.#limit = new ConnectionLimit(most);
  }

  get size(): number {
    return this.#limit.size;
  }

  received(bytes: number): void {
    if (this.#waiting.size === 0) return;
    this.#limit.measure(bytes, performance.now());
    this.#admit();
  }

  /** The host refused or dropped a request. */
  failed(): void {
    this.#limit.failed(performance.now());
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
      if (this.#holders.length === 0) this.#limit.reset();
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
    this.#admit();
  }
}
