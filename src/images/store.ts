// What the puller and the daemon need from the place where a node keeps images.
import type { Digest } from "../oci/digest.ts";
import type { DiskLimit } from "../oci/disk-limit.ts";
import { PullError } from "../oci/pull-error.ts";
import type { Reference } from "../oci/reference.ts";
import type { ResolvedImage, ResolveOptions } from "../oci/registry/repository.ts";
import type { RuntimeRegistryConfig } from "../oci/registry/runtime-config.ts";
import type { Volume } from "./pipeline/disk-guard.ts";
import type { LayerTarget } from "./pipeline/layer-target.ts";
import type { Pipeline } from "./pipeline/pipeline.ts";
import type { LocalImage, PulledImage, PullRequest } from "./pull.ts";

/** The values of `--backend`, each of which names a store. */
export type BackendName = "containerd" | "cri" | "native";

export interface ListedImage {
  readonly id: string;
  /** Canonical: its tags and its digests. */
  readonly names: readonly string[];
  /** By anybody. */
  readonly pinned: boolean;
  /** As the runtime gives it. Ours and containerd's are compressed bytes. */
  readonly size: number;
}

/** The pods that use each image, as Kind/name, by its ID. */
export type ImageUsers = ReadonlyMap<string, ReadonlySet<string>>;

export interface Removal {
  readonly id: string;
  readonly names: readonly string[];
  /** These are all of its names, and the image goes with them. */
  readonly whole: boolean;
}

/** Protects images, by their IDs, from the kubelet's clean-up. */
export interface Pins {
  /** The pins that we set. */
  own(signal: AbortSignal): Promise<string[]>;
  add(id: string, signal: AbortSignal): Promise<void>;
  /** Only for one of `own`. */
  release(id: string, signal: AbortSignal): Promise<void>;
  /** The size of the image file system, or why nothing can be pinned. */
  capacity(signal: AbortSignal): Promise<{ bytes: number } | { why: string }>;
}

export interface Part {
  readonly kind: "blob" | "layer";
  readonly bytes: number;
  readonly inodes: number;
}

/** What an image takes on the disk. The keys are `blob DIGEST` and `layer CHAIN_ID`, so that shared parts can be told. */
export type Footprint = ReadonlyMap<string, Part>;

export interface PrivateImage extends LocalImage {
  readonly name: string;
  /** When it came, in milliseconds since the epoch. */
  readonly since: number;
  /** What the runtime has under this name, as it does once a pod has pulled it. */
  readonly record: "none" | "same" | "other";
}

/**
 * Images that are whole on the node, but that the runtime does not list. A pod must pull one with its own credentials,
 * and then has nothing to download. The store's other methods treat them as any image.
 */
export interface PrivateImages {
  list(signal: AbortSignal): Promise<PrivateImage[]>;
  /** Frees what nothing else uses. One that is absent is no error. */
  release(name: string, signal: AbortSignal): Promise<void>;
  /**
   * Makes an open image private, but for its other tags and the digests in `staying`. Containers that use it run on.
   * False if that cannot be done.
   */
  close(name: string, staying: ReadonlySet<string>, signal: AbortSignal): Promise<boolean>;
}

/** Where a node keeps images. Every method rejects with a PullError, or with its signal's reason. */
export interface ImageStore {
  readonly name: BackendName;
  /** Absent where nothing cleans images up. */
  readonly pins?: Pins;
  readonly privateImages?: PrivateImages;
  /** Looks only at the node. An image that is not whole counts as absent. */
  inspect(reference: Reference, signal: AbortSignal): Promise<LocalImage | undefined>;
  /** Cheap, and does not check that the images are whole. */
  list(signal: AbortSignal): Promise<ListedImage[]>;
  /** Those of these listed images that have lost a part, cheaply. Absent where that cannot be seen. */
  damaged?(ids: ReadonlySet<string>, signal: AbortSignal): Promise<string[]>;
  /** The images of containers, of their image volumes and of sandboxes, running or ended. */
  inUse(signal: AbortSignal): Promise<ImageUsers>;
  footprint(id: string, signal: AbortSignal): Promise<Footprint>;
  /** When each image came, by ID, as far as the store knows. */
  arrivals?(signal: AbortSignal): Promise<ReadonlyMap<string, number>>;
  /**
   * False, with nothing removed, while a container uses the image, if the runtime cannot remove single names, or if
   * more would go than `removal` says.
   */
  remove(removal: Removal, signal: AbortSignal): Promise<boolean>;
  /** Frees what unfinished pulls of this name have left for a later attempt. */
  abandon(reference: Reference, signal: AbortSignal): Promise<void>;
  /** The file system that images fill. Undefined if this process cannot see it. */
  diskLimit(signal: AbortSignal): Promise<DiskLimit | undefined>;
  /** The same, and any other that holds a part of the private images. */
  volumes?(signal: AbortSignal): Promise<Volume[]>;
  close(): Promise<void>;
}

/** Completes "the runtime pulls this image itself, because". */
export interface NotUnderstood {
  readonly why: string;
}

/** A store as the puller sees it. It has an `intake`, a `runtime` or both. */
export interface Destination extends ImageStore {
  /** The registry settings of the node's runtime. Undefined if there is no runtime. */
  routes(signal: AbortSignal): Promise<RuntimeRegistryConfig | NotUnderstood | undefined>;
  /** How our pipeline can deliver this image now, or why it cannot. */
  intake?(request: PullRequest, signal: AbortSignal): Promise<Intake | NotUnderstood>;
  /** Undefined while our pipeline cannot fill the store. */
  blobs?(signal: AbortSignal): Promise<BlobStore | undefined>;
  /** The node's runtime, which can pull by itself. */
  readonly runtime?: { pull(request: PullRequest, signal: AbortSignal): Promise<PulledImage> };
}

/** A store's blobs as files, for serving them to other nodes. */
export interface BlobStore {
  /** A file here has been verified. */
  path(digest: Digest): string;
  /** While it is being downloaded. */
  partialPath(digest: Digest): string;
  /** Present where the runtime discards a layer's blob once it is unpacked. */
  readonly kept?: KeptBlobs | undefined;
}

export interface KeptBlobs {
  readonly seconds: number;
  /** Call it before the image is committed. */
  keep(image: ResolvedImage, signal: AbortSignal): Promise<void>;
  /** False if there were none to release. */
  release(which: "all" | "expired", signal: AbortSignal): Promise<boolean>;
}

export interface Intake {
  readonly routes: RuntimeRegistryConfig | undefined;
  readonly resolving: ResolveOptions;
  readonly pipeline: Pipeline;
  /** From here on, the store keeps the parts of the image that it has and gets. */
  begin(image: ResolvedImage, signal: AbortSignal): Promise<Delivery>;
}

/** One image on its way into a store. One that is neither committed nor discarded stays for a later attempt. */
export interface Delivery extends Disposable {
  readonly target: LayerTarget;
  /** Makes the image visible, once all its layers are there. `fetched` is false if they were there before. */
  commit(fetched: boolean, signal: AbortSignal): Promise<PulledImage>;
  discard(signal: AbortSignal): Promise<void>;
}

/** Keeps the promise to reject only with a PullError, or with the signal's reason. */
export async function asPullErrors<Result>(signal: AbortSignal, action: () => Promise<Result>): Promise<Result> {
  try {
    return await action();
  } catch (error) {
    signal.throwIfAborted();
    throw PullError.from(error);
  }
}
