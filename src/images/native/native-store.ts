import { mkdir, readdir } from "node:fs/promises";
import type { Digest } from "../../oci/digest.ts";
import type { DiskLimit } from "../../oci/disk-limit.ts";
import { describeSkipped, type Skipped } from "../../oci/layer/attributes.ts";
import { canonicalName, type Reference } from "../../oci/reference.ts";
import type { ResolvedImage } from "../../oci/registry/repository.ts";
import type { Engine } from "../engine.ts";
import { DiskGuard } from "../pipeline/disk-guard.ts";
import { localImageOf, type Pipeline } from "../pipeline/pipeline.ts";
import { Sweeper } from "../pipeline/sweeper.ts";
import { keepUnfinishedMs, WorkArea } from "../pipeline/work-area.ts";
import type { LocalImage, PullRequest } from "../pull.ts";
import {
  asPullErrors,
  type BlobStore,
  type Delivery,
  type Destination,
  type Footprint,
  type ImageUsers,
  type Intake,
  type ListedImage,
  type Removal,
} from "../store.ts";
import { Catalog, partsOf, type StoredImage } from "./catalog.ts";
import { collectGarbage } from "./collect.ts";
import { footprintOf } from "./footprint.ts";
import { layerTarget, readLayers } from "./layer-store.ts";
import { Layout } from "./layout.ts";
import { PodHolds } from "./pod-holds.ts";
import * as records from "./records.ts";

/** Keeps images in a directory: an OCI layout, with each layer unpacked beside it. Processes can share one. */
export class NativeStore implements Destination {
  readonly name = "native";
  readonly holds: PodHolds;
  readonly #engine: Engine;
  readonly #layout: Layout;
  readonly #catalog: Catalog;
  readonly #pipeline: Pipeline;
  readonly #sweeper: Sweeper;

  static async open(dataDir: string, engine: Engine): Promise<NativeStore> {
    const layout = new Layout(dataDir);
    const work = new WorkArea(layout.path("work"), engine.workers);
    await layout.create();
    await work.create();
    return new NativeStore(layout, work, engine);
  }

  private constructor(layout: Layout, work: WorkArea, engine: Engine) {
    this.#engine = engine;
    this.#layout = layout;
    this.#catalog = new Catalog(layout, engine.platform);
    this.holds = new PodHolds(layout, this.#catalog, (signal) => this.#collect(signal));
    const disk = new DiskGuard({ path: layout.root, maxPercent: engine.maxDiskPercent });
    this.#pipeline = { work, workers: engine.workers, disk, keepsPageCache: engine.keepsPageCache };
    this.#sweeper = new Sweeper(async (signal) => {
      await work.sweep(Date.now());
      await this.#collect(signal);
    }, engine.log);
  }

  inspect(reference: Reference, signal: AbortSignal): Promise<LocalImage | undefined> {
    return asPullErrors(signal, async () => {
      const image = (await this.#catalog.find(reference))?.image;
      if (image && reference.digest) {
        // The image is there even if the disk is too full to note that.
        await records
          .keepDigestName(this.#layout, canonicalName(reference), signal)
          .catch((err: unknown) => this.#engine.log.warn({ err }, "cannot name an image by its digest"));
      }
      return image;
    });
  }

  /** There is no runtime whose settings to follow. */
  async routes(): Promise<undefined> {
    return undefined;
  }

  async intake(request: PullRequest): Promise<Intake> {
    return {
      routes: undefined,
      resolving: { cached: (digest) => records.readDocument(this.#layout, digest) },
      pipeline: this.#pipeline,
      begin: (image, signal) => this.#begin(request, image, signal),
    };
  }

  async blobs(): Promise<BlobStore> {
    const { work } = this.#pipeline;
    return { path: (digest) => this.#layout.blob(digest), partialPath: (digest) => work.path("ingest", digest) };
  }

  list(signal: AbortSignal): Promise<ListedImage[]> {
    return asPullErrors(signal, () => this.#catalog.list());
  }

  damaged(ids: ReadonlySet<string>, signal: AbortSignal): Promise<string[]> {
    return asPullErrors(signal, () => this.#catalog.damaged(ids));
  }

  inUse(signal: AbortSignal): Promise<ImageUsers> {
    return asPullErrors(signal, async () => {
      const uses = (await records.readHolds(this.#layout)).filter(({ use }) => use);
      const byImage = [...Map.groupBy(uses, ({ id }) => id)];
      return new Map(byImage.map(([id, holds]) => [id, new Set(holds.map(({ use }) => `PodUID/${use?.pod}`))]));
    });
  }

  footprint(id: string, signal: AbortSignal): Promise<Footprint> {
    return asPullErrors(signal, () => footprintOf(this.#layout, this.#catalog.partsOf(id), signal));
  }

  remove({ id, names }: Removal, signal: AbortSignal): Promise<boolean> {
    return asPullErrors(signal, async () => {
      const layout = this.#layout;
      {
        using _lock = await layout.lock(signal);
        if ((await this.inUse(signal)).has(id)) return false;
        // A tag may have moved to another image meanwhile.
        const own = (await this.#catalog.list()).find((image) => image.id === id)?.names ?? [];
        const going = names.filter((name) => own.includes(name));
        await records.writeIndex(layout, records.withoutNames(await records.readIndex(layout), going));
      }
      await this.#collect(signal);
      return true;
    });
  }

  abandon(reference: Reference, signal: AbortSignal): Promise<void> {
    return asPullErrors(signal, async () => {
      const hold = await records.readHold(this.#layout, pullOwner(reference));
      if (!hold) return;
      await this.#dropDownloads(hold);
      await records.removeHold(this.#layout, hold.owner);
      await this.#collect(signal);
    });
  }

  /** Undefined if the image is not whole. */
  async open(reference: Reference): Promise<StoredImage | undefined> {
    const found = await this.#catalog.find(reference);
    if (!found) return undefined;
    return { ...found.image, config: found.parts.config, layers: await readLayers(this.#layout, found.parts.layers) };
  }

  /** Copies an image's tree into a directory that is empty or new. A failure leaves it empty. */
  async flatten(
    { layers }: Pick<StoredImage, "layers">,
    destination: string,
    signal: AbortSignal,
    maxPercent = this.#engine.maxDiskPercent,
  ): Promise<Skipped> {
    const { workers } = this.#engine;
    await mkdir(destination, { recursive: true });
    if ((await readdir(destination)).length > 0) throw new Error(`${destination} is not empty`);
    try {
      return await workers.run("flatten", { layers, destination, maxPercent }, { signal });
    } catch (error) {
      await workers.run("empty", { path: destination });
      throw error;
    }
  }

  async diskLimit(): Promise<DiskLimit> {
    return this.#pipeline.disk.limit;
  }

  close(): Promise<void> {
    return this.#sweeper.close();
  }

  /** A hold keeps the image's parts from being collected until it has its name. */
  async #begin({ reference, onNotice }: PullRequest, image: ResolvedImage, signal: AbortSignal): Promise<Delivery> {
    const layout = this.#layout;
    const owner = pullOwner(reference);
    const parts = partsOf(image);
    const earlier = await records.readHold(layout, owner);
    const superseded = earlier !== undefined && earlier.id !== parts.id;
    if (superseded) await this.#dropDownloads(earlier, parts.blobs);
    using _lock = await layout.lock(signal);
    await records.writeHold(layout, { owner, ...parts, expires: Date.now() + keepUnfinishedMs });
    return {
      target: layerTarget(layout, this.#engine.workers),
      commit: async (fetched, stop) => {
        const naming = await this.#catalog.name(reference, image, stop);
        await records.removeHold(layout, owner);
        if (naming === "moved" || superseded) await this.#collect(stop);
        const skipped = describeSkipped((await readLayers(layout, parts.layers)).map((layer) => layer.skipped));
        if (skipped) onNotice?.("UnpackedWithoutRoot", `without root, these were skipped: ${skipped}`);
        return { ...localImageOf(image), method: fetched || naming !== "unchanged" ? "stream" : "present" };
      },
      discard: async (stop) => {
        await records.removeHold(layout, owner);
        await this.#collect(stop);
      },
      [Symbol.dispose]() {},
    };
  }

  /** Removes an unfinished pull's partial blobs, except those that are `wanted` or that another pull holds. */
  async #dropDownloads(hold: records.Hold, wanted: readonly Digest[] = []): Promise<void> {
    const others = (await records.readHolds(this.#layout)).filter(({ owner }) => owner !== hold.owner);
    const kept = new Set([...wanted, ...others.flatMap(({ blobs }) => blobs)]);
    for (const blob of hold.blobs) if (!kept.has(blob)) await this.#pipeline.work.dropBlob(blob);
  }

  #collect(signal: AbortSignal): Promise<void> {
    return collectGarbage(this.#layout, this.#engine.workers, Date.now(), signal);
  }
}

function pullOwner(reference: Reference): string {
  return `pull/${canonicalName(reference)}`;
}
