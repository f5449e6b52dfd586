// Turns a layer's blob into its directory, in stages that run side by side on the worker threads:
//
//   blob --> read --ring--> decompress --ring--+--> hash
//                                              +--> write
import { addAbortListener } from "node:events";
import { read } from "node:fs";
import { promisify } from "node:util";
import { splitDigest, type Digest } from "../digest.ts";
import { PullError } from "../pull-error.ts";
import type { BlobFile, JobProgress, Stages } from "../workers/protocol.ts";
import { dismiss, openRing, type RingEnd } from "../workers/ring.ts";
import type { WorkerPool } from "../workers/worker-pool.ts";
import { WriteHelpers } from "../workers/write-helpers.ts";
import { together } from "../../time/together.ts";
import { compressionOf } from "./decompress.ts";
import type { ExtractJob } from "./extract.ts";
import type { LayerNotes } from "./layer-writer.ts";

export interface BlobSource extends BlobFile {
  readonly digest: Digest;
  /** Tells the listener, now and on each change, how much of the blob's start is there. */
  follow(listener: (bytes: number) => void): Disposable;
}

export interface StageOptions {
  readonly workers: WorkerPool;
  /** Whether a blob's pages leave the page cache once they are read. */
  readonly dropsCache: boolean;
  readonly onProgress?: (stage: keyof Stages, progress: JobProgress) => void;
}

export interface Unpacked {
  /** Of the bytes that were read. If it is not the blob's, the outcome means nothing. */
  readonly digest: Digest;
  /** After a failure, removing the directory is up to the caller. */
  readonly outcome: LayerNotes | PullError;
}

const blobRingBytes = 2 << 20;
/** Room for a direct write to be under way while the next gathers. */
const archiveRingBytes = 8 << 20;
/** For each byte of the blob, roughly. */
const costs = { decompress: 6, write: 3, hash: 2, read: 1 };

/** Only hashes a blob. */
export async function digestOfBlob(blob: BlobSource, options: StageOptions, signal: AbortSignal): Promise<Digest> {
  using scratch = options.workers.rings.take(blobRingBytes);
  const [to] = openRing(scratch.ring, 0);
  return await runStage("read", readInput(blob, options, to), blob, options, signal);
}

/**
 * A full disk rejects at once. Any other failure is an outcome, which waits for the blob's digest.
 * An artifact's archive has no diff ID.
 */
export async function unpack(
  blob: BlobSource,
  { diffId, ...job }: ExtractJob & { readonly diffId?: Digest },
  options: StageOptions,
  signal: AbortSignal,
): Promise<Unpacked> {
  const isPlain = compressionOf(await startOf(blob, signal)) === "none";
  const needsHash = diffId && (!isPlain || splitDigest(diffId).algorithm !== splitDigest(blob.digest).algorithm);
  using archive = options.workers.rings.take(archiveRingBytes);
  using compressed = isPlain ? undefined : options.workers.rings.take(blobRingBytes);
  const [toArchive, forWrite, forHash] = openRing(archive.ring, needsHash ? 2 : 1) as [RingEnd, RingEnd, RingEnd?];
  const [toBlob, forDecompress] = compressed ? openRing(compressed.ring, 1) : [toArchive];
  const run = <Kind extends keyof Stages>(kind: Kind, input: Stages[Kind]["input"], stop: AbortSignal) =>
    runStage(kind, input, blob, options, stop);

  async function write(stop: AbortSignal): Promise<LayerNotes> {
    await using helpers = new WriteHelpers(options.workers, job.directory, costs.write * blob.size);
    const onProgress: StageOptions["onProgress"] = (stage, progress) => {
      helpers.consider();
      options.onProgress?.(stage, progress);
    };
    const input = { ...job, files: helpers.files, from: forWrite };
    return await runStage("write", input, blob, { ...options, onProgress }, stop);
  }

  const fromArchive = (stop: AbortSignal) =>
    together(stop, [
      async (failed) => forDecompress && run("decompress", { from: forDecompress, to: toArchive }, failed),
      write,
      async (failed) => diffId && forHash && run("hash", { like: diffId, from: forHash }, failed),
    ]).catch((error: unknown) => {
      if (!stop.aborted && error instanceof PullError && error.reason !== "DiskPressure") return error;
      throw error;
    });
  const [extracted, digest] = await together(signal, [
    fromArchive,
    (stop) => run("read", readInput(blob, options, toBlob), stop),
  ]);

  if (extracted instanceof PullError) return { digest, outcome: extracted };
  const [, notes, actual = digest] = extracted;
  if (!diffId || actual === diffId) return { digest, outcome: notes };
  const why = `its content has the diff ID ${actual}, but the image's config says ${diffId}`;
  return { digest, outcome: new PullError("InvalidImage", why) };
}

/** Waits for the bytes that tell how a blob is compressed. */
export async function startOf(blob: BlobSource, signal: AbortSignal): Promise<Buffer> {
  signal.throwIfAborted();
  const start = Buffer.alloc(Math.min(4, blob.size));
  if (start.length === 0) return start;
  const arrived = Promise.withResolvers<void>();
  using _following = blob.follow((bytes) => bytes >= start.length && arrived.resolve());
  using _listening = addAbortListener(signal, () => arrived.reject(signal.reason));
  await arrived.promise;
  await promisify(read)(blob.fd, start, 0, start.length, 0);
  return start;
}

function readInput({ fd, size, digest }: BlobSource, { dropsCache }: StageOptions, to: RingEnd) {
  return { blob: { fd, size }, like: digest, dropsCache, to };
}

/** Its ends are dismissed from here, so that no stage waits for one whose thread has died. */
async function runStage<Kind extends keyof Stages>(
  kind: Kind,
  input: Stages[Kind]["input"] & { from?: RingEnd; to?: RingEnd },
  blob: BlobSource,
  { workers, onProgress }: StageOptions,
  signal: AbortSignal,
): Promise<Stages[Kind]["output"]> {
  const leave = () => [input.from, input.to].forEach((end) => end && dismiss(end));
  using _listening = addAbortListener(signal, leave);
  return await workers
    .run(kind, input, {
      signal,
      cost: costs[kind] * blob.size,
      follow: kind === "read" ? (listener) => blob.follow(listener) : undefined,
      onProgress: (progress) => onProgress?.(kind, progress),
    })
    .finally(leave);
}
