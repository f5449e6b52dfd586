import type { Reference } from "../../oci/reference.ts";
import { asPullErrors } from "../store.ts";
import type { Catalog, StoredImage } from "./catalog.ts";
import { readLayers } from "./layer-store.ts";
import type { Layout } from "./layout.ts";
import * as records from "./records.ts";

/** One container of one pod. */
export interface Holder {
  /** The pod's UID. */
  readonly pod: string;
  readonly container: string;
}

/** Keeps the images that containers run whole: through restarts, a tag that moves and any reclaim policy. */
export class PodHolds {
  readonly #layout: Layout;
  readonly #catalog: Catalog;
  readonly #collect: (signal: AbortSignal) => Promise<void>;

  constructor(layout: Layout, catalog: Catalog, collect: (signal: AbortSignal) => Promise<void>) {
    this.#layout = layout;
    this.#catalog = catalog;
    this.#collect = collect;
  }

  /**
   * Opens the image that has this name now, and keeps it until `release`. It replaces the container's earlier hold.
   * Undefined, with no change, if there is no image.
   */
  hold(holder: Holder, reference: Reference, signal: AbortSignal): Promise<StoredImage | undefined> {
    return asPullErrors(signal, async () => {
      using _lock = await this.#layout.lock(signal);
      const found = await this.#catalog.find(reference);
      if (!found) return undefined;
      const { id, blobs, layers, size } = found.parts;
      const use = { pod: holder.pod, digest: found.image.digest, size };
      await records.writeHold(this.#layout, { owner: ownerOf(holder), id, blobs, layers, use });
      return await this.held(holder);
    });
  }

  /** The image that a container holds, whatever its name means now. Undefined if there is none, or it is damaged. */
  async held(holder: Holder): Promise<StoredImage | undefined> {
    const hold = await records.readHold(this.#layout, ownerOf(holder));
    const config = hold && (await records.readDocument(this.#layout, hold.id));
    if (!hold?.use || !config || !(await this.#catalog.isWhole(hold))) return undefined;
    const { digest, size } = hold.use;
    return { id: hold.id, digest, size, config, layers: await readLayers(this.#layout, hold.layers) };
  }

  /** The UIDs of the pods that hold an image. After a restart, release those that are gone. */
  async pods(): Promise<string[]> {
    return [...new Set((await records.readHolds(this.#layout)).flatMap(({ use }) => use?.pod ?? []))];
  }

  /** Ends the holds of all of a pod's containers, if it has any, and frees what only they kept. */
  release(pod: string, signal: AbortSignal): Promise<void> {
    return asPullErrors(signal, async () => {
      const holds = (await records.readHolds(this.#layout)).filter(({ use }) => use?.pod === pod);
      for (const { owner } of holds) await records.removeHold(this.#layout, owner);
      if (holds.length > 0) await this.#collect(signal);
    });
  }
}

function ownerOf({ pod, container }: Holder): string {
  return `pod/${pod}/${container}`;
}
