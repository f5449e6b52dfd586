// Keeps a NodeImage's stored status equal to the daemon's truth, within the write budget.
import { isDeepStrictEqual } from "node:util";
import type { NodeImage, NodeImageStatus } from "../api/v1alpha1/index.ts";
import { backoffDelay } from "../time/backoff.ts";
import type { Clock } from "../time/clock.ts";
import { fullBudget, isUrgent, spend, waitMs } from "./write-budget.ts";

/** One NodeImage in the API server. */
export interface StatusStore {
  /** Writes only over the resourceVersion of `stored`. Gives the new object, or undefined if that version is gone. */
  write(stored: NodeImage, status: NodeImageStatus, signal: AbortSignal): Promise<NodeImage | undefined>;
  read(signal: AbortSignal): Promise<NodeImage | undefined>;
}

export interface StatusWriterOptions {
  readonly store: StatusStore;
  readonly clock: Clock;
  /** The status that `stored` should have now, or undefined while that is not known. */
  readonly truth: (stored: NodeImage) => NodeImageStatus | undefined;
  readonly onWrite?: (bytes: number) => void;
  readonly onError: (error: unknown) => void;
}

const backoff = { initialMs: 250, maxMs: 30_000 };
const lastWriteMs = 3000;

export class StatusWriter {
  readonly #options: StatusWriterOptions;
  readonly #abandon = new AbortController();
  #stopped = false;
  #stored: NodeImage | undefined;
  #written: NodeImageStatus | undefined;
  #budget = fullBudget;
  #writing: Promise<void> | undefined;
  #cancelLook: (() => void) | undefined;
  #lookingSoon = false;
  /** A look at a thousand tags takes a while, so looks get at most a tenth of the main thread. */
  #restUntil = 0;
  /** Writes in a row that did not go through, and the times in a row that another party undid one. */
  #failures = 0;
  #repairs = { count: 0, notBefore: -Infinity };
  #pausedUntil = 0;

  constructor(options: StatusWriterOptions) {
    this.#options = options;
  }

  /** Takes each version of the object from a watch, which may be behind our own writes. */
  observe(nodeImage: NodeImage | undefined): void {
    if (!nodeImage || !this.#stored || !isOlder(nodeImage, this.#stored)) this.#stored = nodeImage;
    this.update();
  }

  /** Says that the truth may have changed. Calls are cheap, and merge. */
  update(): void {
    if (this.#lookingSoon || this.#stopped) return;
    this.#lookingSoon = true;
    this.#lookIn(this.#restUntil - this.#options.clock.monotonic());
  }

  /** Takes the daemon's write of another object off the budget. It does not delay the next write by itself. */
  charge(size: number): void {
    this.#budget = { ...this.#budget, bytes: this.#budget.bytes - size };
  }

  /** Writes what is still unwritten, whatever the budget, so that a restart begins from the truth. */
  async stop(signal = AbortSignal.timeout(lastWriteMs)): Promise<void> {
    this.#cancelLook?.();
    this.#stopped = true;
    signal.addEventListener("abort", () => this.#abandon.abort());
    await this.#writing;
    const change = this.#change();
    if (change) await this.#options.store.write(change.stored, change.status, signal).catch(this.#options.onError);
  }

  #lookIn(ms: number): void {
    this.#cancelLook?.();
    const { clock } = this.#options;
    this.#cancelLook = clock.after(ms, () => {
      const start = clock.monotonic();
      this.#look();
      this.#restUntil = start + 10 * (clock.monotonic() - start);
    });
  }

  #look(): void {
    this.#lookingSoon = false;
    const change = this.#writing ? undefined : this.#change();
    if (!change) return;
    const { stored, status } = change;
    const now = this.#options.clock.monotonic();
    const size = Buffer.byteLength(JSON.stringify({ ...stored, status }));
    const repair = this.#written !== undefined && !isDeepStrictEqual(this.#written, stored.status);
    const wait = Math.max(
      isUrgent(stored, status) ? 0 : waitMs(this.#budget, size, now),
      repair ? this.#repairs.notBefore - now : 0,
      this.#pausedUntil - now,
    );
    if (wait > 0) return this.#lookIn(wait);
    this.#writing = this.#write(stored, status, size, repair).finally(() => {
      this.#writing = undefined;
      this.update();
    });
  }

  #change(): { stored: NodeImage; status: NodeImageStatus } | undefined {
    const stored = this.#stored;
    const truth = stored && this.#options.truth(stored);
    if (!stored || !truth) return undefined;
    // As the API server will hold it: without the fields that are undefined.
    const status = JSON.parse(JSON.stringify(truth)) as NodeImageStatus;
    return isDeepStrictEqual(status, stored.status) ? undefined : { stored, status };
  }

  async #write(stored: NodeImage, status: NodeImageStatus, size: number, repair: boolean): Promise<void> {
    const { store, clock, onWrite, onError } = this.#options;
    const { signal } = this.#abandon;
    try {
      const result = await store.write(stored, status, signal);
      if (!result) {
        const current = await store.read(signal);
        if (this.#stored === stored) this.#stored = current;
        // The first conflict is only an edit that crossed our write.
        if (++this.#failures > 1) this.#pausedUntil = clock.monotonic() + backoffDelay(backoff, this.#failures - 1);
        return;
      }
      const now = clock.monotonic();
      if (this.#stored && isOlder(this.#stored, result)) this.#stored = result;
      this.#written = status;
      this.#budget = spend(this.#budget, size, now);
      this.#failures = 0;
      if (repair) {
        const count = now - this.#repairs.notBefore > backoff.maxMs ? 1 : this.#repairs.count + 1;
        this.#repairs = { count, notBefore: now + backoffDelay(backoff, count) };
      }
      onWrite?.(size);
    } catch (error) {
      if (signal.aborted) return;
      this.#pausedUntil = clock.monotonic() + backoffDelay(backoff, ++this.#failures);
      onError(error);
    }
  }
}

/** The versions of one object are growing integers. If etcd is restored they fall, and a conflict sets us right. */
function isOlder({ metadata: a }: NodeImage, { metadata: b }: NodeImage): boolean {
  return a.uid === b.uid && Number(a.resourceVersion) < Number(b.resourceVersion);
}
