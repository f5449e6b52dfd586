// Where a pull's layers come from: the registry, or something that stands before it.
import type { Reference } from "../oci/reference.ts";
import type { BandwidthCap } from "../oci/registry/bandwidth-cap.ts";
import type { Descriptor, Repository, ResolvedImage } from "../oci/registry/repository.ts";

export type BlobRepository = Pick<Repository, "download" | "distrust" | "has">;

export interface LayerSource extends Pick<Repository, "download" | "distrust">, Disposable {
  /** These are the blobs that the pull is going to download. */
  expect(layers: readonly Descriptor[]): void;
  /** All are in the store, and the image is about to be committed. */
  fetched(signal: AbortSignal): Promise<void>;
}

/** A pull that has been resolved. */
export interface SharedPull {
  readonly reference: Reference;
  readonly image: ResolvedImage;
  readonly registry: BlobRepository;
  /** For all downloads of the node. */
  readonly bandwidth: BandwidthCap | undefined;
}

/** Lets a pull take layers from other nodes, and give them its own. */
export interface Sharing {
  /** Undefined while this node does not take part. */
  join(pull: SharedPull): LayerSource | undefined;
  /** Gives up the blobs that are kept only for other nodes. False if there were none. */
  freeDisk(signal: AbortSignal): Promise<boolean>;
}

/** Tells `onBytes` of all that the repository downloads. */
export function counted(repository: Repository, onBytes: (bytes: number) => void): BlobRepository {
  return {
    has: (blob, signal) => repository.has(blob, signal),
    distrust: (blob) => repository.distrust(blob),
    download(blob, sink, signal) {
      const write: typeof sink.write = (offset, chunks) => {
        onBytes(chunks.reduce((total, { length }) => total + length, 0));
        return sink.write(offset, chunks);
      };
      return repository.download(blob, { ...sink, write }, signal);
    },
  };
}
