import { setImmediate as settle } from "node:timers/promises";

/** A `Clock` that moves only when a test moves it. */
export class ManualClock {
  #start;
  #elapsed = 0;
  #timers = new Set();

  constructor(start = Date.parse("2026-01-01T00:00:00Z")) {
    this.#start = start;
  }

  now = () => this.#start + this.#elapsed;
  monotonic = () => this.#elapsed;

  after(ms, callback) {
    const timer = { at: this.#elapsed + Math.max(0, ms), callback };
    this.#timers.add(timer);
    return () => void this.#timers.delete(timer);
  }

  get pendingTimers() {
    return this.#timers.size;
  }

  /** Fires the timers that fall due, in order, and lets promises settle around each. */
  async advance(ms) {
    const end = this.#elapsed + ms;
    for (;;) {
      await settle();
      const [next] = [...this.#timers].filter(({ at }) => at <= end).sort((a, b) => a.at - b.at);
      if (!next) break;
      this.#timers.delete(next);
      this.#elapsed = next.at;
      next.callback();
    }
    this.#elapsed = end;
  }
}
