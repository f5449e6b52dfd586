// Both kinds of cache as one collection. An ImageCache's key is its name, and a NamespacedImageCache's is namespace/name.
import {
  cacheKindIn,
  imageCacheKind,
  namespacedImageCacheKind,
  type AnyImageCache,
  type NodeImage,
} from "../../api/v1alpha1/index.ts";
import { Cache, type ChangeHandler } from "../../kube/cache.ts";
import { parseKey } from "../../kube/resource.ts";
import type { Dependencies } from "../context.ts";
import { ownerNames, ownerOf } from "../rollout/requests.ts";

export function ownerOfCache(key: string): string {
  return ownerOf(cacheKindIn(parseKey(key).namespace), key);
}

/** The keys of the caches that have a request here. */
export function cacheKeys(nodeImage: NodeImage | undefined): string[] {
  return [imageCacheKind, namespacedImageCacheKind].flatMap((kind) => ownerNames(kind, nodeImage));
}

export class Caches {
  /** The caller runs these. */
  readonly parts: readonly [cluster: Cache<AnyImageCache>, namespaced: Cache<AnyImageCache>];

  constructor({ client, log, clock }: Dependencies) {
    this.parts = [
      new Cache<AnyImageCache>(client, imageCacheKind, { log, clock }),
      new Cache<AnyImageCache>(client, namespacedImageCacheKind, { log, clock }),
    ];
  }

  get(key: string): AnyImageCache | undefined {
    return this.parts[0].get(key) ?? this.parts[1].get(key);
  }

  list(): AnyImageCache[] {
    return this.parts.flatMap((part) => part.list());
  }

  remember(cache: AnyImageCache): void {
    this.parts[cache.metadata.namespace ? 1 : 0].remember(cache);
  }

  index(valuesOf: (cache: AnyImageCache) => Iterable<string>): (value: string) => AnyImageCache[] {
    const indexes = this.parts.map((part) => part.index(valuesOf));
    return (value) => indexes.flatMap((index) => index(value));
  }

  onChange(handler: ChangeHandler<AnyImageCache>): () => void {
    const ends = this.parts.map((part) => part.onChange(handler));
    return () => ends.forEach((end) => end());
  }

  async whenSynced(signal: AbortSignal): Promise<void> {
    await Promise.all(this.parts.map((part) => part.whenSynced(signal)));
  }
}
