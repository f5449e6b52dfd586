// The daemon of a node that keeps no images: it hands its NodeImage to a delegate, and reports what that says.
import {
  lineId,
  nodeImageKind,
  observedRequests,
  statusLines,
  type NodeImage,
  type NodeImageStatus,
  type TagStatus,
} from "../api/v1alpha1/index.ts";
import type { DelegatedPull, DelegatedRequest, PullDelegate } from "../images/delegate.ts";
import { Cache } from "../kube/cache.ts";
import { PullError } from "../oci/pull-error.ts";
import { runTogether } from "../reconcile/run-together.ts";
import { statusStore } from "./cluster.ts";
import type { DaemonOptions } from "./daemon.ts";
import { runHeartbeat } from "./heartbeat.ts";
import { newPull, type PullState } from "./pull-state.ts";
import { StatusWriter } from "./status-writer.ts";
import { statusOf } from "./status.ts";
import { runTasks } from "./tasks/runner.ts";
import { wantedPulls, type WantedPull } from "./wanted.ts";

type Options = Pick<DaemonOptions, "nodeName" | "namespace" | "version" | "client" | "log" | "metrics" | "clock">;

/** Runs until `signal` aborts. */
export async function runDelegatingDaemon(options: Options, delegate: PullDelegate, signal: AbortSignal) {
  const { nodeName, client, log, clock } = options;
  const cache = new Cache(client, nodeImageKind, { fieldSelector: `metadata.name=${nodeName}`, log, clock });
  const writer = new StatusWriter({
    store: statusStore(client, nodeName),
    clock,
    truth(stored) {
      const { uid, generation } = cache.get(nodeName)?.metadata ?? {};
      const pulls = delegate.pulls();
      const isRequested = uid === stored.metadata.uid && generation === stored.metadata.generation;
      return pulls && isRequested ? delegatedStatus(stored, pulls, clock.now()) : undefined;
    },
    onError: (err) => log.warn({ err }, "cannot write the status"),
  });
  const follow = () => {
    const nodeImage = cache.get(nodeName);
    delegate.request(requestFor(wantedPulls(nodeImage?.spec)));
    writer.observe(nodeImage);
  };
  cache.onChange(follow);
  async function runDelegate(stop: AbortSignal): Promise<void> {
    await cache.whenSynced(stop);
    if (cache.synced) follow();
    await delegate.run(() => writer.update(), stop);
  }
  try {
    await runTogether(
      [
        cache,
        { run: runDelegate },
        { run: (stop) => runHeartbeat(options, stop) },
        // This machine's disk and load say nothing about where the images go.
        { run: (stop) => runTasks({ ...options, measure: () => Promise.resolve(undefined) }, stop) },
      ],
      signal,
    );
  } finally {
    await writer.stop();
  }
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
    return { wanted, state: stateOf(pull, entries.map((entry) => lines.get(lineId(entry))).find(Boolean), now) };
  });
  const requests = observedRequests(spec);
  return statusOf({ pulls, generation: metadata.generation, requests, backend: undefined }, status, now);
}

/** Times are those at which this node first saw each thing, since a TTL counts from them. */
function stateOf(pull: DelegatedPull, stored: TagStatus | undefined, now: number): PullState {
  const { phase, reason, message, attempts = 0, digest, imageId = "", bytes } = pull;
  const isOver = (each: string | undefined) => each === "Succeeded" || each === "Failed";
  const kept = (time: string | undefined, keep: boolean) => (keep && time ? Date.parse(time) : now);
  const samePhase = stored?.phase === phase;
  return {
    ...newPull(false),
    step: "rest",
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
