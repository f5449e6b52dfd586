import type { Digest } from "../oci/digest.ts";
import type { Document, ResolvedImage } from "../oci/registry/repository.ts";

const maxBytes = 4 << 20;

/**
 * The manifests and configs of images that wait for the disk. The store keeps nothing of those, and they are tried
 * each minute, which would use up a registry's allowance of manifest GETs.
 */
export class WaitingDocuments {
  readonly #documents = new Map<Digest, Document>();

  get(digest: Digest): Buffer | undefined {
    return this.#documents.get(digest)?.bytes;
  }

  /** The oldest make way. */
  keep({ indexes, manifest, config }: ResolvedImage): void {
    for (const document of [...indexes, manifest, config]) this.#documents.set(document.digest, document);
    let bytes = this.#documents.values().reduce((total, { size }) => total + size, 0);
    for (const { digest, size } of this.#documents.values()) {
      if (bytes <= maxBytes) return;
      this.#documents.delete(digest);
      bytes -= size;
    }
  }
}
