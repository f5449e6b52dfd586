// Which earlier images a node keeps for a rollback. The node's own request is the record, so this is pure.
import { entryLimitProblem, findRequest, type ImageRequest, type NodeImage } from "../../api/v1alpha1/index.ts";
import { earlierEntries, requestEntries, type Entry } from "../../entries/entry.ts";
import { hasSucceeded, reportsOf } from "../../entries/reports.ts";
import type { Node } from "../../kube/builtin.ts";
import { canonicalName, parseReference, repositoryOf } from "../../oci/reference.ts";
import { couldRunOn } from "../rollout/placement.ts";
import type { Target } from "./target.ts";

export type IsAdrift = (image: string) => boolean;

/**
 * Tells the images whose workload may only be passing through a bad state: it fits no node, or does not exist. A cache
 * with a history keeps them.
 */
export function adriftIn({ spec, request, groups, problems }: Target, chosen: readonly Node[]): IsAdrift {
  if (!spec.revisionHistoryLimit || !spec.workloads?.length) return () => false;
  const fitting = groups.filter(({ placement }) => chosen.some((node) => couldRunOn(placement, node)));
  const placed = repositoriesOf([...(spec.images ?? []), ...fitting.flatMap(({ images }) => images)]);
  const known = repositoriesOf(request.images);
  const isOneMissing = problems.some(({ reason }) => reason === "WorkloadNotFound");
  return (image) => {
    const repository = repositoryOf(nameOf(image));
    return !placed.has(repository) && (isOneMissing || known.has(repository));
  };
}

/**
 * `wanted` with the node's earlier images, newest first. An image that never arrived takes no place, so a mistyped tag
 * or repository costs no rollback. Where the node takes no more entries, the oldest give way.
 */
export function withHistory(wanted: ImageRequest, nodeImage: NodeImage, isAdrift: IsAdrift): ImageRequest {
  const stored = findRequest(nodeImage, wanted.owner);
  if (!stored || !wanted.revisionHistoryLimit) return wanted;
  const lines = linesOf(stored, nodeImage);
  const arrived = stored.images.filter((_, at) => hasSucceeded(lines.present[at]));
  const kept = (stored.earlierImages ?? []).filter((_, at) => lines.earlier[at]?.reason !== "LimitExceeded");

  const seen = new Set(wanted.images.map(nameOf));
  const had = [...arrived, ...kept];
  const isUnproven = !repositoriesOf(wanted.images).isSubsetOf(repositoriesOf(had));
  const staying = repositoriesOf(had.filter((image) => isUnproven || isAdrift(image)));
  const limit = wanted.revisionHistoryLimit;
  // One that is not asked for at the moment also needs a place for its last image.
  const places = new Map(staying.values().map((repository) => [repository, limit + 1]));
  for (const repository of repositoriesOf(wanted.images)) places.set(repository, limit);
  const earlierImages = had.filter((image) => {
    const name = nameOf(image);
    const left = places.get(repositoryOf(name)) ?? 0;
    if (left === 0 || seen.has(name)) return false;
    seen.add(name);
    places.set(repositoryOf(name), left - 1);
    return true;
  });
  while (earlierImages.length > 0 && entryLimitProblem(nodeImage.spec, { ...wanted, earlierImages }))
    earlierImages.pop();
  return earlierImages.length > 0 ? { ...wanted, earlierImages } : wanted;
}

/** Whether a node that has all its images still keeps those of a repository that has left for good. */
export function hasStaleHistory({ images, earlierImages = [] }: ImageRequest, isAdrift: IsAdrift): boolean {
  const left = earlierImages.filter((image) => !isAdrift(image));
  return left.length > 0 && !repositoriesOf(left).isSubsetOf(repositoriesOf(images));
}

/** The earlier images that the node really has. */
export function warmHistory(nodeImage: NodeImage | undefined, owner: string): string[] {
  const stored = findRequest(nodeImage, owner);
  if (!stored?.earlierImages) return [];
  const { earlier } = linesOf(stored, nodeImage);
  return stored.earlierImages.filter((_, at) => earlier[at]?.phase === "Succeeded");
}

function linesOf(request: ImageRequest, nodeImage: NodeImage | undefined) {
  const reports = reportsOf({ spec: { requests: [request] }, status: nodeImage?.status });
  const line = (entry: Entry) => reports(entry)?.line;
  return { present: requestEntries(request).map(line), earlier: earlierEntries(request).map(line) };
}

function repositoriesOf(images: readonly string[]): Set<string> {
  return new Set(images.map((image) => repositoryOf(nameOf(image))));
}

function nameOf(image: string): string {
  try {
    return canonicalName(parseReference(image));
  } catch {
    return image;
  }
}
