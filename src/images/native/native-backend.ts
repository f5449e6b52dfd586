import { mkdir, readdir } from "node:fs/promises";
import { dirname } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { chainIds } from "../../oci/digest.ts";
import type { DiskLimit } from "../../oci/linux/disk-limit.ts";
import { describeSkipped, type Skipped } from "../../oci/layer/attributes.ts";
import { exists } from "../../oci/linux/missing.ts";
import { PullError } from "../../oci/pull-error.ts";
import { canonicalName, repositoryName, type Reference } from "../../oci/reference.ts";
import { formatPlatform } from "../../oci/registry/platform.ts";
import type { ResolvedImage } from "../../oci/registry/repository.ts";
import {
  asPullErrors,
  type Engine,
  type ImageBackend,
  type LocalImage,
  type PulledImage,
  type PullRequest,
} from "../backend.ts";
import { DiskGuard } from "../pipeline/disk-guard.ts";
import { compressedSize, isWorthResuming, pullLayers, type Pipeline } from "../pipeline/pipeline.ts";
import { Sweeper } from "../pipeline/sweeper.ts";
import { keepUnfinishedMs, WorkArea } from "../pipeline/work-area.ts";
import { collectGarbage } from "./collect.ts";
import { hasLayer, layerTarget, readLayers, type StoredLayer } from "./layer-store.ts";
import { Layout } from "./layout.ts";
import * as records from "./records.ts";

export interface StoredImage extends LocalImage {
  /** The image's config, as the registry gave it. */
  readonly config: Buffer;
  /** Topmost first. */
  readonly layers: readonly StoredLayer[];
}

/** One container of one pod. */
export interface Holder {
  /** The pod's UID. */
  readonly pod: string;
  readonly container: string;
}

/** Keeps images in a directory: an OCI layout, with each layer unpacked beside it. Processes can share one. */
export class NativeBackend implements ImageBackend {
  readonly name = "native";
  readonly #engine: Engine;
  readonly #layout: Layout;
  readonly #pipeline: Pipeline;
  readonly #sweeper: Sweeper;

  static async open(dataDir: string, engine: Engine): Promise<NativeBackend> {
    const layout = new Layout(dataDir);
    const work = new WorkArea(layout.path("work"), engine.workers);
    await layout.create();
    await work.create();
    return new NativeBackend(layout, work, engine);
  }

  private constructor(layout: Layout, work: WorkArea, engine: Engine) {
    this.#engine = engine;
    this.#layout = layout;
    const disk = new DiskGuard({ path: layout.root, maxPercent: engine.maxDiskPercent });
    this.#pipeline = { work, workers: engine.workers, disk };
    this.#sweeper = new Sweeper(async (signal) => {
      await work.sweep(Date.now());
      await this.#collect(signal);
    }, engine.log);
  }

  inspect(reference: Reference, signal: AbortSignal): Promise<LocalImage | undefined> {
    return asPullErrors(signal, async () => (await this.#find(reference))?.image);
  }

  pull(request: PullRequest, signal: AbortSignal): Promise<PulledImage> {
    return asPullErrors(signal, async () => {
      const { registries, platform, workers } = this.#engine;
      const layout = this.#layout;
      const repository = registries.repository(request.reference, request.credentials);
      const image = await repository.resolve(platform, signal, (digest) => records.readDocument(layout, digest));
      const owner = `pull/${canonicalName(request.reference)}`;
      const parts = partsOf(image);
      {
        using _lock = await layout.lock(signal);
        await records.writeHold(layout, { owner, ...parts, expires: Date.now() + keepUnfinishedMs });
      }
      try {
        const layers = { image, repository, target: layerTarget(layout, workers), onProgress: request.onProgress };
        const fetched = await pullLayers(this.#pipeline, layers, signal);
        const isNew = await this.#record(request.reference, image, signal);
        await records.removeHold(layout, owner);
        const skipped = describeSkipped((await readLayers(layout, parts.layers)).map((layer) => layer.skipped));
        if (skipped) request.onNotice?.("UnpackedWithoutRoot", `without root, these were skipped: ${skipped}`);
        const method = fetched || isNew ? "stream" : "present";
        return { id: image.config.digest, digest: image.target.digest, size: compressedSize(image), method };
      } catch (error) {
        if (signal.aborted || isWorthResuming(error)) throw error;
        await records.removeHold(layout, owner);
        await this.#collect(signal);
        throw error;
      }
    });
  }

  /** What it takes to run an image. Undefined if it is not whole. */
  async open(reference: Reference): Promise<StoredImage | undefined> {
    const found = await this.#find(reference);
    if (!found) return undefined;
    return { ...found.image, config: found.parts.config, layers: await readLayers(this.#layout, found.parts.layers) };
  }

  /**
   * Opens the image that has this name now, and keeps it whole until `release`: through restarts, a tag that moves
   * and any reclaim policy. It replaces the container's earlier hold. Undefined, with no change, if there is no image.
   */
  hold(holder: Holder, reference: Reference, signal: AbortSignal): Promise<StoredImage | undefined> {
    return asPullErrors(signal, async () => {
      using _lock = await this.#layout.lock(signal);
      const found = await this.#find(reference);
      if (!found) return undefined;
      const { id, blobs, layers, size } = found.parts;
      const use = { pod: holder.pod, digest: found.image.digest, size };
      await records.writeHold(this.#layout, { owner: ownerOf(holder), id, blobs, layers, use });
      return await this.held(holder);
    });
  }

  /** The image that a container holds, whatever its name means now. Undefined if there is none, or it is damaged. */
  async held(holder: Holder): Promise<StoredImage | undefined> {
    const hold = await records.readHold(this.#layout, ownerOf(holder));
    const config = hold && (await records.readDocument(this.#layout, hold.id));
    if (!hold?.use || !config || !(await this.#isWhole(hold))) return undefined;
    const { digest, size } = hold.use;
    return { id: hold.id, digest, size, config, layers: await readLayers(this.#layout, hold.layers) };
  }

  /** The UIDs of the pods that hold an image. After a restart, release those that are gone. */
  async holdingPods(): Promise<string[]> {
    return [...new Set((await records.readHolds(this.#layout)).flatMap(({ use }) => use?.pod ?? []))];
  }

  /** Ends the holds of all of a pod's containers, if it has any, and frees what only they kept. */
  release(pod: string, signal: AbortSignal): Promise<void> {
    return asPullErrors(signal, async () => {
      const holds = (await records.readHolds(this.#layout)).filter(({ use }) => use?.pod === pod);
      for (const { owner } of holds) await records.removeHold(this.#layout, owner);
      if (holds.length > 0) await this.#collect(signal);
    });
  }

  /** Copies an image's tree into a directory that is empty or new. A failure leaves it empty. */
  async flatten({ layers }: Pick<StoredImage, "layers">, destination: string, signal: AbortSignal): Promise<Skipped> {
    const { workers } = this.#engine;
    await mkdir(destination, { recursive: true });
    if ((await readdir(destination)).length > 0) throw new Error(`${destination} is not empty`);
    try {
      return await workers.run("flatten", { layers, destination }, { signal });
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

  #collect(signal: AbortSignal): Promise<void> {
    return collectGarbage(this.#layout, this.#engine.workers, Date.now(), signal);
  }

  async #find(reference: Reference): Promise<{ image: LocalImage; parts: records.ImageParts } | undefined> {
    const layout = this.#layout;
    for (const entry of await records.readIndex(layout)) {
      if (!this.#answersTo(entry, reference)) continue;
      const parts = await records.readParts(layout, entry);
      if (!parts || !(await this.#isWhole(parts))) continue;
      const digest = reference.digest ?? entry.annotations["dev.nodeimage.digest"];
      return { image: { id: parts.id, digest, size: parts.size }, parts };
    }
    return undefined;
  }

  /** As in a runtime, an image that was pulled by tag also answers to its digest. */
  #answersTo({ annotations, digest }: records.IndexEntry, reference: Reference): boolean {
    if (annotations["dev.nodeimage.platform"] !== formatPlatform(this.#engine.platform)) return false;
    const name = annotations[records.nameAnnotation];
    if (!reference.digest) return name === canonicalName(reference);
    const sameRepository = name.replace(/@.*|:[^:/]*$/, "") === repositoryName(reference);
    return sameRepository && [annotations["dev.nodeimage.digest"], digest].includes(reference.digest);
  }

  async #isWhole({ blobs, layers }: Pick<records.ImageParts, "blobs" | "layers">): Promise<boolean> {
    const found = await Promise.all([
      ...blobs.map((digest) => exists(this.#layout.blob(digest))),
      ...layers.map((chainId) => hasLayer(this.#layout, chainId)),
    ]);
    return found.every(Boolean);
  }

  /** Gives the image its name, which is what makes it visible. False if it had that name already. */
  async #record(reference: Reference, image: ResolvedImage, signal: AbortSignal): Promise<boolean> {
    const layout = this.#layout;
    await Promise.all(
      [...image.indexes, image.manifest, image.config].map(async ({ digest, bytes }) => {
        if (await records.readDocument(layout, digest)) return;
        await mkdir(dirname(layout.blob(digest)), { recursive: true });
        await layout.write(layout.blob(digest), bytes);
      }),
    );
    const { mediaType, digest, size } = image.manifest;
    const name = canonicalName(reference);
    const annotations = {
      [records.nameAnnotation]: name,
      "dev.nodeimage.digest": image.target.digest,
      "dev.nodeimage.platform": formatPlatform(this.#engine.platform),
    };
    const entry = { mediaType, digest, size, annotations };

    using _lock = await layout.lock(signal);
    if (!(await this.#isWhole(partsOf(image))))
      throw new PullError("PullFailed", "part of the image was removed meanwhile");
    const index = await records.readIndex(layout);
    if (index.some((other) => isDeepStrictEqual(other, entry))) return false;
    await records.writeIndex(layout, [
      ...index.filter((other) => other.annotations[records.nameAnnotation] !== name),
      entry,
    ]);
    return true;
  }
}

function ownerOf({ pod, container }: Holder): string {
  return `pod/${pod}/${container}`;
}

function partsOf({ indexes, manifest, config, layers }: ResolvedImage) {
  return {
    id: config.digest,
    blobs: [...indexes, manifest, config, ...layers].map(({ digest }) => digest),
    layers: chainIds(layers.map(({ diffId }) => diffId)),
  };
}
