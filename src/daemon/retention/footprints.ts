import type { Footprint, ImageStore, ListedImage } from "../../images/store.ts";

/** A part that images share counts once. */
export function totalBytes(footprints: Iterable<Footprint>): number {
  const parts = new Map([...footprints].flatMap((footprint) => [...footprint]));
  return parts.values().reduce((sum, { bytes }) => sum + bytes, 0);
}

/** What each image takes on the disk. Measuring is slow, and an image does not change. */
export class Footprints {
  readonly #store: Pick<ImageStore, "footprint">;
  readonly #known = new Map<string, Footprint>();

  constructor(store: Pick<ImageStore, "footprint">) {
    this.#store = store;
  }

  /** In the order of `ids`. */
  async of(ids: Iterable<string>, signal: AbortSignal): Promise<Map<string, Footprint>> {
    const found = new Map<string, Footprint>();
    for (const id of ids) {
      const footprint = this.#known.get(id) ?? (await this.#store.footprint(id, signal));
      this.#known.set(id, footprint);
      found.set(id, footprint);
    }
    return found;
  }

  /** Forgets the images that have gone. */
  follow(images: readonly ListedImage[]): void {
    const present = new Set(images.map(({ id }) => id));
    for (const id of this.#known.keys()) if (!present.has(id)) this.#known.delete(id);
  }
}
