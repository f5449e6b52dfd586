// Finds how many connections to a host are worth having: twice as many, for as long as that adds throughput.

/** What a host gets before it has shown that more are of use. */
const firstConnections = 8;
/** Twice the connections must bring this many times the bytes. */
const worthwhileGain = 1.3;
const windowMs = 500;
const restAfterNoGainMs = 30_000;
/** A host that fails a request while it has extra connections may be counting them. */
const restAfterFailureMs = 3_600_000;

export class ConnectionLimit {
  size: number;
  readonly #first: number;
  readonly #most: number;
  /** The first at each size does not count, since new connections take a while to reach their speed. */
  #window: { since: number; bytes: number; counts: boolean } | undefined;
  /** As it was before the step that is on trial. */
  #before: { size: number; bytesPerMs: number } | undefined;
  #restsUntil = 0;

  constructor(most: number) {
    this.#most = most;
    this.size = this.#first = Math.min(most, firstConnections);
  }

  /** Bytes arrived while all connections were in use, and a request waited for one. */
  measure(bytes: number, now: number): void {
    const window = (this.#window ??= { since: now, bytes: 0, counts: false });
    window.bytes += bytes;
    if (now - window.since < windowMs) return;
    this.#window = { since: now, bytes: 0, counts: !window.counts };
    if (!window.counts) return;

    const bytesPerMs = window.bytes / (now - window.since);
    const before = this.#before;
    if (before && bytesPerMs < before.bytesPerMs * worthwhileGain ** Math.log2(this.size / before.size)) {
      this.#resize(before.size);
      this.#restsUntil = now + restAfterNoGainMs;
    } else if (now >= this.#restsUntil && this.size < this.#most) {
      this.#before = { size: this.size, bytesPerMs };
      this.size = Math.min(2 * this.size, this.#most);
    } else {
      this.#before = undefined;
    }
  }

  failed(now: number): void {
    if (this.size > this.#first) this.#restsUntil = now + restAfterFailureMs;
    this.reset();
  }

  /** The next download may meet another network. */
  reset(): void {
    this.#resize(this.#first);
  }

  #resize(size: number): void {
    this.size = size;
    this.#window = this.#before = undefined;
  }
}
