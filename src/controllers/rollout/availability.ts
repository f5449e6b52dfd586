import type { NodeImage } from "../../api/v1alpha1/index.ts";
import type { Node } from "../../kube/builtin.ts";
import { findCondition } from "../../reconcile/conditions.ts";
import { controllerReason } from "../node-image/status.ts";

/** `DaemonStarting` lasts until the daemon's first report, or until the controller gives up and says `NoDaemon`. */
export type Unavailability = "NotReady" | "DaemonStarting" | "NoDaemon";

export const unavailableReasons: Record<Unavailability, string> = {
  NotReady: "the node is not Ready",
  DaemonStarting: "the node's daemon has not reported yet",
  NoDaemon: "no daemon is alive on the node",
};

/** Why a node can take no work now, or undefined if it can. A cordoned node can. */
export function whyUnavailable(node: Node | undefined, nodeImage: NodeImage | undefined): Unavailability | undefined {
  // A Node with no Ready condition has no kubelet to report one, so its daemon's word is enough.
  if (!node || (findCondition(node.status?.conditions, "Ready")?.status ?? "True") !== "True") return "NotReady";
  const reason = controllerReason(nodeImage);
  if (reason) return reason === "NodeNotResponding" ? "NoDaemon" : "DaemonStarting";
  return findCondition(nodeImage?.status?.conditions, "Ready") ? undefined : "DaemonStarting";
}
