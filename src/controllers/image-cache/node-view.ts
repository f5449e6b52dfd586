// Where one node stands in one cache's rollout, from stored objects alone.
import {
  asksTheSame,
  entryLimitExceeded,
  entryLimitProblem,
  findRequest,
  startupTaintKey,
  type ImageRequest,
  type NodeImage,
} from "../../api/v1alpha1/index.ts";
import { isStuck, requestResults } from "../../entries/reports.ts";
import type { Node } from "../../kube/builtin.ts";
import { whyUnavailable, type Unavailability } from "../rollout/availability.ts";
import type { NodeState } from "../rollout/planner.ts";
import { warmHistory } from "./history.ts";

export interface Failure {
  readonly reason: string;
  readonly image?: string;
  readonly message?: string;
}

/** It has no progress in it, so a view changes only when the plan or the cache's status may. */
export interface NodeView {
  readonly state: Exclude<NodeState, "starting">;
  /** One for each reason. */
  readonly failures: readonly Failure[];
  readonly priority?: number;
  /** The node is pulling for an earlier spec, and takes the edit in the slot that it has. */
  readonly outdated?: boolean;
  readonly unavailable?: Unavailability;
  /** Of a node that has finished: what it keeps for a rollback. */
  readonly earlierImages?: readonly string[];
  /** Of a node that has finished, if it downloaded anything. */
  readonly downloaded?: { readonly peers: number; readonly registry: number };
}

/** `refusal` is what the API server last said to `wanted` on this node, if it refused. */
export function viewNode(
  node: Node,
  nodeImage: NodeImage | undefined,
  wanted: ImageRequest,
  refusal?: string,
): NodeView {
  const unavailable = whyUnavailable(node, nodeImage);
  if (unavailable) return { state: "unavailable", failures: [], unavailable };

  const stored = findRequest(nodeImage, wanted.owner);
  const results = viewResults(nodeImage, wanted.owner);
  if (stored && asksTheSame(stored, wanted)) return results;

  const obstacle = obstacleTo(wanted, nodeImage, refusal);
  if (stored && results.state === "running") {
    // A new version starts a pull again, so a schedule that is quicker than the pull would never let it end.
    return { ...results, outdated: !obstacle && !sameButForVersion(stored, wanted) };
  }
  if (obstacle) return { state: "failed", failures: [obstacle] };
  return { state: "pending", failures: [], priority: priorityOf(node, stored) };
}

/** Whether the node has every image. A scheduled run that has yet to reach it does not matter. */
export function isWarm(nodeImage: NodeImage | undefined, wanted: ImageRequest): boolean {
  const stored = findRequest(nodeImage, wanted.owner);
  return !!stored && sameButForVersion(stored, wanted) && viewResults(nodeImage, wanted.owner).state === "succeeded";
}

export function isHeld(node: Node | undefined): boolean {
  return node?.spec?.taints?.some(({ key }) => key === startupTaintKey) ?? false;
}

function viewResults(nodeImage: NodeImage | undefined, owner: string): NodeView {
  const { current = false, images = [] } = requestResults(nodeImage, owner) ?? {};
  const stuck = images.filter(isStuck);
  const failures = [...Map.groupBy(stuck, ({ reason }) => reason ?? "PullFailed")].map(([reason, [first]]) => ({
    reason,
    image: first?.image,
    message: first?.message,
  }));
  const finished = current && images.every((image) => image.phase === "Succeeded" || isStuck(image));
  if (!finished) return { state: "running", failures };
  const peers = images.reduce((total, { bytesFromPeers = 0 }) => total + bytesFromPeers, 0);
  const registry = images.reduce((total, { bytesFromRegistry = 0 }) => total + bytesFromRegistry, 0);
  const state = stuck.length > 0 ? "failed" : "succeeded";
  const earlierImages = warmHistory(nodeImage, owner);
  return {
    state,
    failures,
    ...(earlierImages.length > 0 && { earlierImages }),
    ...(peers + registry > 0 && { downloaded: { peers, registry } }),
  };
}

function obstacleTo(wanted: ImageRequest, nodeImage: NodeImage | undefined, refusal?: string): Failure | undefined {
  const overLimit = entryLimitProblem(nodeImage?.spec, wanted);
  if (overLimit) return { reason: entryLimitExceeded, message: overLimit };
  return refusal === undefined ? undefined : { reason: "RequestRefused", message: refusal };
}

/** Held nodes, then new ones, then those whose last run is the oldest: so a frequent schedule starves none. */
function priorityOf(node: Node, stored: ImageRequest | undefined): number {
  if (isHeld(node)) return 2;
  return stored ? -(stored.version ?? 0) : 1;
}

function sameButForVersion(a: ImageRequest, b: ImageRequest): boolean {
  return asksTheSame({ ...a, version: 0 }, { ...b, version: 0 });
}
