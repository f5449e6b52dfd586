/** For a pull that a pod or an upgrade waits for. It does not wait for a pre-pull to end, but pre-empts one. */
export const urgent = Infinity;

/** The right to pull one image, until it is disposed. */
export interface Slot extends Disposable {
  /** Aborts when an urgent pull needs this slot. */
  readonly preempted: AbortSignal;
  /** Gives the slot up, and waits for the next, ahead of the other pulls of its priority. */
  yield(signal: AbortSignal): Promise<void>;
}

interface Ticket {
  readonly priority: number;
  readonly preemption: AbortController;
  readonly start: () => void;
}

/** The one queue of a node: the highest priority first, and within a priority the earliest. */
export class PullQueue {
  readonly #slots: number;
  readonly #waiting: Ticket[] = [];
  readonly #running = new Set<Ticket>();

  constructor(slots: number) {
    this.#slots = slots;
  }

  get waiting(): number {
    return this.#waiting.length;
  }

  get running(): number {
    return this.#running.size;
  }

  async take(priority: number, signal: AbortSignal): Promise<Slot> {
    let ticket = await this.#wait(priority, signal, (other) => other.priority < priority);
    return {
      get preempted() {
        return ticket.preemption.signal;
      },
      yield: async (stop) => {
        const next = this.#wait(priority, stop, (other) => other.priority <= priority);
        this.#release(ticket);
        ticket = await next;
      },
      [Symbol.dispose]: () => this.#release(ticket),
    };
  }

  #wait(priority: number, signal: AbortSignal, goesBefore: (other: Ticket) => boolean): Promise<Ticket> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const leave = () => {
        this.#waiting.splice(this.#waiting.indexOf(ticket), 1);
        reject(signal.reason);
      };
      const start = () => {
        signal.removeEventListener("abort", leave);
        resolve(ticket);
      };
      const ticket: Ticket = { priority, preemption: new AbortController(), start };
      signal.addEventListener("abort", leave, { once: true });
      const place = this.#waiting.findIndex(goesBefore);
      this.#waiting.splice(place < 0 ? this.#waiting.length : place, 0, ticket);
      this.#advance();
    });
  }

  #release(ticket: Ticket): void {
    if (this.#running.delete(ticket)) this.#advance();
  }

  #advance(): void {
    for (const ticket of this.#waiting.splice(0, this.#slots - this.#running.size)) {
      this.#running.add(ticket);
      ticket.start();
    }
    // Those that are already giving way count first; then the lowest priority, and the latest to start.
    const wanted = this.#waiting.filter(({ priority }) => priority === urgent).length;
    const rank = ({ priority, preemption }: Ticket) => (preemption.signal.aborted ? -Number.MAX_VALUE : priority);
    const candidates = [...this.#running].filter(({ priority }) => priority !== urgent).reverse();
    for (const { preemption } of candidates.sort((a, b) => rank(a) - rank(b)).slice(0, wanted)) preemption.abort();
  }
}
