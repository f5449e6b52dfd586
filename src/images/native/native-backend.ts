import { mkdir, readdir } from "node:fs/promises";
import { dirname } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { chainIds, type Digest } from "../../oci/digest.ts";
import type { DiskLimit } from "../../oci/disk-limit.ts";
import { describeSkipped, type Skipped } from "../../oci/layer/attributes.ts";
import { exists } from "../../linux/missing.ts";
import { PullError } from "../../oci/pull-error.ts";
import { canonicalName, type Reference } from "../../oci/reference.ts";
import { formatPlatform } from "../../oci/registry/platform.ts";
import type { ResolvedImage } from "../../oci/registry/repository.ts";
import {
  asPullErrors,
  type Engine,
  type ImageBackend,
  type ListedImage,
  type LocalImage,
  type PulledImage,
  type PullRequest,
  type Removal,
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

type Parts = Pick<records.ImageParts, "id" | "blobs" | "layers">;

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
  /** What each manifest is made of, by its digest, as of the last list. */
  #listed = new Map<Digest, Parts>();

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
    return asPullErrors(signal, async () => {
      const image = (await this.#find(reference))?.image;
      if (image && reference.digest) {
        // The image is there even if the disk is too full to note that.
        await records
          .keepDigestName(this.#layout, canonicalName(reference), signal)
          .catch((err: unknown) => this.#engine.log.warn({ err }, "cannot name an image by its digest"));
      }
      return image;
    });
  }

  pull(request: PullRequest, signal: AbortSignal): Promise<PulledImage> {
    return asPullErrors(signal, async () => {
      const { registries, platform, workers } = this.#engine;
      const layout = this.#layout;
      const repository = registries.repository(request.reference, request.credentials);
      const image = await repository.resolve(platform, signal, (digest) => records.readDocument(layout, digest));
      const owner = pullOwner(request.reference);
      const parts = partsOf(image);
      const earlier = await records.readHold(layout, owner);
      const superseded = earlier !== undefined && earlier.id !== parts.id;
      if (superseded) await this.#dropDownloads(earlier, parts.blobs);
      {
        using _lock = await layout.lock(signal);
        await records.writeHold(layout, { owner, ...parts, expires: Date.now() + keepUnfinishedMs });
      }
      try {
        const layers = { image, repository, target: layerTarget(layout, workers), onProgress: request.onProgress };
        const fetched = await pullLayers(this.#pipeline, layers, signal);
        const naming = await this.#record(request.reference, image, signal);
        await records.removeHold(layout, owner);
        if (naming === "moved" || superseded) await this.#collect(signal);
        const skipped = describeSkipped((await readLayers(layout, parts.layers)).map((layer) => layer.skipped));
        if (skipped) request.onNotice?.("UnpackedWithoutRoot", `without root, these were skipped: ${skipped}`);
        const method = fetched || naming !== "unchanged" ? "stream" : "present";
        return { id: image.config.digest, digest: image.target.digest, size: compressedSize(image), method };
      } catch (error) {
        if (signal.aborted || isWorthResuming(error)) throw error;
        await records.removeHold(layout, owner);
        await this.#collect(signal);
        throw error;
      }
    });
  }

  head(
    { reference, credentials }: Pick<PullRequest, "reference" | "credentials">,
    signal: AbortSignal,
  ): Promise<Digest> {
    return this.#engine.registries.repository(reference, credentials).head(signal);
  }

  list(signal: AbortSignal): Promise<ListedImage[]> {
    return asPullErrors(signal, async () => {
      const listed = new Map<Digest, Parts>();
      const names = new Map<Digest, string[]>();
      for (const entry of await this.#entries()) {
        const parts = this.#listed.get(entry.digest) ?? (await records.readParts(this.#layout, entry));
        if (!parts) continue;
        const { id, blobs, layers } = parts;
        listed.set(entry.digest, { id, blobs, layers });
        names.set(id, [...(names.get(id) ?? []), ...records.namesOf(entry)]);
      }
      this.#listed = listed;
      return [...names].map(([id, all]) => ({ id, names: [...new Set(all)], pinned: false }));
    });
  }

  damaged(ids: ReadonlySet<string>, signal: AbortSignal): Promise<string[]> {
    return asPullErrors(signal, async () => {
      const damaged: string[] = [];
      const sound = new Set<Digest>();
      for (const { id, blobs, layers } of this.#listed.values()) {
        if (!ids.has(id)) continue;
        if (!(await this.#isWhole({ blobs, layers: layers.filter((layer) => !sound.has(layer)) }))) damaged.push(id);
        else for (const layer of layers) sound.add(layer);
      }
      return damaged;
    });
  }

  remove({ id, names }: Removal, signal: AbortSignal): Promise<boolean> {
    return asPullErrors(signal, async () => {
      const layout = this.#layout;
      {
        using _lock = await layout.lock(signal);
        if ((await records.readHolds(layout)).some((hold) => hold.use && hold.id === id)) return false;
        // A tag may have moved to another image meanwhile.
        const own = (await this.list(signal)).find((image) => image.id === id)?.names ?? [];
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

  /** Removes an unfinished pull's partial blobs, except those that are `wanted` or that another pull holds. */
  async #dropDownloads(hold: records.Hold, wanted: readonly Digest[] = []): Promise<void> {
    const others = (await records.readHolds(this.#layout)).filter(({ owner }) => owner !== hold.owner);
    const kept = new Set([...wanted, ...others.flatMap(({ blobs }) => blobs)]);
    for (const blob of hold.blobs) if (!kept.has(blob)) await this.#pipeline.work.dropBlob(blob);
  }

  #collect(signal: AbortSignal): Promise<void> {
    return collectGarbage(this.#layout, this.#engine.workers, Date.now(), signal);
  }

  async #find(reference: Reference): Promise<{ image: LocalImage; parts: records.ImageParts } | undefined> {
    const layout = this.#layout;
    const name = canonicalName(reference);
    for (const entry of await this.#entries()) {
      if (!records.namesOf(entry).includes(name)) continue;
      const parts = await records.readParts(layout, entry);
      if (!parts || !(await this.#isWhole(parts))) continue;
      const digest = reference.digest ?? entry.annotations["dev.nodeimage.digest"];
      return { image: { id: parts.id, digest, size: parts.size }, parts };
    }
    return undefined;
  }

  async #entries(): Promise<records.IndexEntry[]> {
    const platform = formatPlatform(this.#engine.platform);
    const index = await records.readIndex(this.#layout);
    return index.filter(({ annotations }) => annotations["dev.nodeimage.platform"] === platform);
  }

  async #isWhole({ blobs, layers }: Pick<records.ImageParts, "blobs" | "layers">): Promise<boolean> {
    const found = await Promise.all([
      ...blobs.map((digest) => exists(this.#layout.blob(digest))),
      ...layers.map((chainId) => hasLayer(this.#layout, chainId)),
    ]);
    return found.every(Boolean);
  }

  /** Gives the image its name, which is what makes it visible. */
  async #record(
    reference: Reference,
    image: ResolvedImage,
    signal: AbortSignal,
  ): Promise<"new" | "moved" | "unchanged"> {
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
    if (index.some((other) => isDeepStrictEqual(other, entry))) return "unchanged";
    const others = index.filter((other) => other.annotations[records.nameAnnotation] !== name);
    await records.writeIndex(layout, [...others, entry]);
    return others.length < index.length ? "moved" : "new";
  }
}

function pullOwner(reference: Reference): string {
  return `pull/${canonicalName(reference)}`;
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
