// What caches and jobs want of the nodes that they have not asked yet, or no longer ask. No NodeImage says that.
import {
  findRequest,
  isFinished,
  type AnyImageCache,
  type ImagePrePullJob,
  type NodeImage,
} from "../../api/v1alpha1/index.ts";
import { ownerOfCache } from "../../controllers/image-cache/caches.ts";
import { hasMetNode } from "../../controllers/node-image/labels.ts";
import { unavailableReasons } from "../../controllers/rollout/availability.ts";
import { nodeChooser } from "../../controllers/rollout/node-choice.ts";
import { keyOf } from "../../kube/resource.ts";
import { findCondition } from "../../reconcile/conditions.ts";

/** The controller's own count of an owner's nodes. */
export interface OwnerReport extends Record<
  "desired" | "succeeded" | "failed" | "pulling" | "pending" | "unavailable",
  number
> {
  /** As Kind/name. */
  owner: string;
  /** Of its Ready condition. */
  reason?: string;
  message?: string;
  /** Of a job: the nodes that had not had their turn when it stopped. */
  skipped?: number;
  bytesFromPeers?: number;
  bytesFromRegistry?: number;
}

/** A NodeImage with no status, and no more of its spec than the requests' images. */
export type AskedNode = Pick<NodeImage, "apiVersion" | "kind" | "metadata" | "spec">;

export interface Expected {
  /** Those that the node's request lacks, as the owner spells them. */
  images: { image: string; phase: "Pending" | "Succeeded" | "Failed" | "Skipped"; reason?: string; message?: string }[];
  /** Why the owner passes the node over. */
  unavailable?: string;
}

export interface Owner {
  readonly report: OwnerReport;
  readonly images: readonly string[];
  /** How many nodes its status counts and does not name, unless its selector tells which they are. */
  readonly unnamed: number;
  /** Undefined unless it is known to choose the node. */
  expects(node: AskedNode): Expected | undefined;
  /** The images that it may yet ask of the node. In doubt, it names them. */
  mayAsk(node: AskedNode): readonly string[];
}

export function cacheOwner({ metadata, spec, status = {} }: AnyImageCache): Owner {
  const owner = ownerOfCache(keyOf(metadata));
  const { desired = 0, succeeded = 0, failed = 0, pulling = 0, pending = 0, unavailable = 0 } = status;
  const { reason, message } = findCondition(status.conditions, "Ready") ?? {};
  const { bytesFromPeers, bytesFromRegistry, unavailableNodes = [], resolvedImages = [], failures = [] } = status;
  const counts = { desired, succeeded, failed, pulling, pending, unavailable };
  const unfinished = new Set(status.unfinishedNodes?.map(({ name }) => name));
  // The pulling nodes are named first, and have their requests in any case.
  const unnamedPending = Math.min(pending, pulling + pending - unfinished.size);
  const mayChooseMore = unnamedPending > 0 || status.observedGeneration !== metadata.generation;
  const everywhere = spec.images ?? [];
  const images = [...new Set([...everywhere, ...(spec.groups || spec.workloads ? resolvedImages : [])])];
  // Pods, placements and a namespace's limits narrow the choice in ways that only the controller sees.
  const goesByLabels = !metadata.namespace && !spec.podSelector && everywhere.length > 0;
  const chooses = nodeChooser(spec);
  const refusals = new Map(
    failures.flatMap(({ reason, samples }) => samples.map(({ node, message }) => [node, { reason, message }] as const)),
  );
  function expects(node: AskedNode): Expected | undefined {
    const { name } = node.metadata;
    const asked = findRequest(node, owner)?.images;
    const refusal = refusals.get(name);
    const isNamedAway = unavailableNodes.includes(name);
    const isKnown = asked || refusal || unfinished.has(name);
    if (!isKnown && !isNamedAway && !(goesByLabels && hasMetNode(node) && chooses(node))) return undefined;
    // A node whose request is up to date may rightly lack the images that are for other nodes.
    const isOutdated = !asked || asked.some((image) => !images.includes(image));
    const lacking = (isOutdated ? images : everywhere).filter((image) => !asked?.includes(image));
    const isAway = isNamedAway || (!isKnown && pending + failed === 0 && unavailable > unavailableNodes.length);
    return {
      images: lacking.map((image) =>
        refusal && !asked ? { image, phase: "Failed", ...refusal } : { image, phase: "Pending" },
      ),
      ...(isAway && { unavailable: "the node is not Ready, or its daemon has not reported yet" }),
    };
  }
  return {
    report: { owner, ...counts, reason, message, bytesFromPeers, bytesFromRegistry },
    images,
    unnamed: goesByLabels ? 0 : unnamedPending + unavailable - unavailableNodes.length,
    expects,
    mayAsk(node) {
      if (unfinished.has(node.metadata.name) || (mayChooseMore && chooses(node))) return images;
      return expects(node)?.images.map(({ image }) => image) ?? [];
    },
  };
}

const skipping = { reason: "Skipped", message: "the job stopped before their turn, because too many nodes failed" };

/** A job takes its request back from a node that has finished, and keeps the result itself. */
export function jobOwner({ kind, metadata, spec, status = {} }: ImagePrePullJob): Owner {
  const owner = `${kind}/${metadata.name}`;
  const { desired = 0, succeeded = 0, failed = 0, active = 0, waiting = 0, unavailable = 0, skipped = 0 } = status;
  const counts = { desired, succeeded, failed, pulling: active, pending: waiting, unavailable, skipped };
  const { reason, message } = findCondition(status.conditions, "Ready") ?? {};
  const images = [...new Set(spec.imagePrePullTemplate.images)];
  const lines = new Map(status.status?.map((line) => [line.nodeStatus.nodeName, line]));
  const chooses = nodeChooser(spec.imagePrePullTemplate);
  const hasStopped = skipped > 0 || isFinished(status.state);
  return {
    report: { owner, ...counts, reason, message },
    images,
    unnamed: status.omitted ?? 0,
    mayAsk(node) {
      const state = lines.get(node.metadata.name)?.nodeStatus.state;
      if (state && state !== "Init") return isFinished(state) ? [] : images;
      return !hasStopped && (state || chooses(node)) ? images : [];
    },
    expects(node) {
      const line = lines.get(node.metadata.name);
      if (findRequest(node, owner)) return { images: [] };
      if (!line) return undefined;
      const { state, reason: why } = line.nodeStatus;
      const results = images.map((image) => {
        const own = line.imageStatus?.find((each) => each.image === image);
        if ((own?.state ?? state) === "Successful") return { image, phase: "Succeeded" } as const;
        if (state === "Init" && hasStopped) return { image, phase: "Skipped", ...skipping } as const;
        if (state !== "Failed") return { image, phase: "Pending" } as const;
        return { image, phase: "Failed", reason: "JobFailed", message: own?.reason ?? why } as const;
      });
      return { images: results, unavailable: Object.values(unavailableReasons).find((each) => each === why) };
    },
  };
}
