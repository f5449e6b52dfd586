// What this node can give: the layers of images that it has resolved itself, from its store or as they arrive.
import { EventEmitter, once } from "node:events";
import { open, type FileHandle } from "node:fs/promises";
import type { BlobStore } from "../images/store.ts";
import { unlessMissing } from "../linux/missing.ts";
import { gaps, type ByteRange } from "../oci/blob/ranges.ts";
import type { Digest } from "../oci/digest.ts";
import type { Descriptor } from "../oci/registry/repository.ts";
import { longestWaitMs, type BlobRequest, type Upstream } from "./protocol.ts";

/** A pull of this node that is under way. */
export interface LivePull {
  /** As `repository@digest`. */
  readonly image: string;
  readonly layers: readonly Descriptor[];
  readonly blobs: BlobStore;
  /** Undefined for a blob that it will not download. */
  upstream(blob: Digest): Upstream | undefined;
}

export interface StoredOffer {
  readonly layers: readonly Descriptor[];
  readonly blobs: BlobStore;
}

export interface OffersOptions {
  /** The image that the store has under this repository and digest. */
  readonly findStored: (repository: string, image: Digest, signal: AbortSignal) => Promise<StoredOffer | undefined>;
  /** Another node wants an image of this repository that we do not have. Undefined if it should not wait for us. */
  readonly expect: (request: BlobRequest) => Promise<"queued" | "unknown" | undefined>;
}

export interface Piece extends ByteRange {
  readonly file: FileHandle;
  /** Of the whole blob. */
  readonly size: number;
  readonly verified: boolean;
}

/** With neither, this node cannot help. */
export interface Finding {
  readonly piece?: Piece | undefined;
  readonly upstream?: Upstream | undefined;
}

/** Between two pieces, the caller's permission is checked again. */
const maxPieceBytes = 32 << 20;
/** Nothing tells us when a blob has been verified. */
const lookEveryMs = 100;
const storedLifeMs = 30_000;

export class Offers {
  readonly #options: OffersOptions;
  readonly #pulls = new Set<LivePull>();
  /** By digest, since one pull may download a blob for another that shares it. */
  readonly #partial = new Map<Digest, { pull: LivePull; missing: () => ByteRange[] }>();
  readonly #stored = new Map<string, StoredOffer>();
  readonly #events = new EventEmitter().setMaxListeners(0);

  constructor(options: OffersOptions) {
    this.#options = options;
  }

  add(pull: LivePull): Disposable {
    this.#pulls.add(pull);
    this.changed();
    return {
      [Symbol.dispose]: () => {
        this.#pulls.delete(pull);
        for (const [blob, partial] of this.#partial) if (partial.pull === pull) this.#partial.delete(blob);
        this.changed();
      },
    };
  }

  /** Offers the bytes of a blob's partial file. Undefined withdraws them. */
  setPartial(pull: LivePull, blob: Digest, missing: (() => ByteRange[]) | undefined): void {
    if (missing) this.#partial.set(blob, { pull, missing });
    else this.#partial.delete(blob);
  }

  /** More has arrived. */
  changed(): void {
    this.#events.emit("change");
  }

  /** Waits a moment for a piece, if the caller `mayWait` for this node. The caller closes the piece's file. */
  async find(request: BlobRequest, mayWait: boolean, signal: AbortSignal): Promise<Finding> {
    const deadline = performance.now() + longestWaitMs;
    let lookedInStore = false;
    for (;;) {
      const name = `${request.repository}@${request.image}`;
      const pull = this.#pulls.values().find(({ image }) => image === name);
      const offer = pull ?? (lookedInStore ? undefined : await this.#findStored(name, request, signal));
      lookedInStore = !pull;

      const layer = offer?.layers.find(({ digest }) => digest === request.blob);
      const piece = offer && layer && (await this.#open(offer.blobs, layer, request));
      const upstream = offer ? layer && pull?.upstream(layer.digest) : await this.#options.expect(request);
      if (piece) return { piece, upstream: piece.verified ? undefined : upstream };
      if (!upstream || !mayWait) return {};
      if (performance.now() >= deadline) return { upstream };
      await once(this.#events, "change", { signal: AbortSignal.timeout(lookEveryMs) }).catch(() => {});
      signal.throwIfAborted();
    }
  }

  async #findStored(name: string, { repository, image }: BlobRequest, signal: AbortSignal) {
    const known = this.#stored.get(name);
    const found = known ?? (await this.#options.findStored(repository, image, signal));
    if (found && !known) {
      this.#stored.set(name, found);
      setTimeout(() => this.#stored.delete(name), storedLifeMs).unref();
    }
    return found;
  }

  async #open(blobs: BlobStore, { digest, size }: Descriptor, request: BlobRequest): Promise<Piece | undefined> {
    const pieceOf = async (path: string, missing: readonly ByteRange[], verified: boolean) => {
      const range = firstOverlap(request.ranges, gaps(missing, size));
      const file = range && (await unlessMissing(open(path, "r")));
      return (
        file && { file, size, verified, start: range.start, end: Math.min(range.end, range.start + maxPieceBytes) }
      );
    };
    const whole = await pieceOf(blobs.path(digest), [], true);
    const partial = whole || request.verifiedOnly ? undefined : this.#partial.get(digest);
    return partial ? pieceOf(blobs.partialPath(digest), partial.missing(), false) : whole;
  }
}

function firstOverlap(wanted: readonly ByteRange[], present: readonly ByteRange[]): ByteRange | undefined {
  return wanted
    .flatMap((a) => present.map((b) => ({ start: Math.max(a.start, b.start), end: Math.min(a.end, b.end) })))
    .find(({ start, end }) => start < end);
}
