// The daemon of a node that keeps no images: it hands its NodeImage to a delegate, and reports what that says.
import type { NodeImage, NodeImageStatus, TagStatus } from "../api/v1alpha1/index.ts";
import { lineId } from "../entries/entry.ts";
import { observedRequests, statusLines } from "../entries/reports.ts";
import { wantedPulls, type WantedPull } from "../entries/wanted.ts";
import type { DelegatedPull, DelegatedRequest, PullDelegate } from "../images/delegate.ts";
import { PullError } from "../oci/pull-error.ts";
import type { PullSummary } from "./pull-state.ts";
import { runShell, type Reconciler, type ShellHooks, type ShellOptions } from "./shell.ts";
import { statusOf } from "./status.ts";

/** Runs until `signal` aborts. */
export function runDelegatingDaemon(options: ShellOptions, delegate: PullDelegate, signal: AbortSignal) {
  let requested: NodeImage["metadata"] | undefined;
  const open = ({ onChange }: ShellHooks): Reconciler => ({
    // This machine's disk and load say nothing about where the images go.
    measure: () => Promise.resolve(undefined),
    follow(nodeImage) {
      requested = nodeImage?.metadata;
      delegate.request(requestFor(wantedPulls(nodeImage?.spec)));
    },
    status(stored) {
      const pulls = delegate.pulls();
      const isRequested =
        requested?.uid === stored.metadata.uid && requested?.generation === stored.metadata.generation;
      return pulls && isRequested ? delegatedStatus(stored, pulls, options.clock.now()) : undefined;
    },
    run: (stop) => delegate.run(onChange, stop),
  });
  return runShell(options, open, signal);
}

export function requestFor(wanted: WantedPull[]): DelegatedRequest {
  const valid = wanted.filter(({ reference }) => !(reference instanceof PullError));
  const entries = valid.flatMap((pull) => pull.entries);
  const settings = valid.map((pull) => pull.settings);
  const finite = (value: number) => (Number.isFinite(value) ? value : undefined);
  return {
    images: valid.map(({ key }) => key).sort(),
    version: entries.reduce((sum, { version }) => (sum + version) % 2 ** 52, 0),
    always: entries.some(({ always }) => always),
    priority: finite(Math.max(...settings.map(({ priority }) => priority))) ?? 0,
    pin: settings.some(({ pin }) => pin),
    reclaim: valid.every(({ retainers }) => retainers.length === 0),
    anyPod: entries.length > 0 && entries.every((entry) => entry.settings.access === "AnyPod"),
    timeoutSeconds: Math.max(1, ...settings.map(({ timeoutSeconds }) => timeoutSeconds)),
    backoffLimit: Math.max(0, ...settings.map(({ backoffLimit }) => backoffLimit)),
    activeDeadlineSeconds: finite(Math.max(...settings.map((each) => each.activeDeadlineSeconds ?? Infinity))),
    refreshSeconds: finite(Math.min(...settings.map((each) => each.refreshSeconds ?? Infinity))),
  };
}

function delegatedStatus(
  { metadata, spec, status }: NodeImage,
  delegated: ReadonlyMap<string, DelegatedPull>,
  now: number,
): NodeImageStatus | undefined {
  const lines = statusLines(status);
  const pulls = wantedPulls(spec).map((wanted) => {
    const { key, reference, entries } = wanted;
    const pull: DelegatedPull =
      reference instanceof PullError
        ? { phase: "Failed", reason: reference.reason, message: reference.message }
        : (delegated.get(key) ?? { phase: "Waiting" });
    return { wanted, state: summaryOf(pull, entries.map((entry) => lines.get(lineId(entry))).find(Boolean), now) };
  });
  const requests = observedRequests(spec);
  return statusOf({ pulls, generation: metadata.generation, requests, backend: undefined }, status, now);
}

/** Times are those at which this node first saw each thing, since a TTL counts from them. */
function summaryOf(pull: DelegatedPull, stored: TagStatus | undefined, now: number): PullSummary {
  const { phase, reason, message, attempts = 0, digest, imageId = "", bytes } = pull;
  const isOver = (each: string | undefined) => each === "Succeeded" || each === "Failed";
  const kept = (time: string | undefined, keep: boolean) => (keep && time ? Date.parse(time) : now);
  const samePhase = stored?.phase === phase;
  return {
    phase,
    reason,
    message,
    attempts,
    startTime: phase === "Waiting" ? undefined : kept(stored?.startTime, samePhase || !isOver(stored?.phase)),
    completionTime: isOver(phase) ? kept(stored?.completionTime, samePhase) : undefined,
    progress: bytes && { bytesDone: bytes.done, bytesTotal: bytes.total, bytesUnpacked: 0 },
    image: phase === "Succeeded" ? { id: imageId, digest, size: bytes?.total ?? 0, method: "runtime" } : undefined,
  };
}
