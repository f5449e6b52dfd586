import type { Digest } from "../oci/digest.ts";
import type { DiskLimit } from "../oci/disk-limit.ts";
import { PullError } from "../oci/pull-error.ts";
import type { Reference } from "../oci/reference.ts";
import type { Registries } from "../oci/registry/registries.ts";
import type { Credential, Platform } from "../oci/registry/repository.ts";
import type { WorkerPool } from "../oci/workers/worker-pool.ts";
import type { Logger } from "../telemetry/logger.ts";

export type BackendName = "containerd" | "cri" | "native";

/** An image that a container can start from. */
export interface LocalImage {
  /** The digest of its config. */
  readonly id: string;
  /** What the registry calls it. A runtime may not know that of an image that was imported. */
  readonly digest: Digest | undefined;
  /** Compressed bytes. */
  readonly size: number;
}

export interface PulledImage extends LocalImage {
  /** `stream`: our pipeline. `runtime`: CRI. `present`: the registry's image was already there. */
  readonly method: "stream" | "runtime" | "present";
}

/** In compressed bytes. What was already on the node counts as done. */
export interface Progress {
  readonly bytesTotal: number;
  readonly bytesDone: number;
  readonly bytesUnpacked: number;
}

export interface PullRequest {
  readonly reference: Reference;
  /** Those that match the reference, best first. */
  readonly credentials: readonly Credential[];
  /** Passed to CRI. */
  readonly sandbox?: { readonly labels?: Record<string, string>; readonly annotations?: Record<string, string> };
  /** Called a few times a second while bytes move, and never by a backend that cannot count them. */
  readonly onProgress?: (progress: Progress) => void;
  /** Something that the user should hear of, though the pull goes on. */
  readonly onNotice?: (reason: string, message: string) => void;
}

export interface ListedImage {
  readonly id: string;
  /** Canonical: its tags and its digests. */
  readonly names: readonly string[];
  /** By anybody. */
  readonly pinned: boolean;
}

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
  /** Bytes on disk, by part. A part that images share has the same key in each. */
  footprint(id: string, signal: AbortSignal): Promise<Map<string, number>>;
}

/** Where a node keeps images. Every method rejects with a PullError, or with its signal's reason. */
export interface ImageBackend {
  readonly name: BackendName;
  /** Absent where nothing cleans images up. */
  readonly pins?: Pins;
  /** Looks only at the node. An image that is not whole counts as absent. */
  inspect(reference: Reference, signal: AbortSignal): Promise<LocalImage | undefined>;
  /** One attempt. It always asks the registry, and fetches only what is missing, also after a cancelled attempt. */
  pull(request: PullRequest, signal: AbortSignal): Promise<PulledImage>;
  /** The file system that images fill. Undefined if this process cannot see it. */
  diskLimit(signal: AbortSignal): Promise<DiskLimit | undefined>;
  /** What the name points at in the registry now. */
  head(request: Pick<PullRequest, "reference" | "credentials">, signal: AbortSignal): Promise<Digest>;
  /** Cheap, and does not check that the images are whole. */
  list(signal: AbortSignal): Promise<ListedImage[]>;
  /** Those of these listed images that have lost a part, cheaply. Absent where that cannot be seen. */
  damaged?(ids: ReadonlySet<string>, signal: AbortSignal): Promise<string[]>;
  /**
   * False, with nothing removed, while a container uses the image, if the runtime cannot remove single names, or if
   * more would go than `removal` says.
   */
  remove(removal: Removal, signal: AbortSignal): Promise<boolean>;
  /** Frees what unfinished pulls of this name have left for a later attempt. */
  abandon(reference: Reference, signal: AbortSignal): Promise<void>;
  close(): Promise<void>;
}

/** What a backend is given. Whoever made these closes them, after the backend. */
export interface Engine {
  readonly registries: Registries;
  readonly workers: WorkerPool;
  readonly platform: Platform;
  readonly maxDiskPercent: number;
  readonly log: Logger;
}

/** Keeps a backend's promise to reject only with a PullError, or with the signal's reason. */
export async function asPullErrors<Result>(signal: AbortSignal, action: () => Promise<Result>): Promise<Result> {
  try {
    return await action();
  } catch (error) {
    signal.throwIfAborted();
    throw PullError.from(error);
  }
}
