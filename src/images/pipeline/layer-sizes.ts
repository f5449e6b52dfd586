import type { Digest } from "../../oci/digest.ts";
import type { Space } from "../../oci/disk-limit.ts";
import type { Layer } from "../../oci/registry/repository.ts";

/** For what a file system keeps beside the files. It grows if a layer that was given its size meets the limit again. */
const margins = { first: 1.02, growth: 1.25, most: 2 };
const maxLayers = 4096;

/** What layers take once unpacked. Only those of an image that met the limit are measured or have a hint. */
export class LayerSizes {
  readonly #known = new Map<Digest, Space & { margin: number }>();
  readonly #hints = new Map<Digest, number>();

  /** Until it is measured, the least that it can take. */
  of({ digest, size }: Layer): Space {
    const known = this.#known.get(digest);
    if (!known) return { bytes: Math.max(size, this.#hints.get(digest) ?? 0), inodes: 1 };
    return { bytes: Math.max(size, known.bytes * known.margin), inodes: known.inodes * known.margin };
  }

  has({ digest }: Layer): boolean {
    return this.#known.has(digest);
  }

  set({ digest }: Layer, measured: Space): void {
    remember(this.#known, digest, { ...measured, margin: margins.first });
  }

  hasHint({ digest }: Layer): boolean {
    return this.#known.has(digest) || this.#hints.has(digest);
  }

  /** The size of its archive, or 0 if that could not be learnt. */
  hint({ digest }: Layer, bytes: number): void {
    remember(this.#hints, digest, bytes);
  }

  widen({ digest }: Layer): void {
    const known = this.#known.get(digest);
    if (known) known.margin = Math.min(margins.most, known.margin * margins.growth);
  }
}

function remember<Value>(values: Map<Digest, Value>, digest: Digest, value: Value): void {
  values.set(digest, value);
  const [oldest = digest] = values.keys();
  if (values.size > maxLayers) values.delete(oldest);
}
