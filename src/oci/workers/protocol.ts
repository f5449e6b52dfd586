// The messages between the main thread and a worker.
import type { Digest } from "../digest.ts";
import type { Skipped } from "../layer/attributes.ts";
import type { FlattenJob } from "../layer/flatten.ts";
import type { InheritJob } from "../layer/inherit.ts";
import type { LayerNotes } from "../layer/layer-writer.ts";
import type { UnpackJob } from "../layer/unpack.ts";
import type { PullReason } from "../pull-error.ts";

/** A file that may still be downloading. The descriptor stays open until the job has ended. */
export interface BlobFile {
  readonly fd: number;
  readonly size: number;
}

export interface Jobs {
  digest: { input: { blob: BlobFile; like: Digest }; output: Digest };
  unpack: { input: UnpackJob & { blob: BlobFile }; output: LayerNotes };
  inherit: { input: InheritJob; output: void };
  flatten: { input: FlattenJob; output: Skipped };
  /** Removes all that is in a directory. */
  empty: { input: { path: string }; output: void };
  remove: { input: { path: string }; output: void };
}

export interface JobProgress {
  /** Of the blob. */
  readonly bytesRead: number;
  readonly bytesWritten: number;
}

export type ToWorker =
  | { type: "start"; id: number; kind: keyof Jobs; input: Jobs[keyof Jobs]["input"] }
  /** The blob is whole up to here. */
  | { type: "available"; id: number; bytes: number }
  | { type: "cancel"; id: number };

export type FromWorker =
  | { type: "progress"; id: number; progress: JobProgress }
  | { type: "done"; id: number; output: unknown }
  | { type: "failed"; id: number; reason: PullReason; message: string };
