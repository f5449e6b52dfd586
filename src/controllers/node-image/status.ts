// A NodeImage's status is its daemon's. The controller speaks only while there is no daemon to do so.
import { findRequest, nodeNotResponding, type NodeImage, type NodeImageStatus } from "../../api/v1alpha1/index.ts";
import { entriesOf, lineId } from "../../entries/entry.ts";
import { reportsOf, statusLines } from "../../entries/reports.ts";
import { findCondition, setOutcome, type Outcome } from "../../reconcile/conditions.ts";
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
  const [stored, reports] = [statusLines(nodeImage.status), reportsOf(nodeImage)];
  const lines = [...Map.groupBy(entriesOf(nodeImage.spec), lineId)].map(([id, entries]) => {
    const line = stored.get(id);
    const current = entries.every((entry) => reports(entry)?.current);
    return { repository: entries[0]?.repository ?? "", line, phase: (current && line?.phase) || "Waiting" };
  });
  // A request that comes back must not find the results of its earlier stay.
  const requests = observed.filter(({ owner }) => findRequest(nodeImage, owner));
  const count = (phase: string) => lines.filter((line) => line.phase === phase).length;
  const reported = Map.groupBy(
    lines.filter(({ line }) => line),
    ({ repository }) => repository,
  );
  const kept = [...reported].map(([name, group]) => [name, { tags: group.flatMap(({ line }) => line ?? []) }] as const);
  return {
    ...status,
    ...(kept.length > 0 && { imageStatuses: Object.fromEntries(kept) }),
    ...(requests.length > 0 && { requests }),
    observedGeneration: metadata.generation,
    conditions: setOutcome(nodeImage.status?.conditions, { reason, ...outcomes[reason] }, metadata.generation, now),
    desired: lines.length,
    succeeded: count("Succeeded"),
    failed: count("Failed"),
    pulling: count("Pulling") + count("Waiting"),
    waiting: count("Waiting"),
  };
}
