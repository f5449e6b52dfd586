// A NodeImage's status is its daemon's. The controller speaks only while there is no daemon to do so.
import { findRequest, nodeNotResponding, type NodeImage, type NodeImageStatus } from "../../api/v1alpha1/index.ts";
import { findCondition, setOutcome, type Outcome } from "../../reconcile/conditions.ts";
import { linesOf } from "./entries.ts";
import type { Verdict } from "./liveness.ts";

const outcomes = {
  WaitingForNode: {
    state: "Reconciling",
    message: "No Node has this name. The images will be pulled when one joins; if none will, delete this NodeImage.",
  },
  WaitingForDaemon: { state: "Reconciling", message: "Waiting for the node's daemon to report." },
  [nodeNotResponding]: {
    state: "Stalled",
    message: "No daemon is alive on this node. Check that the node is up and that the nodeimage daemon runs on it.",
  },
} satisfies Record<string, Omit<Outcome, "reason">>;

export type ControllerReason = keyof typeof outcomes;

/** The reason in the stored status, if the controller put it there. */
export function controllerReason(nodeImage: NodeImage | undefined): ControllerReason | undefined {
  const reason = findCondition(nodeImage?.status?.conditions, "Ready")?.reason;
  return reason !== undefined && Object.hasOwn(outcomes, reason) ? (reason as ControllerReason) : undefined;
}

/** What the controller should say, given what it has said. Undefined leaves the status to the daemon. */
export function chooseReason(
  said: ControllerReason | undefined,
  nodeExists: boolean,
  daemon: Verdict["daemon"],
): ControllerReason | undefined {
  if (daemon === "dead") return nodeExists ? nodeNotResponding : "WaitingForNode";
  if (said === undefined) return undefined;
  if (daemon === "alive") return "WaitingForDaemon";
  if (!nodeExists) return "WaitingForNode";
  return said === "WaitingForNode" ? "WaitingForDaemon" : said;
}

/** Counts follow the spec. The lines of entries that remain are left as they are: a daemon resumes from them. */
export function statusWithoutDaemon(nodeImage: NodeImage, reason: ControllerReason, now: number): NodeImageStatus {
  const { metadata, status: { imageStatuses: _, requests: observed = [], ...status } = {} } = nodeImage;
  const entries = linesOf(nodeImage);
  // A request that comes back must not find the results of its earlier stay.
  const requests = observed.filter(({ owner }) => findRequest(nodeImage, owner));
  const count = (phase: string) => entries.filter((entry) => (entry.status?.phase ?? "Waiting") === phase).length;
  const reported = Map.groupBy(
    entries.filter((entry) => entry.reported),
    (entry) => entry.repository,
  );
  const lines = [...reported].map(
    ([name, group]) => [name, { tags: group.flatMap((entry) => entry.reported ?? []) }] as const,
  );
  return {
    ...status,
    ...(lines.length > 0 && { imageStatuses: Object.fromEntries(lines) }),
    ...(requests.length > 0 && { requests }),
    observedGeneration: metadata.generation,
    conditions: setOutcome(nodeImage.status?.conditions, { reason, ...outcomes[reason] }, metadata.generation, now),
    desired: entries.length,
    succeeded: count("Succeeded"),
    failed: count("Failed"),
    pulling: count("Pulling") + count("Waiting"),
    waiting: count("Waiting"),
  };
}
