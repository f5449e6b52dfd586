import { mkdir, open } from "node:fs/promises";
import { join } from "node:path";
import type PQueue from "p-queue";
import { PartialBlob } from "../../oci/blob/partial-blob.ts";
import { totalLength } from "../../oci/blob/ranges.ts";
import type { Digest } from "../../oci/digest.ts";
import type { LayerNotes } from "../../oci/layer/layer-writer.ts";
import { largeFileBytes } from "../../oci/layer/large-file.ts";
import { digestOfBlob, startOf, unpack, type BlobSource } from "../../oci/layer/unpack.ts";
import { dropCached } from "../../linux/page-cache.ts";
import { diskMeter, type DiskLimit, type Space } from "../../oci/disk-limit.ts";
import { unlessMissing } from "../../linux/missing.ts";
import { PullError } from "../../oci/pull-error.ts";
import type { Layer, Repository } from "../../oci/registry/repository.ts";
import type { JobProgress, Stages } from "../../oci/workers/protocol.ts";
import type { WorkerPool } from "../../oci/workers/worker-pool.ts";
import { together } from "../../time/together.ts";
import type { BusyTime } from "./busy-time.ts";
import type { Needs } from "./disk-guard.ts";
import type { LayerTarget } from "./layer-target.ts";
import { LeftToRuntime, SharedDownload, type OwnDownload } from "./shared-download.ts";
import type { WorkArea } from "./work-area.ts";

/** What the layers of one pull share. */
export interface PullContext extends Pick<OwnDownload, "worked" | "isCapped"> {
  readonly repository: Pick<Repository, "download" | "distrust">;
  readonly target: LayerTarget;
  readonly work: WorkArea;
  readonly workers: WorkerPool;
  readonly diskLimit: DiskLimit;
  /** Throws if the target would copy the pull's blobs to a file system that has no room for them. */
  readonly assertBlobsFit: () => void;
  readonly keepsPageCache: boolean;
  readonly downloads: { readonly small: PQueue; readonly large: PQueue };
  readonly unpacks: PQueue;
  readonly busy: BusyTime;
}

type OpenBlob = Pick<BlobSource, "fd" | "follow">;

const smallBlobBytes = 4 << 20;
/** Making the runtime wait costs it two synced writes, which take about as long as a second download of this much. */
const sharedBlobBytes = 256 << 10;

/** The blob's bytes were wrong. */
const corrupt = Symbol("corrupt");

/**
 * Brings one layer to its target. A layer takes its staging lock, a download slot, its blob's lock and an unpack slot
 * in that order, and holds only the first while it waits for its parent, so that pulls cannot deadlock.
 */
export class LayerPull {
  readonly layer: Layer;
  readonly #chainId: Digest;
  readonly #parents: readonly Digest[];
  readonly #context: PullContext;
  readonly #shared: SharedDownload | undefined;
  #needsUnpack = true;
  #needsBlob = true;
  #downloaded = 0;
  #unpacked = { bytesRead: 0, bytesWritten: 0 };

  /** `chain` is the layer's chain ID, then those below it. */
  constructor(layer: Layer, [chainId, ...parents]: readonly [Digest, ...Digest[]], context: PullContext) {
    this.layer = layer;
    this.#chainId = chainId;
    this.#parents = parents;
    this.#context = context;
    const { target, worked, isCapped } = context;
    const hasArrived = async (signal: AbortSignal) => (await target.findBlob(layer, signal)) !== undefined;
    const own = { layer, worked, isCapped, hasArrived, received: () => this.#downloaded };
    // No runtime can use an artifact's layers.
    if (target.runtimeDownloads && !layer.placement && layer.size >= sharedBlobBytes) {
      this.#shared = new SharedDownload(target.runtimeDownloads, own);
    }
  }

  get isNeeded(): boolean {
    return this.#needsUnpack || this.#needsBlob;
  }

  get #isSmall(): boolean {
    return this.layer.size < smallBlobBytes;
  }

  /** The largest takes longest, and goes first. Small ones go from the bottom up, so that their commits can begin. */
  get #priority(): number {
    return this.#isSmall ? -this.#parents.length : this.layer.size;
  }

  get #isRawFile(): boolean {
    return this.layer.placement?.kind === "file";
  }

  get #wantsBlob(): boolean {
    return this.#needsUnpack || this.#isRawFile || this.#context.target.keepsBlobs;
  }

  get bytesDone(): number {
    return this.#needsBlob ? this.#downloaded : this.layer.size;
  }

  get bytesUnpacked(): number {
    return this.#needsUnpack ? this.#unpacked.bytesRead : this.bytesDone;
  }

  get needsUnpack(): boolean {
    return this.#needsUnpack;
  }

  /** What it has yet to write, if the whole layer takes `unpacked`. */
  needs(unpacked: Space): Needs {
    const { size } = this.layer;
    const left = this.#needsUnpack ? 1 - this.bytesUnpacked / Math.max(size, 1) : 0;
    return {
      work: { bytes: size - this.bytesDone + left * unpacked.bytes, inodes: left * unpacked.inodes },
      blobBytes: this.#needsBlob ? size : 0,
    };
  }

  /** Finds out what is there already. Gives the blob's file, if it is wanted and the target has it. */
  async survey(signal: AbortSignal): Promise<string | undefined> {
    const { target } = this.#context;
    this.#needsUnpack = !this.#isRawFile && !(await target.hasLayer(this.#chainId, signal));
    const stored = this.#wantsBlob ? await target.findBlob(this.layer, signal) : undefined;
    this.#needsBlob = this.#wantsBlob && !stored;
    if (this.#needsBlob) await this.#readJournal();
    return stored;
  }

  /** After a survey, removes the copy that a pull left if it died just after the target took the blob. */
  async dropLeftover(): Promise<void> {
    if (this.#wantsBlob && !this.#needsBlob) await this.#context.work.dropBlob(this.layer.digest);
  }

  async run(parentCommitted: Promise<void> | undefined, signal: AbortSignal): Promise<void> {
    if (!this.isNeeded) return parentCommitted;
    const { work, workers, target } = this.#context;
    const directory = work.path("staging", this.#chainId);
    using _lock = await this.#lock("staging", this.#chainId, signal);
    try {
      const notes = await this.#fetchOrWait(signal);
      await parentCommitted;
      signal.throwIfAborted();
      if (notes) {
        const { unlisted } = notes;
        const inheritFrom = async (lower: readonly string[]) => {
          if (unlisted.length > 0) await workers.run("inherit", { directory: join(directory, "fs"), unlisted, lower });
        };
        const staged = { directory, notes, chainId: this.#chainId, parents: this.#parents, inheritFrom };
        using _timing = this.#context.busy.during("commit");
        await target.commitLayer(staged, signal);
      }
      this.#needsUnpack = false;
    } finally {
      await work.clearStaging(this.#chainId);
    }
  }

  async #lock(folder: "staging" | "ingest", digest: Digest, signal: AbortSignal): Promise<Disposable> {
    using _timing = this.#context.busy.during("lock");
    return await this.#context.work.lock(folder, digest, signal, () => this.#readJournal());
  }

  /** While the runtime downloads the layer, this holds neither a slot nor the blob's lock. */
  async #fetchOrWait(signal: AbortSignal): Promise<LayerNotes | undefined> {
    for (;;) {
      try {
        return await this.#fetch(signal);
      } catch (error) {
        if (!(error instanceof LeftToRuntime)) throw error;
      }
      using _timing = this.#context.busy.during("kubelet");
      await this.#shared?.waitForRuntime((bytes) => (this.#downloaded = bytes), signal);
    }
  }

  /** Leaves the blob with the target and, if the layer needs unpacking, its files in staging. */
  async #fetch(signal: AbortSignal): Promise<LayerNotes | undefined> {
    const { work, repository, downloads } = this.#context;
    const { digest } = this.layer;
    using firstSlot = await slot(this.#isSmall ? downloads.small : downloads.large, this.#priority, signal);
    using _lock = await this.#lock("ingest", digest, signal);

    // Whoever had the locks may have done some of the work.
    const stored = await this.survey(signal);
    if (stored) await PartialBlob.remove(work.path("ingest", digest));
    if (!this.isNeeded) return undefined;
    if (stored) {
      firstSlot[Symbol.dispose]();
      const outcome = await this.#fromStored(stored, signal);
      if (outcome !== corrupt) return outcome;
    }
    for (let tries = 1; ; tries++) {
      const download = (stop: AbortSignal) => this.#fromRegistry(firstSlot, stop);
      // The runtime does not fetch a blob that it has on record, even if its file is corrupt.
      const outcome = await (this.#shared && !stored ? this.#shared.run(download, signal) : download(signal));
      if (outcome !== corrupt) return outcome;
      await PartialBlob.remove(work.path("ingest", digest));
      const hasAnotherHost = repository.distrust(this.layer);
      if (tries >= 2 && !hasAnotherHost) {
        const advice = "The registry's copy, or a proxy on the way, is corrupt: push the image again";
        throw new PullError("DigestMismatch", `layer ${digest} arrived with another digest ${tries} times. ${advice}`);
      }
    }
  }

  async #fromStored(path: string, signal: AbortSignal): Promise<LayerNotes | undefined | typeof corrupt> {
    await using file = await unlessMissing(open(path, "r"));
    if (!file) return corrupt;
    const follow = (listener: (bytes: number) => void) => {
      listener(this.layer.size);
      return new DisposableStack();
    };
    const outcome = await this.#consume({ fd: file.fd, follow }, () => Promise.resolve(), signal);
    await this.#flush(file);
    return outcome;
  }

  async #fromRegistry(downloadSlot: Disposable, signal: AbortSignal): Promise<LayerNotes | undefined | typeof corrupt> {
    const { work, target, repository, diskLimit, busy } = this.#context;
    const path = work.path("ingest", this.layer.digest);
    await using blob = await PartialBlob.open(path, this.layer.size, diskMeter(diskLimit));
    this.#needsBlob = true;
    this.#downloaded = blob.received;

    const download = async (stop: AbortSignal) => {
      using _slot = downloadSlot;
      using _timing = busy.during("download");
      const write = async (offset: number, chunks: readonly Buffer[]) => {
        using _saving = busy.during("save");
        await blob.write(offset, chunks);
        this.#downloaded = blob.received;
      };
      if (blob.missing().length > 0)
        await repository.download(this.layer, { missing: () => blob.missing(), write }, stop);
    };
    const outcome = await this.#consume(blob, download, signal);
    if (outcome === corrupt) return corrupt;

    await this.#flush(blob);
    this.#context.assertBlobsFit();
    await target.keepBlob(this.layer, path, signal);
    this.#needsBlob = false;
    await PartialBlob.remove(path);
    return outcome;
  }

  get #dropsCache(): boolean {
    return !this.#context.keepsPageCache && this.layer.size >= largeFileBytes;
  }

  /** Once the blob is on disk, the last of its pages can leave the cache. */
  async #flush({ fd }: { fd: number }): Promise<void> {
    using _timing = this.#context.busy.during("commit");
    await this.#context.work.flush();
    if (this.#dropsCache) dropCached(fd, this.layer.size);
  }

  /** Hashes and unpacks a blob while `fill` brings it in. */
  async #consume(
    open: OpenBlob,
    fill: (signal: AbortSignal) => Promise<void>,
    signal: AbortSignal,
  ): Promise<LayerNotes | undefined | typeof corrupt> {
    const { size, digest } = this.layer;
    const blob: BlobSource = { fd: open.fd, size, digest, follow: (listener) => open.follow(listener) };
    this.#context.workers.warm();
    const [, { digest: actual, outcome }] = await together(signal, [fill, (stop) => this.#runStages(blob, stop)]);
    // An archive that cannot be read is the image's fault only if its bytes are the ones that the image names.
    if (actual !== digest) return corrupt;
    if (outcome instanceof PullError) throw new PullError(outcome.reason, `layer ${digest}: ${outcome.message}`);
    return outcome;
  }

  async #runStages(
    blob: BlobSource,
    signal: AbortSignal,
  ): Promise<{ digest: Digest; outcome?: LayerNotes | PullError }> {
    const { work, workers, unpacks, diskLimit, keepsPageCache, busy } = this.#context;
    // A layer that still waits for the registry must not keep a slot from one that has arrived.
    await startOf(blob, signal);
    using _slot = await slot(unpacks, this.#priority, signal);

    const unpacked = (this.#unpacked = { bytesRead: 0, bytesWritten: 0 });
    const countBusy = busy.ofLayer();
    const onProgress = (stage: keyof Stages, { bytes, busyMs }: JobProgress) => {
      countBusy(stage, busyMs);
      if (stage === "read") unpacked.bytesRead = bytes;
      if (stage === "write") unpacked.bytesWritten = bytes;
    };
    const options = { workers, dropsCache: this.#dropsCache, onProgress };
    if (!this.#needsUnpack) return { digest: await digestOfBlob(blob, options, signal) };

    const staging = work.path("staging", this.#chainId);
    await work.clearStaging(this.#chainId);
    await mkdir(staging);
    const { diffId, placement } = this.layer;
    const content = placement?.kind === "archive" ? { artifactFolder: placement.folder } : { diffId };
    const job = { directory: join(staging, "fs"), ...content, diskLimit, direct: !keepsPageCache };
    return await unpack(blob, job, options, signal);
  }

  /** The journal also tells how far another pull has come with the blob. It is gone once the blob is whole. */
  async #readJournal(): Promise<void> {
    const ranges = await PartialBlob.rangesAt(this.#context.work.path("ingest", this.layer.digest), this.layer.size);
    this.#downloaded = Math.max(this.#downloaded, totalLength(ranges));
  }
}

/** Waits for a place in the queue, which is held until it is disposed. */
function slot(queue: PQueue, priority: number, signal: AbortSignal): Promise<Disposable> {
  return new Promise((resolve, reject) => {
    const hold = () => new Promise<void>((release) => resolve({ [Symbol.dispose]: release }));
    queue.add(hold, { priority, signal }).catch(reject);
  });
}
