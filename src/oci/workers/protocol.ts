// The messages between the main thread and a worker.
import type { AssembleJob } from "../artifact/assemble.ts";
import type { Digest } from "../digest.ts";
import type { Space } from "../disk-limit.ts";
import type { Skipped } from "../layer/attributes.ts";
import type { ExtractJob } from "../layer/extract.ts";
import type { FlattenJob } from "../layer/flatten.ts";
import type { InheritJob } from "../layer/inherit.ts";
import type { LayerNotes } from "../layer/layer-writer.ts";
import type { MeasureJob } from "../layer/measure.ts";
import type { PullReason } from "../pull-error.ts";
import type { SharedFiles } from "./file-queue.ts";
import type { RingEnd } from "./ring.ts";

/** A file that may still be downloading. The descriptor stays open until the job has ended. */
export interface BlobFile {
  readonly fd: number;
  readonly size: number;
}

/** The jobs that work on one layer side by side. Each takes bytes `from` a ring, puts them `to` one, or both. */
export interface Stages {
  /** Reads a blob behind its download, and hashes it. */
  read: { input: { blob: BlobFile; like: Digest; dropsCache: boolean; to: RingEnd }; output: Digest };
  decompress: { input: { from: RingEnd; to: RingEnd }; output: void };
  hash: { input: { like: Digest; from: RingEnd }; output: Digest };
  write: { input: ExtractJob & { from: RingEnd }; output: LayerNotes };
}

export interface Jobs extends Stages {
  /** Helps a `write` stage until its files are closed. */
  helpWrite: { input: { files: SharedFiles; directory: string }; output: void };
  measure: { input: MeasureJob; output: Space };
  inherit: { input: InheritJob; output: void };
  assemble: { input: AssembleJob; output: void };
  flatten: { input: FlattenJob; output: Skipped };
  /** Removes all that is in a directory. */
  empty: { input: { path: string }; output: void };
  remove: { input: { path: string }; output: void };
}

export interface JobProgress {
  /** That it has handled. */
  readonly bytes: number;
  /** All its time but that which it waited for the network, another stage or its turn. */
  readonly busyMs: number;
}

export type ToWorker =
  | { type: "start"; id: number; kind: keyof Jobs; input: Jobs[keyof Jobs]["input"] }
  /** The blob is whole up to here. */
  | { type: "available"; id: number; bytes: number }
  | { type: "cancel"; id: number };

export type FromWorker = { id: number; progress?: JobProgress } & (
  | { type: "progress" }
  | { type: "done"; output: unknown }
  | { type: "failed"; reason: PullReason; message: string }
);
