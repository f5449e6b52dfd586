// How much of a node's limits one `nodeimage warm` takes at a time. Everything here is pure.
import { imageCacheLimits, namespaceLimitDefaults, nodeImageLimits } from "../../api/v1alpha1/index.ts";

/**
 * For the caches of one namespace, or for ImageCaches. It is at most half of the default limits, which leaves room for
 * lasting caches, and for the requests of deleted ones that the controller has yet to withdraw.
 */
export function shareOf(namespace: string | undefined): { caches: number; images: number } {
  const { maxCachesPerNode, maxEntriesPerNode } = namespaceLimitDefaults;
  return namespace
    ? { caches: maxCachesPerNode / 2, images: maxEntriesPerNode / 2 }
    : { caches: nodeImageLimits.requests / 2, images: imageCacheLimits.images };
}

/** Whether these caches of one namespace may exist together. */
export function fitTogether(namespace: string | undefined, caches: readonly { images: readonly string[] }[]): boolean {
  const share = shareOf(namespace);
  return caches.length <= share.caches && caches.flatMap(({ images }) => images).length <= share.images;
}
