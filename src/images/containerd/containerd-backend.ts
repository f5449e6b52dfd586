import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { digestOf, isDigest, type Digest } from "../../oci/digest.ts";
import type { DiskLimit } from "../../oci/disk-limit.ts";
import { NotAnImage, PullError } from "../../oci/pull-error.ts";
import { canonicalName, type Reference } from "../../oci/reference.ts";
import type { Repository, ResolvedImage } from "../../oci/registry/repository.ts";
import {
  asPullErrors,
  type Engine,
  type ImageBackend,
  type ListedImage,
  type LocalImage,
  type Pins,
  type PulledImage,
  type PullRequest,
  type Removal,
} from "../backend.ts";
import { CriClient } from "../cri/client.ts";
import { CriBackend } from "../cri/cri-backend.ts";
import { DiskGuard } from "../pipeline/disk-guard.ts";
import { compressedSize, isWorthResuming, pullLayers, type Pipeline } from "../pipeline/pipeline.ts";
import { Sweeper } from "../pipeline/sweeper.ts";
import { WorkArea } from "../pipeline/work-area.ts";
import { chainOfConfig, layersUnder } from "../image-config.ts";
import type { Connection } from "../runtime/connection.ts";
import { unless } from "../runtime/grpc-error.ts";
import { ContainerdApi } from "./api/containerd-api.ts";
import { HandOver, ownPrefix } from "./hand-over.ts";
import { dropLeases, leasedDigests, sweepLeases, takeLease } from "./leases.ts";
import { readSetup, snapshotter, type NotUnderstood, type Setup } from "./setup.ts";

const runtimeHandlerAnnotation = "io.containerd.cri.runtime-handler";
/** On an image's config, followed by the name of each snapshotter that holds its layers. */
const snapshotLabel = "containerd.io/gc.ref.snapshot.";
/** How stale the setup may be for a look at an image. A pull always reads it afresh. */
const setupLifeMs = 30_000;

/**
 * The fast path: our pipeline fills containerd's stores, and then an ordinary CRI pull finds nothing to fetch and
 * writes the image's records. Whatever it does not fully understand, the runtime pulls itself.
 */
export class ContainerdBackend implements ImageBackend {
  readonly name = "containerd";
  readonly pins: Pins;
  readonly #api: ContainerdApi;
  readonly #cri: CriBackend;
  readonly #engine: Engine;
  readonly #readSetup: (signal: AbortSignal) => Promise<Setup | NotUnderstood>;
  readonly #sweeper: Sweeper;
  #known: { setup: Setup | NotUnderstood; readAt: number } | undefined;
  #pipeline: Pipeline | undefined;
  /** Chain IDs by image ID, as of the last look for damage. */
  #chains = new Map<string, Digest[] | undefined>();

  /** Closing the backend closes `connection`. `configFile` is containerd's, where it is not the usual one. */
  constructor(connection: Connection, engine: Engine, configFile?: string) {
    this.#api = new ContainerdApi(connection);
    this.#cri = new CriBackend(connection, engine, configFile);
    this.pins = this.#cri.pins;
    this.#engine = engine;
    this.#readSetup = (signal) => readSetup(new CriClient(connection), configFile, signal);
    this.#sweeper = new Sweeper((signal) => this.#sweep(signal), engine.log);
  }

  inspect(reference: Reference, signal: AbortSignal): Promise<LocalImage | undefined> {
    return asPullErrors(signal, async () => {
      const image = await this.#cri.inspect(reference, signal);
      if (!image || "why" in (await this.#setup(setupLifeMs, signal))) return image;
      const record = await this.#api.images.get(canonicalName(reference), signal);
      if (!record || !(await this.#hasSnapshots(image.id, signal))) return undefined;
      return { ...image, digest: isDigest(record.target.digest) ? record.target.digest : image.digest };
    });
  }

  pull(request: PullRequest, signal: AbortSignal): Promise<PulledImage> {
    return asPullErrors(signal, async () => {
      const setup = await this.#setup(0, signal);
      if ("why" in setup) return this.#leaveToRuntime(request, setup.why, signal);
      if (request.sandbox?.annotations?.[runtimeHandlerAnnotation]) {
        return this.#leaveToRuntime(request, "it names a runtime handler", signal);
      }
      try {
        return await this.#stream(request, setup, signal);
      } catch (error) {
        if (signal.aborted || !(error instanceof PullError) || error.reason !== "UnsupportedImage") throw error;
        if (error instanceof NotAnImage) throw error;
        // If the runtime can make nothing of it either, ours is the clearer complaint.
        return this.#leaveToRuntime(request, error.message, signal).catch((second: unknown) => {
          throw PullError.from(second).reason === "PullFailed" ? error : second;
        });
      }
    });
  }

  diskLimit(signal: AbortSignal): Promise<DiskLimit | undefined> {
    return this.#cri.diskLimit(signal);
  }

  head(request: Pick<PullRequest, "reference" | "credentials">, signal: AbortSignal): Promise<Digest> {
    return this.#cri.head(request, signal);
  }

  list(signal: AbortSignal): Promise<ListedImage[]> {
    return this.#cri.list(signal);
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

  remove(removal: Removal, signal: AbortSignal): Promise<boolean> {
    return this.#cri.remove(removal, signal);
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
      await this.#dropDownloads(work, name, [], signal);
      await dropLeases(this.#api, name, signal, { sync: true });
    });
  }

  async close(): Promise<void> {
    await this.#sweeper.close();
    await this.#cri.close();
  }

  async #stream(request: PullRequest, setup: Setup, signal: AbortSignal): Promise<PulledImage> {
    const { registries, platform } = this.#engine;
    const name = canonicalName(request.reference);
    const repository = registries.repository(request.reference, request.credentials, setup.registry);
    const image = await repository.resolve(platform, signal, {
      cached: (digest) => this.#readDocument(digest, signal),
    });
    const pipeline = await this.#pipelineFor(setup);

    using _lock = await pipeline.work.lock("pull", digestOf(name), signal);
    // The tag may have moved since an unfinished pull.
    const wanted = image.layers.map(({ digest }) => digest);
    await this.#dropDownloads(pipeline.work, name, wanted, signal);
    const lease = await takeLease(this.#api, name, image.target.digest, Date.now(), signal);
    try {
      const target = new HandOver(this.#api, lease, setup, request.reference);
      const pulled = await this.#deliver(pipeline, request, { image, repository, target }, signal);
      await dropLeases(this.#api, name, signal);
      return pulled;
    } catch (error) {
      if (!signal.aborted && !isWorthResuming(error)) await dropLeases(this.#api, name, signal, { sync: true });
      throw error;
    }
  }

  /** Removes the partial blobs of this name's unfinished pulls, except those that are `wanted`. */
  async #dropDownloads(work: Pipeline["work"], name: string, wanted: readonly Digest[], signal: AbortSignal) {
    for (const target of await leasedDigests(this.#api, name, signal)) {
      const layers = await layersUnder(target, (digest) => this.#readDocument(digest, signal));
      for (const layer of layers) if (!wanted.includes(layer)) await work.dropBlob(layer);
    }
  }

  async #deliver(
    pipeline: Pipeline,
    request: PullRequest,
    { image, repository, target }: { image: ResolvedImage; repository: Repository; target: HandOver },
    signal: AbortSignal,
  ): Promise<PulledImage> {
    const local = { id: image.config.digest, digest: image.target.digest, size: compressedSize(image) };
    const before = await this.inspect(request.reference, signal);
    // These go first: each is a synced write, which would otherwise queue behind the layers.
    await Promise.all(
      [...image.indexes, image.manifest, image.config].map((each) => target.keepDocument(each, signal)),
    );
    const fetched = await pullLayers(pipeline, { image, repository, target, onProgress: request.onProgress }, signal);
    if (!fetched && before?.digest === local.digest) return { ...local, method: "present" };

    const recorded = await this.#cri.pullUnguarded(request, signal).catch((error: unknown) => {
      throw explainLastCall(error, request.reference);
    });
    // The tag may have moved since we resolved it. The runtime has then pulled the newer image.
    return recorded.id === local.id ? { ...local, method: "stream" } : { ...recorded, method: "runtime" };
  }

  #leaveToRuntime(request: PullRequest, why: string, signal: AbortSignal): Promise<PulledImage> {
    request.onNotice?.("PulledByRuntime", `the runtime pulls this image itself, because ${why}`);
    return this.#cri.pull(request, signal);
  }

  async #setup(maxAgeMs: number, signal: AbortSignal): Promise<Setup | NotUnderstood> {
    if (this.#known && performance.now() - this.#known.readAt < maxAgeMs) return this.#known.setup;
    const setup = await this.#readSetup(signal);
    this.#known = { setup, readAt: performance.now() };
    return setup;
  }

  /** Layers are staged inside the snapshotter's folder, the one place from which a rename is sure to reach it. */
  async #pipelineFor({ snapshotDir }: Setup): Promise<Pipeline> {
    const { workers, maxDiskPercent } = this.#engine;
    const directory = join(snapshotDir, "nodeimage");
    if (this.#pipeline?.work.directory !== directory) {
      const disk = new DiskGuard({ path: snapshotDir, maxPercent: maxDiskPercent });
      this.#pipeline = { work: new WorkArea(directory, workers), workers, disk };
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
    const config = await this.#readDocument(id, signal);
    return config && chainOfConfig(config);
  }

  #readDocument(digest: Digest, signal: AbortSignal): Promise<Buffer | undefined> {
    return unless("NotFound", buffer(this.#api.content.read(digest, signal)));
  }

  async #sweep(signal: AbortSignal): Promise<void> {
    const setup = await this.#setup(setupLifeMs, signal);
    if ("why" in setup) return;
    const { work } = await this.#pipelineFor(setup);
    await work.sweep(Date.now());
    const snapshots = this.#api.snapshots(snapshotter);
    for (const { name } of await snapshots.list([`name~="^${ownPrefix}"`], signal)) {
      const chainId = name.slice(ownPrefix.length);
      using lock = isDigest(chainId) ? work.tryLock("staging", chainId) : undefined;
      if (lock) await snapshots.remove(name, signal);
    }
    await sweepLeases(this.#api, (name) => work.tryLock("pull", digestOf(name)), signal);
  }
}

/** We have just read the image, so a runtime that cannot has other settings than we have. */
function explainLastCall(error: unknown, { host }: Reference): unknown {
  if (!(error instanceof PullError) || !["RegistryUnavailable", "Unauthorized", "NotFound"].includes(error.reason))
    return error;
  const setting = `the ca, skip_verify or server of ${host}/hosts.toml under containerd's registry config_path, or its proxy`;
  const message = `the layers are in place, but containerd cannot check the image itself: set ${setting}. ${error.message}`;
  return new PullError(error.reason, message, { recovery: error.recovery, cause: error });
}
