/** For a pull that a pod or an upgrade waits for. It does not wait for a pre-pull to end, but pre-empts one. */
export const urgent = Infinity;

/** The right to pull one image, until it is disposed. */
export interface Slot extends Disposable {
  /** Aborts when an urgent pull needs this slot, or a namespace has more than its share. */
  readonly preempted: AbortSignal;
  /** Gives the slot up, and waits for the next, ahead of the other pulls of its priority. */
  yield(signal: AbortSignal): Promise<void>;
}

interface Ticket {
  readonly priority: number;
  /** The namespace that asks. Undefined for the platform. */
  readonly tenant: string | undefined;
  readonly preemption: AbortController;
  readonly start: () => void;
}

/**
 * The one queue of a node: the highest priority first. Within a priority the platform and the namespaces take turns,
 * and each one's earliest goes first.
 */
export class PullQueue {
  readonly #slots: number;
  readonly #waiting: Ticket[] = [];
  readonly #running = new Set<Ticket>();
  /** The namespaces that have had a slot since the queue was last empty, the latest last. */
  readonly #served = new Set<string>();

  constructor(slots: number) {
    this.#slots = slots;
  }

  get waiting(): number {
    return this.#waiting.length;
  }

  get running(): number {
    return this.#running.size;
  }

  async take(priority: number, signal: AbortSignal, tenant?: string): Promise<Slot> {
    let ticket = await this.#wait({ priority, tenant }, signal, (other) => other.priority < priority);
    return {
      get preempted() {
        return ticket.preemption.signal;
      },
      yield: async (stop) => {
        const next = this.#wait({ priority, tenant }, stop, (other) => other.priority <= priority);
        this.#release(ticket);
        ticket = await next;
      },
      [Symbol.dispose]: () => this.#release(ticket),
    };
  }

  #wait(
    who: Pick<Ticket, "priority" | "tenant">,
    signal: AbortSignal,
    goesBefore: (other: Ticket) => boolean,
  ): Promise<Ticket> {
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
      const ticket: Ticket = { ...who, preemption: new AbortController(), start };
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
    let next = this.#next();
    for (; next && this.#running.size < this.#slots; next = this.#next()) {
      this.#waiting.splice(this.#waiting.indexOf(next), 1);
      this.#running.add(next);
      if (next.tenant) this.#served.delete(next.tenant);
      if (next.tenant) this.#served.add(next.tenant);
      next.start();
    }
    if (this.#running.size === 0) this.#served.clear();
    if (next && next.priority !== urgent) this.#makeRoomFor(next);
    // Those that are already giving way count first; then the lowest priority, and the latest to start.
    const wanted = this.#waiting.filter(({ priority }) => priority === urgent).length;
    const rank = ({ priority, preemption }: Ticket) => (preemption.signal.aborted ? -Number.MAX_VALUE : priority);
    const candidates = [...this.#running].filter(({ priority }) => priority !== urgent).reverse();
    for (const { preemption } of candidates.sort((a, b) => rank(a) - rank(b)).slice(0, wanted)) preemption.abort();
  }

  /** Of the highest priority: whoever has the fewest slots, then the platform, then whoever had one longest ago. */
  #next(): Ticket | undefined {
    const served = [...this.#served];
    const turn = ({ tenant }: Ticket) => (tenant ? served.indexOf(tenant) : -2);
    return this.#waiting
      .filter(({ priority }) => priority === this.#waiting[0]?.priority)
      .sort((a, b) => this.#held(a) - this.#held(b) || turn(a) - turn(b))[0];
  }

  /** Whoever has no slot gets one from a namespace that has several. The platform also gets a namespace's only one. */
  #makeRoomFor(next: Ticket): void {
    const running = [...this.#running];
    if (this.#held(next) > 0 || running.some(({ preemption }) => preemption.signal.aborted)) return;
    const mayKeep = next.tenant ? 1 : 0;
    const over = running.filter((each) => each.tenant && each.priority <= next.priority && this.#held(each) > mayKeep);
    over
      .sort((a, b) => this.#held(a) - this.#held(b))
      .at(-1)
      ?.preemption.abort();
  }

  #held({ tenant }: Ticket): number {
    return [...this.#running].filter((each) => each.tenant === tenant).length;
  }
}
