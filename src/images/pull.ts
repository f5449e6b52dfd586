// What a pull is asked, and what it answers.
import type { Digest } from "../oci/digest.ts";
import type { Reference } from "../oci/reference.ts";
import type { Credential } from "../oci/registry/repository.ts";
import type { Sharing } from "./layer-source.ts";
import type { BusySeconds } from "./pipeline/busy-time.ts";
import type { MakeRoom } from "./pipeline/with-room.ts";

/** An image that a container can start from. */
export interface LocalImage {
  /** The digest of its config. */
  readonly id: string;
  /** What the registry calls it. A runtime may not know that of an image that was imported. */
  readonly digest: Digest | undefined;
  /** Compressed bytes. */
  readonly size: number;
  /** See `PrivateImages`. */
  readonly private?: true | undefined;
  /** It stands for an artifact: pods can mount it, and no container can start from it. */
  readonly artifact?: true | undefined;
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
  readonly busySeconds?: BusySeconds;
}

/** What a pull waits for while it has no progress to report: another pull of the name, the runtime, or its slot. */
export type Wait = "Lock" | "Runtime" | "Queue";

export interface PullRequest {
  readonly reference: Reference;
  /** Those that match the reference, best first. */
  readonly credentials: readonly Credential[];
  /** Make it one of the store's `privateImages`, unless the runtime knows it by this name already. */
  readonly private?: boolean;
  /** A private pull may take its name from another image that is open. Otherwise it fails with `NameTaken`. */
  readonly takesName?: boolean;
  /** Passed to CRI. */
  readonly sandbox?: { readonly labels?: Record<string, string>; readonly annotations?: Record<string, string> };
  /** Called a few times a second while bytes move, and never while the runtime pulls. */
  readonly onProgress?: (progress: Progress) => void;
  /** Called in its place while the runtime pulls, whenever the runtime is seen to download. */
  readonly onAdvance?: () => void;
  /** Called with nothing when the wait is over. */
  readonly onWait?: (wait: Wait | undefined) => void;
  /** Called with what the name points at in the registry, unless only the runtime can ask. */
  readonly onResolved?: (digest: Digest) => void;
  /** Called with each amount that arrives from the registry. */
  readonly onDownloaded?: (bytes: number) => void;
  readonly sharing?: Sharing | undefined;
  /** Asked when the image does not fit on the disk. */
  readonly makeRoom?: MakeRoom | undefined;
  /** Something that the user should hear of, though the pull goes on. */
  readonly onNotice?: (reason: string, message: string) => void;
}
