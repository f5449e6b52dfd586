import type { Digest } from "../../oci/digest.ts";
import type { Space } from "../../oci/disk-limit.ts";
import type { Layer } from "../../oci/registry/repository.ts";

/** For what a file system keeps beside the files. It grows if a layer that was given its size meets the limit again. */
const margins = { first: 1.02, growth: 1.25, most: 2 };
const maxLayers = 4096;

/** What layers take once unpacked. Only those of an image that met the limit are measured. */
export class LayerSizes {
  readonly #known = new Map<Digest, Space & { margin: number }>();

  /** Until it is measured, the least that it can take. */
  of({ digest, size }: Layer): Space {
    const known = this.#known.get(digest);
    if (!known) return { bytes: size, inodes: 1 };
    return { bytes: Math.max(size, known.bytes * known.margin), inodes: known.inodes * known.margin };
  }

  has({ digest }: Layer): boolean {
    return this.#known.has(digest);
  }

  set({ digest }: Layer, measured: Space): void {
    this.#known.set(digest, { ...measured, margin: margins.first });
    const [oldest = digest] = this.#known.keys();
    if (this.#known.size > maxLayers) this.#known.delete(oldest);
  }

  widen({ digest }: Layer): void {
    const known = this.#known.get(digest);
    if (known) known.margin = Math.min(margins.most, known.margin * margins.growth);
  }
}
