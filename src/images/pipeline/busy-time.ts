import type { Stages } from "../../oci/workers/protocol.ts";

/**
 * What the main thread waits for: the network, the writes that save what comes from it, the flushes and renames that
 * end a layer, another pull's lock, and the kubelet's own download.
 */
const waits = ["download", "save", "commit", "lock", "kubelet"] as const;
type Wait = (typeof waits)[number];

/**
 * A wait counts the time in which any layer was at it. A stage sums its time over the layers: `read`, `decompress` and
 * `hash` are CPU, and `write` is the file system and the disk.
 */
export type BusySeconds = Readonly<Record<Wait | keyof Stages, number>>;

/** Where the time of one pull goes. */
export class BusyTime {
  readonly #layersAt = { download: 0, save: 0, commit: 0, lock: 0, kubelet: 0 };
  readonly #ms = { ...this.#layersAt, read: 0, decompress: 0, hash: 0, write: 0 };
  #countedUntil = 0;

  during(wait: Wait): Disposable {
    const change = (by: number) => {
      this.#count();
      this.#layersAt[wait] += by;
    };
    change(1);
    return { [Symbol.dispose]: () => change(-1) };
  }

  /** Gives the function to call with the time that a stage of one layer has been busy so far. */
  ofLayer(): (stage: keyof Stages, busyMs: number) => void {
    const counted = { read: 0, decompress: 0, hash: 0, write: 0 };
    return (stage, busyMs) => {
      this.#ms[stage] += busyMs - counted[stage];
      counted[stage] = busyMs;
    };
  }

  seconds(): BusySeconds {
    this.#count();
    return Object.fromEntries(Object.entries(this.#ms).map(([key, ms]) => [key, Math.round(ms) / 1000])) as BusySeconds;
  }

  #count(): void {
    const now = performance.now();
    for (const wait of waits) {
      if (this.#layersAt[wait] > 0) this.#ms[wait] += now - this.#countedUntil;
    }
    this.#countedUntil = now;
  }
}
