import { pauseOrThrow, systemClock } from "../../time/clock.ts";

/** One limit on the bytes a second of all downloads together. */
export class BandwidthCap {
  readonly #bytesPerSecond: number;
  #paidUntil = 0;
  #limitedUntil = -Infinity;

  constructor(bytesPerSecond: number) {
    this.#bytesPerSecond = bytesPerSecond;
  }

  /** Small enough that a connection reads in short steps, and not in bursts that a server takes for a dead client. */
  get batchBytes(): number {
    return Math.min(1 << 20, Math.ceil(this.#bytesPerSecond / 50));
  }

  /** Whether it has held a download back within the last second. */
  get isLimiting(): boolean {
    return performance.now() - this.#limitedUntil < 1000;
  }

  /** Waits for as long as `bytes` should have taken. Time that went unused is not saved up beyond a moment. */
  async spend(bytes: number, signal: AbortSignal): Promise<void> {
    const now = performance.now();
    this.#paidUntil = Math.max(this.#paidUntil, now - 100) + (bytes / this.#bytesPerSecond) * 1000;
    if (this.#paidUntil <= now) return;
    this.#limitedUntil = this.#paidUntil;
    await pauseOrThrow(systemClock, this.#paidUntil - now, signal);
  }
}
