// One download of a layer for both us and the runtime's own pull, which a starting pod waits for.
import type { Layer } from "../../oci/registry/repository.ts";
import { pause, pauseOrThrow, systemClock } from "../../time/clock.ts";

/** What a runtime lets us see and stop of its own downloads. */
export interface RuntimeDownloads {
  /** Makes the runtime wait for our download of the layer. Undefined if it is at work on the layer itself. */
  hold(layer: Layer, signal: AbortSignal): Promise<Hold | undefined>;
  /** What it has of this layer, if it has begun, and of all its unfinished layers together. */
  received(layer: Layer, signal: AbortSignal): Promise<{ own: number | undefined; all: number }>;
}

export interface Hold extends AsyncDisposable {
  /** A hold lapses by itself, in case we hang. Call this often. False if it was lost. */
  renew(): Promise<boolean>;
}

/** Our side of the download. */
export interface OwnDownload {
  readonly layer: Layer;
  received(): number;
  /** The bytes that the whole pull has downloaded and unpacked. */
  worked(): number;
  /** Our own bandwidth cap holds it back. */
  isCapped(): boolean;
  /** The target has got the layer from somebody else. */
  hasArrived(signal: AbortSignal): Promise<boolean>;
}

/** The runtime is downloading the layer, and we should not. */
export class LeftToRuntime extends Error {}

const lookEveryMs = 250;
/** A pod waits for a pull that does no more than `leastBytes` only this long. A flush shows no progress, and gets longer. */
const patienceMs = { downloading: 3000, unpacking: 20_000 };
const leastBytes = 128 << 10;
/** How long we wait for a runtime whose downloads stand still. */
const runtimeStallMs = 10_000;

export class SharedDownload {
  readonly #runtime: RuntimeDownloads;
  readonly #own: OwnDownload;
  #seen = { own: 0, all: -1, changedAt: 0 };

  constructor(runtime: RuntimeDownloads, own: OwnDownload) {
    this.#runtime = runtime;
    this.#own = own;
  }

  /** Runs `download` while the runtime waits. Rejects with LeftToRuntime if the runtime was first, or overtakes it. */
  async run<Result>(download: (signal: AbortSignal) => Promise<Result>, signal: AbortSignal): Promise<Result> {
    const hold = await this.#runtime.hold(this.#own.layer, signal);
    if (!hold && ((await this.#runtimeIsAtWork(signal)) || (await this.#own.hasArrived(signal)))) {
      throw new LeftToRuntime();
    }
    const [ended, overtaken] = [new AbortController(), new AbortController()];
    const watching = this.#watch(hold, ended.signal, () => overtaken.abort(new LeftToRuntime()));
    try {
      return await download(AbortSignal.any([signal, overtaken.signal]));
    } finally {
      ended.abort();
      await watching;
    }
  }

  /**
   * Waits while the runtime's download grows, and `onBytes` hears what it has. Only another `run` can tell a download
   * that has paused from one that was given up.
   */
  async waitForRuntime(onBytes: (bytes: number) => void, signal: AbortSignal): Promise<void> {
    for (let before = -1; before !== this.#seen.own;) {
      before = this.#seen.own;
      await pauseOrThrow(systemClock, lookEveryMs, signal);
      if (!(await this.#runtimeIsAtWork(signal))) return;
      onBytes(this.#seen.own);
    }
  }

  /** Any of its downloads counts as work, since this layer may be waiting for its turn among them. */
  async #runtimeIsAtWork(signal: AbortSignal): Promise<boolean> {
    const { own, all } = await this.#runtime.received(this.#own.layer, signal);
    if (own === undefined) return false;
    const now = performance.now();
    this.#seen = { own, all, changedAt: all === this.#seen.all ? this.#seen.changedAt : now };
    return now - this.#seen.changedAt < runtimeStallMs;
  }

  /** Holds the layer only while we get on with it. Never rejects: without containerd, the download fails by itself. */
  async #watch(first: Hold | undefined, signal: AbortSignal, giveWay: () => void): Promise<void> {
    const own = this.#own;
    const isAdvancing = advanceMeter(own);
    let hold = first;
    let theirs = Infinity;
    const look = async () => {
      const mayHold = isAdvancing() && !own.isCapped();
      if (hold && mayHold && (await hold.renew())) return;
      await hold?.[Symbol.asyncDispose]();
      hold = undefined;
      if (mayHold) hold = await this.#runtime.hold(own.layer, signal);
      if (hold || own.received() === own.layer.size) return;
      const before = theirs;
      theirs = (await this.#runtime.received(own.layer, signal)).own ?? Infinity;
      const isAhead = theirs > Math.max(before, own.received()) && theirs < Infinity;
      if (isAhead || (await own.hasArrived(signal))) giveWay();
    };
    while (!signal.aborted) {
      await pause(systemClock, lookEveryMs, signal);
      if (!signal.aborted) await look().catch(() => undefined);
    }
    await hold?.[Symbol.asyncDispose]();
  }
}

/** Tells whether the layer, and the pull as a whole, have advanced of late. */
function advanceMeter(own: OwnDownload): () => boolean {
  const sample = () => ({ received: own.received(), worked: own.worked(), at: performance.now() });
  let last = sample();
  return () => {
    const now = sample();
    const isWhole = now.received === own.layer.size;
    if ((isWhole || now.received !== last.received) && Math.abs(now.worked - last.worked) >= leastBytes) last = now;
    return now.at - last.at < patienceMs[isWhole ? "unpacking" : "downloading"];
  };
}
