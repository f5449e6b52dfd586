// Which earlier images a node keeps for a rollback. The node's own request is the record, so this is pure.
import { entryLimitProblem, findRequest, type ImageRequest, type NodeImage } from "../../api/v1alpha1/index.ts";
import { earlierEntries, requestEntries, type Entry } from "../../entries/entry.ts";
import { reportsOf } from "../../entries/reports.ts";
import { canonicalName, parseReference, repositoryOf } from "../../oci/reference.ts";

/**
 * `wanted` with the node's earlier images, newest first. An image that never arrived takes no place, so a mistyped tag
 * costs no rollback. Where the node takes no more entries, the oldest give way.
 */
export function withHistory(wanted: ImageRequest, nodeImage: NodeImage): ImageRequest {
  const stored = findRequest(nodeImage, wanted.owner);
  if (!stored || !wanted.revisionHistoryLimit) return wanted;
  const lines = linesOf(stored, nodeImage);
  const arrived = stored.images.filter((_, at) => lines.present[at]?.phase === "Succeeded");
  const kept = (stored.earlierImages ?? []).filter((_, at) => lines.earlier[at]?.reason !== "LimitExceeded");

  const seen = new Set(wanted.images.map(nameOf));
  const places = new Map([...seen].map((name) => [repositoryOf(name), wanted.revisionHistoryLimit ?? 0]));
  const earlierImages = [...arrived, ...kept].filter((image) => {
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

function nameOf(image: string): string {
  try {
    return canonicalName(parseReference(image));
  } catch {
    return image;
  }
}
