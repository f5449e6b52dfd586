import { nodes } from "../kube/builtin.ts";
import { Cache } from "../kube/cache.ts";
import { runTogether, type Runnable } from "../reconcile/run-together.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Readiness } from "../telemetry/server.ts";
import type { Clock } from "../time/clock.ts";
import { slimNode, totalsOf, type ClusterStatus, type NodeTotals } from "./cluster-status.ts";
import { deliverTo, type Sink } from "./delivery.ts";
import { eventKind, type ReportedKind } from "./kinds.ts";
import { RecentEvents, type EventLimits } from "./recent-events.ts";
import { watchKind, type Source, type SourceOptions } from "./source.ts";

export interface ReporterOptions extends SourceOptions, EventLimits {
  kinds: readonly ReportedKind[];
  sinks: readonly Sink[];
  batchSeconds: number;
  metrics: Metrics;
  readiness: Readiness;
}

type Watch = Pick<Source, "synced" | "watching"> & { kind: Pick<ReportedKind, "resource"> };

/** Watches break and resume as a matter of routine, and a large list takes its time. */
const patienceMs = { watching: 10_000, listing: 60_000 };

/** Watches the cluster, and gives what it sees to each sink. */
export function createReporter(options: ReporterOptions): Runnable {
  const { client, kinds, sinks, log, metrics, readiness, clock } = options;
  const sources = kinds.map((kind) => (kind === eventKind ? new RecentEvents(options) : watchKind(kind, options)));
  // Apart from the Node source, since the status is reported even when Nodes are not.
  const nodeCache = new Cache(client, nodes, { transform: slimNode, log, clock });
  let totals: NodeTotals | undefined;
  nodeCache.onChange(() => (totals = undefined));
  const nodeWatch: Watch = {
    kind: { resource: nodes },
    get synced() {
      return nodeCache.synced;
    },
    get watching() {
      return nodeCache.watchingSince !== undefined;
    },
  };
  const unwatched = trackUnwatched([...sources, nodeWatch], clock);
  const status = (): ClusterStatus => ({
    totals: nodeCache.synced ? (totals ??= totalsOf(nodeCache.list())) : undefined,
    unwatched: unwatched(),
  });

  for (const source of sources) readiness.set(source.kind.resource.plural, () => source.synced);
  metrics.gauge(
    { name: "nodeimage_reporter_objects", help: "The objects that are reported.", labelNames: ["kind"] },
    (gauge) => sources.forEach((source) => gauge.set({ kind: source.kind.resource.kind }, source.list().length)),
  );
  const deliveries = sinks.flatMap((sink) => deliverTo(sink, { ...options, sources, status }));
  return { run: (signal) => runTogether([nodeCache, ...sources, ...deliveries], signal) };
}

function trackUnwatched(sources: readonly Watch[], clock: Clock): () => string[] {
  const watched = sources.map((source) => ({ source, at: clock.monotonic() }));
  return () => {
    for (const each of watched) if (each.source.watching) each.at = clock.monotonic();
    const late = watched.filter(
      ({ source, at }) => clock.monotonic() - at > patienceMs[source.synced ? "watching" : "listing"],
    );
    return [...new Set(late.map(({ source }) => source.kind.resource.plural))];
  };
}
