import { preferHugePages, releasePages } from "../../linux/page-cache.ts";
import { bytesOf, createRing, type Ring } from "./ring.ts";

/** Rings are used again, since shared memory is freed only when every thread that saw it has collected its garbage. */
export class RingPool {
  readonly #spare: Ring[] = [];

  /** Dispose of it only when all its parties have stopped. */
  take(size: number): { readonly ring: Ring } & Disposable {
    const index = this.#spare.findLastIndex((spare) => spare.size === size);
    const ring = (index >= 0 && this.#spare.splice(index, 1)[0]) || createRing(size);
    // A direct write must pin each page that it sends.
    if (index < 0) preferHugePages(bytesOf(ring));
    return { ring, [Symbol.dispose]: () => void this.#spare.push(ring) };
  }

  /** Gives the memory of the spare rings back to the system. */
  trim(): void {
    for (const ring of this.#spare) releasePages(bytesOf(ring));
  }
}
