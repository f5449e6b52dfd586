import { mkdir } from "node:fs/promises";
import { dirname } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { exists } from "../../linux/missing.ts";
import { artifactOrigin } from "../../oci/artifact/local-image.ts";
import type { Digest } from "../../oci/digest.ts";
import { PullError } from "../../oci/pull-error.ts";
import { canonicalName, type Reference } from "../../oci/reference.ts";
import { formatPlatform } from "../../oci/registry/platform.ts";
import type { Platform, ResolvedImage } from "../../oci/registry/repository.ts";
import { chainOfConfig, documentsOf } from "../image-config.ts";
import type { LocalImage } from "../pull.ts";
import type { ListedImage } from "../store.ts";
import { hasLayer, type StoredLayer } from "./layer-store.ts";
import type { Layout } from "./layout.ts";
import * as records from "./records.ts";

/** What it takes to run an image. */
export interface StoredImage extends LocalImage {
  /** The image's config, as the registry gave it. */
  readonly config: Buffer;
  /** Topmost first. */
  readonly layers: readonly StoredLayer[];
}

type Parts = Pick<records.ImageParts, "id" | "blobs" | "layers">;

/** The store's named images for one platform, and whether each is whole. */
export class Catalog {
  readonly #layout: Layout;
  readonly #platform: string;
  /** What each manifest is made of, by its digest, as of the last list. */
  #listed = new Map<Digest, Parts & { size: number }>();

  constructor(layout: Layout, platform: Platform) {
    this.#layout = layout;
    this.#platform = formatPlatform(platform);
  }

  /** Undefined if no whole image has this name. */
  async find(reference: Reference): Promise<{ image: LocalImage; parts: records.ImageParts } | undefined> {
    const name = canonicalName(reference);
    for (const entry of await this.#entries()) {
      if (!records.namesOf(entry).includes(name)) continue;
      const parts = await records.readParts(this.#layout, entry);
      if (!parts || !(await this.isWhole(parts))) continue;
      const digest = reference.digest ?? entry.annotations["dev.nodeimage.digest"];
      const origin = artifactOrigin(parts.config);
      const image = { id: parts.id, digest, size: origin?.size ?? parts.size };
      return { image: origin ? { ...image, artifact: true } : image, parts };
    }
    return undefined;
  }

  async list(): Promise<ListedImage[]> {
    const listed = new Map<Digest, Parts & { size: number }>();
    const images = new Map<Digest, ListedImage>();
    for (const entry of await this.#entries()) {
      const parts = this.#listed.get(entry.digest) ?? (await records.readParts(this.#layout, entry));
      if (!parts) continue;
      const { id, blobs, layers, size } = parts;
      listed.set(entry.digest, { id, blobs, layers, size });
      const names = [...new Set([...(images.get(id)?.names ?? []), ...records.namesOf(entry)])];
      images.set(id, { id, names, pinned: false, size });
    }
    this.#listed = listed;
    return [...images.values()];
  }

  /** As of the last list. */
  partsOf(id: string): Omit<Parts, "id"> {
    const all = [...this.#listed.values()].filter((parts) => parts.id === id);
    return { blobs: all.flatMap(({ blobs }) => blobs), layers: all[0]?.layers ?? [] };
  }

  /** Those of these listed images that have lost a part. */
  async damaged(ids: ReadonlySet<string>): Promise<string[]> {
    const damaged: string[] = [];
    const sound = new Set<Digest>();
    for (const { id, blobs, layers } of this.#listed.values()) {
      if (!ids.has(id)) continue;
      if (!(await this.isWhole({ blobs, layers: layers.filter((layer) => !sound.has(layer)) }))) damaged.push(id);
      else for (const layer of layers) sound.add(layer);
    }
    return damaged;
  }

  async isWhole({ blobs, layers }: Pick<Parts, "blobs" | "layers">): Promise<boolean> {
    const found = await Promise.all([
      ...blobs.map((digest) => exists(this.#layout.blob(digest))),
      ...layers.map((chainId) => hasLayer(this.#layout, chainId)),
    ]);
    return found.every(Boolean);
  }

  /** Gives a pulled image its name, which is what makes it visible. */
  async name(reference: Reference, image: ResolvedImage, signal: AbortSignal): Promise<"new" | "moved" | "unchanged"> {
    const layout = this.#layout;
    await Promise.all(
      documentsOf(image).map(async ({ digest, bytes }) => {
        if (await records.readDocument(layout, digest)) return;
        await mkdir(dirname(layout.blob(digest)), { recursive: true });
        await layout.write(layout.blob(digest), bytes);
      }),
    );
    const { mediaType, digest, size } = image.artifact?.manifest ?? image.manifest;
    const name = canonicalName(reference);
    const annotations = {
      [records.nameAnnotation]: name,
      "dev.nodeimage.digest": image.target.digest,
      "dev.nodeimage.platform": this.#platform,
    };
    const entry = { mediaType, digest, size, annotations };

    using _lock = await layout.lock(signal);
    if (!(await this.isWhole(partsOf(image))))
      throw new PullError("PullFailed", "part of the image was removed meanwhile");
    const index = await records.readIndex(layout);
    if (index.some((other) => isDeepStrictEqual(other, entry))) return "unchanged";
    const others = index.filter((other) => other.annotations[records.nameAnnotation] !== name);
    await records.writeIndex(layout, [...others, entry]);
    return others.length < index.length ? "moved" : "new";
  }

  async #entries(): Promise<records.IndexEntry[]> {
    const index = await records.readIndex(this.#layout);
    return index.filter(({ annotations }) => annotations["dev.nodeimage.platform"] === this.#platform);
  }
}

export function partsOf(image: ResolvedImage): Parts {
  return {
    id: image.config.digest,
    blobs: [...documentsOf(image), ...image.layers].map(({ digest }) => digest),
    layers: chainOfConfig(image.config.bytes),
  };
}
