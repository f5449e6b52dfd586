// Reading a NodeImage's `spec.requests`. Everything here is pure.
import { fingerprint } from "./names.ts";
import { nodeImageLimits, type ImageRequest, type NodeImage, type NodeImageSpec } from "./node-image.ts";

/** The place of an image's line in `status.imageStatuses`. */
export interface ImageName {
  readonly repository: string;
  readonly tag: string;
}

/** Why a node cannot take a request: see `entryLimitProblem`. */
export const entryLimitExceeded = "EntryLimitExceeded";

/** Cuts any text, so that a malformed name has a line to fail in. */
export function splitImage(image: string): ImageName {
  const at = image.includes("@") ? image.indexOf("@") : image.length;
  const colon = image.slice(0, at).lastIndexOf(":");
  if (colon > image.slice(0, at).lastIndexOf("/")) {
    return { repository: image.slice(0, colon), tag: image.slice(colon + 1) };
  }
  const digest = image.slice(at);
  // Without its @, a digest that lacks the colon would pass for a tag.
  return { repository: image.slice(0, at), tag: digest.includes(":") ? digest.slice(1) : digest || "latest" };
}

/** Equal for equal requests, whatever the order of their fields, and whether an unset one is null or absent. */
export function requestHash(request: ImageRequest): string {
  const text = JSON.stringify(request, (_key, value: unknown) => {
    if (typeof value !== "object" || value === null || Array.isArray(value)) return value ?? undefined;
    return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
  });
  return fingerprint(text);
}

/** Whether two requests ask for the same, wherever their layers are to come from, and whatever came before. */
export function asksTheSame(a: ImageRequest, b: ImageRequest): boolean {
  const ofTheNode = { sources: undefined, earlierImages: undefined };
  return requestHash({ ...a, ...ofTheNode }) === requestHash({ ...b, ...ofTheNode });
}

export function findRequest(nodeImage: NodeImage | undefined, owner: string): ImageRequest | undefined {
  return nodeImage?.spec?.requests?.find((request) => request.owner === owner);
}

/** Why this node cannot take `request`, in place of its owner's present one; else undefined. */
export function entryLimitProblem(spec: NodeImageSpec | undefined, request: ImageRequest): string | undefined {
  const others = (spec?.requests ?? []).filter(({ owner }) => owner !== request.owner);
  const tenantProblem = tenantLimitProblem(others, request);
  if (tenantProblem) return tenantProblem;
  if (others.length >= nodeImageLimits.requests) {
    return `the node already has the requests of ${others.length} owners, which is its limit; delete or merge some`;
  }
  const lists = Object.values(spec?.images ?? {}).map(({ tags }) => tags);
  const total = lists.reduce((sum, { length }) => sum + length, entryCount([...others, request]));
  if (total <= nodeImageLimits.tags) return undefined;
  return `the node would have ${total} entries, and takes at most ${nodeImageLimits.tags}; ask it for fewer images`;
}

function tenantLimitProblem(others: readonly ImageRequest[], request: ImageRequest): string | undefined {
  if (!request.tenant) return undefined;
  const { namespace, maxEntries, maxRequests } = request.tenant;
  const tenants = [...others.filter(({ tenant }) => tenant), request];
  const own = tenants.filter(({ tenant }) => tenant?.namespace === namespace);
  const over = (count: number, what: string, limit: number, field: string) =>
    `the namespace ${namespace} would have ${count} ${what} on the node, and may have ${limit}; use fewer, or ask for a higher ${field} in an ImageCachePolicy`;
  if (own.length > maxRequests) return over(own.length, "caches", maxRequests, "maxCachesPerNode");
  if (entryCount(own) > maxEntries) return over(entryCount(own), "entries", maxEntries, "maxEntriesPerNode");
  const { tenantRequests, tenantTags } = nodeImageLimits;
  if (tenants.length <= tenantRequests && entryCount(tenants) <= tenantTags) return undefined;
  return `the node takes at most ${tenantRequests} caches and ${tenantTags} entries from all namespaces together`;
}

function entryCount(requests: readonly ImageRequest[]): number {
  return requests.reduce((sum, { images, earlierImages = [] }) => sum + images.length + earlierImages.length, 0);
}
