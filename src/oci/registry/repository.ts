// What the pull engine needs from a registry. Every method rejects with a PullError, or with its signal's reason.
import type { Placement } from "../artifact/formats.ts";
import type { ByteRange } from "../blob/ranges.ts";
import type { Digest } from "../digest.ts";

/** One way to log in. */
export type Credential = {
  /** Where it came from, for messages: `Secret team/registry`. */
  readonly source: string;
} & (
  | { readonly kind: "password"; readonly username: string; readonly password: string }
  | { readonly kind: "identityToken" | "registryToken"; readonly token: string }
);

export interface Platform {
  readonly os: string;
  readonly architecture: string;
  readonly variant?: string | undefined;
}

export interface Descriptor {
  readonly mediaType: string;
  readonly digest: Digest;
  readonly size: number;
  readonly urls?: readonly string[] | undefined;
  readonly annotations?: Readonly<Record<string, string>> | undefined;
}

/** A small blob, whose bytes have been checked against its digest. */
export interface Document extends Descriptor {
  readonly bytes: Buffer;
}

export interface Layer extends Descriptor {
  /** For an artifact's layer, a name for what it becomes, and no digest of an archive. */
  readonly diffId: Digest;
  /** An artifact's layers do not stack. An archive is unpacked by itself, and a raw file needs only its blob. */
  readonly placement?: Placement;
}

/** What makes an image of an artifact: see `artifact/local-image.ts`. */
export interface Artifact {
  /** The image's, which no registry has. */
  readonly manifest: Document;
  /** Any other documents of the registry's that it was made from. */
  readonly documents: readonly Document[];
  /** Several may share a layer. */
  readonly placements: readonly Placement[];
}

export interface ResolvedImage {
  /** What the name points at: the outermost index, or else the manifest. */
  readonly target: Document;
  /** The indexes that led to the manifest, outermost first. */
  readonly indexes: readonly Document[];
  readonly manifest: Document;
  /** For an artifact, one that we made. */
  readonly config: Document;
  readonly artifact?: Artifact;
  /** Lowest first. */
  readonly layers: readonly Layer[];
  /** A `rewrite` rule led to it, so a runtime that ignores those cannot find it by this name. */
  readonly rewritten?: boolean;
}

/** Takes a blob's bytes in any order. Checking the digest is its owner's job. */
export interface BlobSink {
  /** What it still lacks, in order. */
  missing(): ByteRange[];
  /** Writes may run side by side. Writing bytes that it already has does no harm. */
  write(offset: number, chunks: readonly Buffer[]): Promise<void>;
}

export interface ResolveOptions {
  /** Asked before any document whose digest is known is fetched. */
  readonly cached?: (digest: Digest) => Promise<Buffer | undefined>;
  /** As containerd does, take an image that is in no index whatever its platform, and only an index's best entry. */
  readonly asContainerd?: boolean;
}

/** One image in one repository, read with one set of credentials. */
export interface Repository {
  /** What the name points at now. Costs a HEAD, and a GET only if the registry gives no digest. */
  head(signal: AbortSignal): Promise<Digest>;
  resolve(platform: Platform, signal: AbortSignal, options?: ResolveOptions): Promise<ResolvedImage>;
  /** Whether these credentials may read the blob in this repository. False also where a HEAD cannot tell. */
  has(blob: Descriptor, signal: AbortSignal): Promise<boolean>;
  /** Fills what `sink` lacks, earliest bytes first. No write is in flight once this settles. */
  download(blob: Descriptor, sink: BlobSink, signal: AbortSignal): Promise<void>;
  /**
   * The last download of `blob` had the wrong digest: the next one prefers another host. False if no host is left
   * untried, though the blob may still be downloaded again.
   */
  distrust(blob: Descriptor): boolean;
}
