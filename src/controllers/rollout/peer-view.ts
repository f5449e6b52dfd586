import type { NodeImage } from "../../api/v1alpha1/index.ts";
import type { Node } from "../../kube/builtin.ts";
import type { Peer } from "./peer-tree.ts";

export interface Part {
  /** What the node is asked for. */
  readonly images: readonly string[];
  readonly sources: readonly string[] | undefined;
  /** When the node downloaded the first of them, or NaN if it did not. Asked only of a node that discards blobs. */
  readonly downloadedAt: () => number;
}

/** A node's place among its peers in one rollout. Undefined if its daemon serves none, as one of 0.1.0 does not. */
export function viewPeer(
  node: Node | undefined,
  nodeImage: NodeImage | undefined,
  { images, sources = [], downloadedAt }: Part,
  now: number,
): Peer | undefined {
  const published = nodeImage?.status?.peer;
  if (!node || !published) return undefined;
  const { labels = {} } = node.metadata;
  const { keepsBlobsSeconds } = published;
  return {
    group: [labels["kubernetes.io/arch"], ...images].join(" "),
    zone: labels["topology.kubernetes.io/zone"] ?? "",
    sources,
    hasBlobs: keepsBlobsSeconds === undefined || now < downloadedAt() + 1000 * keepsBlobsSeconds,
  };
}
