// Which nodes have an image, and which still lack it.
import * as z from "zod";
import type { NodeImage } from "../../api/v1alpha1/index.ts";
import type { Node } from "../../kube/builtin.ts";
import { canonicalName, hasTagOrDigest, parseReference, repositoryName, repositoryOf } from "../../oci/reference.ts";
import { nodeFacts as factsOfNodeImage, reportNode, type Phase } from "../status/node-report.ts";
import type { Reported } from "./hub-reader.ts";

/** As `nodeimage status` judges it, or `NotRequested` if nothing asks the node for the image. */
export interface Holding {
  phase: Phase | "NotRequested";
  reason?: string;
  progress?: number;
}

/** The hub does not check a copy, and what is printed of one must not break the rows of other clusters. */
const holdingSchema = z.object({ phase: z.string(), reason: z.string().optional(), progress: z.number().optional() });

/** What a Node's kubelet lists, by canonical name. */
export interface NodeFacts {
  cluster: string;
  node: string;
  listed: ReadonlySet<string>;
}

/** What a NodeImage asks for, by canonical name. Undefined if trimming left nothing of that. */
export interface RequestFacts {
  cluster: string;
  node: string;
  requested: ReadonlyMap<string, Holding> | undefined;
}

export interface ImageRow {
  cluster: string;
  image: string;
  present: string[];
  lacking: (Holding & { node: string })[];
}

export function nodeFacts({ cluster, object }: Reported<Node>): NodeFacts {
  const names = object.status?.images?.flatMap((image) => image.names ?? []) ?? [];
  return { cluster, node: object.metadata.name, listed: new Set(names.flatMap(canonical)) };
}

export function requestFacts({ cluster, trimmed, object }: Reported<NodeImage>): RequestFacts {
  const node = object.metadata.name;
  if (trimmed && !object.spec) return { cluster, node, requested: undefined };
  const report = reportNode(factsOfNodeImage(object), { nodes: [], images: [], owners: [], states: [] });
  const requested = new Map(
    report?.images.map(({ image, phase, reason = report.reason, progress }) => [
      image,
      holdingSchema.parse({ phase, reason, progress }) as Holding,
    ]),
  );
  return { cluster, node, requested };
}

/**
 * One row for each image that some node of a cluster asks for. Every node counts, asked or not, since a rollout asks
 * only a few at a time. `wanted` keeps one repository, or one image, which then has a row in every cluster.
 */
export function imageRows(
  clusters: readonly string[],
  nodes: readonly NodeFacts[],
  requests: readonly RequestFacts[],
  wanted?: string,
): ImageRow[] {
  const choose = imageChooser(wanted);
  const nodesIn = Map.groupBy(nodes, ({ cluster }) => cluster);
  const requestsIn = Map.groupBy(requests, ({ cluster }) => cluster);
  return clusters.flatMap((cluster) => {
    const listedBy = new Map(nodesIn.get(cluster)?.map(({ node, listed }) => [node, listed]));
    const requestedOf = new Map(requestsIn.get(cluster)?.map(({ node, requested }) => [node, requested]));
    // A NodeImage outlives its Node. Where Nodes are not reported, NodeImages stand in for them.
    const names = [...(listedBy.size > 0 ? listedBy : requestedOf).keys()].sort();
    const asked = new Set(names.flatMap((node) => [...(requestedOf.get(node)?.keys() ?? [])]));
    return choose([...asked].sort()).map((image) => {
      const holdings = names.map((node): Holding & { node: string } => {
        const holding = requestedOf.get(node)?.get(image);
        if (holding) return { node, ...holding };
        if (listedBy.get(node)?.has(image)) return { node, phase: "Succeeded" };
        return { node, phase: requestedOf.has(node) && !requestedOf.get(node) ? "Unknown" : "NotRequested" };
      });
      const present = holdings.filter(({ phase }) => phase === "Succeeded").map(({ node }) => node);
      const lacking = holdings.filter(({ phase }) => phase !== "Succeeded");
      return {
        cluster,
        image,
        present,
        lacking: lacking.sort((a, b) => urgency.indexOf(a.phase) - urgency.indexOf(b.phase)),
      };
    });
  });
}

const urgency: Holding["phase"][] = ["Failed", "Pulling", "Waiting", "Unknown", "NotRequested"];

/** Such as `a (Failed: NotFound), b (Pulling 40%), and 7 more`. */
export function describeLacking(lacking: ImageRow["lacking"], most: number): string {
  const named = lacking.slice(0, most).map(({ node, phase, reason, progress }) => {
    const detail = reason ? `: ${reason}` : phase === "Pulling" && progress !== undefined ? ` ${progress}%` : "";
    return `${node} (${phase}${detail})`;
  });
  return [...named, ...(lacking.length > most ? [`and ${lacking.length - most} more`] : [])].join(", ");
}

function imageChooser(wanted: string | undefined): (images: string[]) => string[] {
  if (wanted === undefined) return (images) => images;
  const reference = parseReference(wanted);
  if (hasTagOrDigest(wanted)) return () => [canonicalName(reference)];
  return (images) => images.filter((image) => repositoryOf(image) === repositoryName(reference));
}

/** A kubelet also lists images that have lost their names, as `<none>@<none>`. */
function canonical(name: string): string[] {
  try {
    return [canonicalName(parseReference(name))];
  } catch {
    return [];
  }
}
