import type { Digest } from "../../oci/digest.ts";
import type { LayerNotes } from "../../oci/layer/layer-writer.ts";
import type { Layer } from "../../oci/registry/repository.ts";
import type { RuntimeDownloads } from "./shared-download.ts";

/** A layer's files, verified and on disk. */
export interface StagedLayer {
  /** Holds the files in `fs`. The target may move either. */
  readonly directory: string;
  readonly notes: LayerNotes;
  readonly chainId: Digest;
  /** The chain IDs of the layers below, topmost first. All are committed. */
  readonly parents: readonly Digest[];
  /** Completes the files from the directories of the layers below, topmost first. Call it before moving them. */
  inheritFrom(lower: readonly string[]): Promise<void>;
}

/** Where the pipeline delivers one image. It must keep what it has and gets from being collected meanwhile. */
export interface LayerTarget {
  /** False if a layer that is unpacked needs no blob. */
  readonly keepsBlobs: boolean;
  /** Present where a runtime's own pulls fill the same store. */
  readonly runtimeDownloads?: RuntimeDownloads;
  hasLayer(chainId: Digest, signal: AbortSignal): Promise<boolean>;
  /** The file of a blob that it has. */
  findBlob(layer: Layer, signal: AbortSignal): Promise<string | undefined>;
  /** Takes a blob that is verified and on disk. It may move the file. */
  keepBlob(layer: Layer, path: string, signal: AbortSignal): Promise<void>;
  /** Called lowest first. */
  commitLayer(staged: StagedLayer, signal: AbortSignal): Promise<void>;
}
