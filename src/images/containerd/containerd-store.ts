import { dirname, join } from "node:path";
import { artifactOrigin } from "../../oci/artifact/local-image.ts";
import { digestOf, isDigest, type Digest } from "../../oci/digest.ts";
import type { DiskLimit } from "../../oci/disk-limit.ts";
import { canonicalName, type Reference } from "../../oci/reference.ts";
import { CriClient } from "../cri/client.ts";
import type { CriStore } from "../cri/cri-store.ts";
import type { RuntimePuller } from "../cri/runtime-puller.ts";
import type { Engine } from "../engine.ts";
import { chainOfConfig } from "../image-config.ts";
import { DiskGuard, type Volume } from "../pipeline/disk-guard.ts";
import type { Pipeline } from "../pipeline/pipeline.ts";
import { Sweeper } from "../pipeline/sweeper.ts";
import { WorkArea } from "../pipeline/work-area.ts";
import type { LocalImage, PullRequest } from "../pull.ts";
import type { Connection } from "../runtime/connection.ts";
import {
  asPullErrors,
  type BlobStore,
  type Destination,
  type ImageUsers,
  type Intake,
  type ListedImage,
  type NotUnderstood,
  type Pins,
  type Removal,
} from "../store.ts";
import { ContainerdApi } from "./api/containerd-api.ts";
import { beginDelivery, dropDownloads, snapshotLabel } from "./delivery.ts";
import { readDocument } from "./documents.ts";
import { ownPrefix } from "./hand-over.ts";
import { keptBlobs } from "./kept-blobs.ts";
import { dropLeases, sweepLeases } from "./leases.ts";
import { ContainerdPrivateImages } from "./private-images.ts";
import { readSetup, snapshotter, type Setup } from "./setup.ts";

const runtimeHandlerAnnotation = "io.containerd.cri.runtime-handler";
/** How stale the setup may be for a look at an image. A pull always reads it afresh. */
const setupLifeMs = 30_000;

/**
 * The fast path: our pipeline fills containerd's stores, and then an ordinary CRI pull finds nothing to fetch and
 * writes the image's records.
 */
export class ContainerdStore implements Destination {
  readonly name = "containerd";
  readonly pins: Pins;
  readonly routes: Destination["routes"];
  readonly footprint: Destination["footprint"];
  readonly arrivals: CriStore["arrivals"];
  readonly privateImages: ContainerdPrivateImages;
  readonly runtime: RuntimePuller;
  readonly #api: ContainerdApi;
  readonly #cri: CriStore;
  readonly #engine: Engine;
  readonly #readSetup: (signal: AbortSignal) => Promise<Setup | NotUnderstood>;
  readonly #sweeper: Sweeper;
  #known: { setup: Setup | NotUnderstood; readAt: number } | undefined;
  #pipeline: Pipeline | undefined;
  /** Chain IDs by image ID, as of the last look for damage. */
  #chains = new Map<string, Digest[] | undefined>();

  /** Closing the store closes `cri`, which shares `connection`. `configFile` is containerd's, where it is not the usual one. */
  constructor(connection: Connection, cri: CriStore, engine: Engine, configFile?: string) {
    this.#api = new ContainerdApi(connection);
    this.#cri = cri;
    this.pins = cri.pins;
    this.routes = cri.routes;
    this.footprint = cri.footprint;
    this.arrivals = cri.arrivals;
    this.privateImages = new ContainerdPrivateImages(connection);
    this.runtime = cri.runtime;
    this.#engine = engine;
    this.#readSetup = (signal) => readSetup(new CriClient(connection), configFile, signal);
    this.#sweeper = new Sweeper((signal) => this.#sweep(signal), engine.log);
  }

  inspect(reference: Reference, signal: AbortSignal): Promise<LocalImage | undefined> {
    return asPullErrors(signal, async () => {
      const name = canonicalName(reference);
      const [image, kept] = await Promise.all([
        this.#cri.inspect(reference, signal),
        this.privateImages.find(name, signal),
      ]);
      // A pod may have pulled a newer image under the name.
      const isKept = kept && (!image || image.id === kept.id);
      if (isKept) return (await this.#hasSnapshots(kept.id, signal)) ? kept : undefined;
      if (!image || "why" in (await this.#setup(setupLifeMs, signal))) return image;
      const record = await this.#api.images.get(name, signal);
      if (!record || !(await this.#hasSnapshots(image.id, signal))) return undefined;
      const config = isDigest(image.id) ? await readDocument(this.#api, image.id, signal) : undefined;
      const origin = config && artifactOrigin(config);
      if (origin) return { id: image.id, digest: origin.digest, size: origin.size, artifact: true };
      return { ...image, digest: isDigest(record.target.digest) ? record.target.digest : image.digest };
    });
  }

  async intake(request: PullRequest, signal: AbortSignal): Promise<Intake | NotUnderstood> {
    const setup = await this.#setup(0, signal);
    if ("why" in setup) return setup;
    if (request.sandbox?.annotations?.[runtimeHandlerAnnotation]) return { why: "it names a runtime handler" };
    const pipeline = await this.#pipelineFor(setup);
    const context = { api: this.#api, setup, work: pipeline.work, store: this };
    return {
      routes: setup.registry,
      resolving: { cached: (digest) => readDocument(this.#api, digest, signal), asContainerd: true },
      pipeline,
      begin: (image, stop) => beginDelivery(context, request, image, stop),
    };
  }

  async blobs(signal: AbortSignal): Promise<BlobStore | undefined> {
    const setup = await this.#setup(setupLifeMs, signal);
    if ("why" in setup) return undefined;
    const { work } = await this.#pipelineFor(setup);
    return {
      path: (digest) => join(setup.blobDir, digest.replace(":", "/")),
      partialPath: (digest) => work.path("ingest", digest),
      kept: setup.discardUnpackedLayers ? keptBlobs(this.#api) : undefined,
    };
  }

  diskLimit(signal: AbortSignal): Promise<DiskLimit | undefined> {
    return this.#cri.diskLimit(signal);
  }

  volumes(signal: AbortSignal): Promise<Volume[]> {
    return this.runtime.volumes(signal);
  }

  async list(signal: AbortSignal): Promise<ListedImage[]> {
    const images = new Map((await this.#cri.list(signal)).map((image) => [image.id, image]));
    for (const { id, name, record, size } of await this.privateImages.list(signal)) {
      const { names = [], pinned = false } = images.get(id) ?? {};
      if (record !== "other") images.set(id, { id, names: [...new Set([...names, name])], pinned, size });
    }
    return [...images.values()];
  }

  inUse(signal: AbortSignal): Promise<ImageUsers> {
    return this.#cri.inUse(signal);
  }

  damaged(ids: ReadonlySet<string>, signal: AbortSignal): Promise<string[]> {
    return asPullErrors(signal, async () => {
      if ("why" in (await this.#setup(setupLifeMs, signal))) return [];
      const chains = new Map<string, Digest[] | undefined>();
      for (const id of ids) chains.set(id, this.#chains.get(id) ?? (await this.#chainOf(id, signal)));
      this.#chains = chains;
      const snapshots = await this.#api.snapshots(snapshotter).list(["kind==committed"], signal);
      const present = new Set(snapshots.map(({ name }) => name));
      return [...ids].filter((id) => !chains.get(id)?.every((chainId) => present.has(chainId)));
    });
  }

  async remove({ id, names, whole }: Removal, signal: AbortSignal): Promise<boolean> {
    const kept = (await this.privateImages.list(signal)).filter((each) => each.id === id && names.includes(each.name));
    if (kept.length === 0) return this.#cri.remove({ id, names, whole }, signal);
    if ((await this.inUse(signal)).has(id)) return false;
    const recorded = names.filter((name) => !kept.some((each) => each.name === name && each.record !== "same"));
    const hasRecords = whole ? (await this.#cri.list(signal)).some((image) => image.id === id) : recorded.length > 0;
    if (hasRecords && !(await this.#cri.remove({ id, names: recorded, whole }, signal))) return false;
    for (const { name } of kept) await this.privateImages.release(name, signal);
    return true;
  }

  abandon(reference: Reference, signal: AbortSignal): Promise<void> {
    return asPullErrors(signal, async () => {
      const setup = await this.#setup(setupLifeMs, signal);
      if ("why" in setup) return;
      const name = canonicalName(reference);
      const { work } = await this.#pipelineFor(setup);
      // If another process pulls this name, the downloads are its own now.
      using lock = work.tryLock("pull", digestOf(name));
      if (!lock) return;
      await dropDownloads(this.#api, work, name, [], signal);
      await dropLeases(this.#api, name, signal, { sync: true });
    });
  }

  async close(): Promise<void> {
    await this.#sweeper.close();
    await this.#cri.close();
  }

  async #setup(maxAgeMs: number, signal: AbortSignal): Promise<Setup | NotUnderstood> {
    if (this.#known && performance.now() - this.#known.readAt < maxAgeMs) return this.#known.setup;
    const setup = await this.#readSetup(signal);
    this.#known = { setup, readAt: performance.now() };
    return setup;
  }

  /** Layers are staged inside the snapshotter's folder, the one place from which a rename is sure to reach it. */
  async #pipelineFor({ snapshotDir, blobDir }: Setup): Promise<Pipeline> {
    const { workers, maxDiskPercent, keepsPageCache } = this.#engine;
    const directory = join(snapshotDir, "nodeimage");
    if (this.#pipeline?.work.directory !== directory) {
      const disk = new DiskGuard({ path: snapshotDir, maxPercent: maxDiskPercent }, dirname(blobDir));
      this.#pipeline = { work: new WorkArea(directory, workers), workers, disk, keepsPageCache };
    }
    await this.#pipeline.work.create();
    return this.#pipeline;
  }

  /** CRI lists an image whose snapshots are gone. The top one can exist only if all below it do. */
  async #hasSnapshots(id: string, signal: AbortSignal): Promise<boolean> {
    const chain = await this.#chainOf(id, signal);
    if (!chain) return false;
    const top = chain.at(-1);
    return !top || (await this.#api.snapshots(snapshotter).stat(top, signal)) !== undefined;
  }

  /**
   * The snapshots that an image should have in our snapshotter: none if it was unpacked only into another, as a
   * runtime handler's may be. Undefined if it has lost its config.
   */
  async #chainOf(id: string, signal: AbortSignal): Promise<Digest[] | undefined> {
    if (!isDigest(id)) return undefined;
    const labels = Object.keys((await this.#api.content.info(id, signal))?.labels ?? {});
    const unpackedInto = labels.filter((label) => label.startsWith(snapshotLabel));
    if (unpackedInto.length > 0 && !unpackedInto.includes(snapshotLabel + snapshotter)) return [];
    const config = await readDocument(this.#api, id, signal);
    return config && chainOfConfig(config);
  }

  async #sweep(signal: AbortSignal): Promise<void> {
    const setup = await this.#setup(setupLifeMs, signal);
    if ("why" in setup) return;
    const { work } = await this.#pipelineFor(setup);
    const tryLockPull = (name: string) => work.tryLock("pull", digestOf(name));
    await this.privateImages.renew(tryLockPull, signal);
    await work.sweep(Date.now());
    const snapshots = this.#api.snapshots(snapshotter);
    for (const { name } of await snapshots.list([`name~="^${ownPrefix}"`], signal)) {
      const chainId = name.slice(ownPrefix.length);
      using lock = isDigest(chainId) ? work.tryLock("staging", chainId) : undefined;
      if (lock) await snapshots.remove(name, signal);
    }
    await sweepLeases(this.#api, tryLockPull, signal);
  }
}
