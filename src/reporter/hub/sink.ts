import { isDeepStrictEqual } from "node:util";
import { reportedObjectKind } from "../../api/v1alpha1/index.ts";
import { Cache } from "../../kube/cache.ts";
import type { KubeClient } from "../../kube/client.ts";
import { readClusterId } from "../../kube/cluster-id.ts";
import { runTogether, type Runnable } from "../../reconcile/run-together.ts";
import type { Logger } from "../../telemetry/logger.ts";
import type { Metrics } from "../../telemetry/metrics.ts";
import { backoffDelay } from "../../time/backoff.ts";
import { pause, type Clock } from "../../time/clock.ts";
import type { Batch } from "../batch.ts";
import type { ClusterStatus } from "../cluster-status.ts";
import type { Copy } from "../copy.ts";
import type { Sink } from "../delivery.ts";
import { eventKind, reportedKinds, type ReportedKind } from "../kinds.ts";
import { beat, NotAdmitted, type Caller } from "./heartbeat.ts";
import { Mirror } from "./mirror.ts";
import { reportedName, storedOf } from "./objects.ts";
import { assess, type Report } from "./status.ts";

export interface HubOptions {
  cluster: string;
  /** The cluster that is reported. */
  edge: KubeClient;
  /** Called for each connection, so that a kubeconfig that was replaced needs no restart. */
  connectToHub: () => Promise<KubeClient>;
  kinds: readonly ReportedKind[];
  log: Logger;
  metrics: Metrics;
  clock: Clock;
}

const reconnectBackoff = { initialMs: 500, maxMs: 15_000 };

/** An API server that has just started refuses everybody for a moment. */
const refusalsBeforeGivingUp = 3;

const reportCheckMs = 500;

/**
 * Batches change what the hub should hold, which costs no I/O and never fails. While the hub can be reached, a Mirror
 * for each kind makes it so. While it cannot, nothing queues up.
 */
export class HubSink implements Sink, Runnable {
  readonly name = "hub";
  readonly #options: HubOptions;
  readonly #wanted: Map<ReportedKind, { copies: Map<string, Copy>; listed: PromiseWithResolvers<void> }>;
  #status: ClusterStatus = { totals: undefined, unwatched: [] };
  /** Empty while there is no connection. */
  #mirrors: Mirror[] = [];

  constructor(options: HubOptions) {
    const { kinds, metrics } = options;
    this.#options = options;
    this.#wanted = new Map(reportedKinds.map((kind) => [kind, { copies: new Map(), listed: Promise.withResolvers() }]));
    // What an earlier run reported of a kind that is now left out would stay for ever.
    for (const [kind, { listed }] of this.#wanted) if (!kinds.includes(kind)) listed.resolve();
    metrics.gauge(
      { name: "nodeimage_reporter_hub_connected", help: "1 while the hub accepts the reporter." },
      (gauge) => gauge.set(this.#mirrors.length > 0 ? 1 : 0),
    );
    metrics.gauge(
      { name: "nodeimage_reporter_hub_backlog", help: "Objects that wait to be compared or written." },
      (gauge) => gauge.set(this.#mirrors.reduce((sum, { backlog }) => sum + backlog, 0)),
    );
  }

  async send({ kind, updateMap, delMap, fullList }: Batch): Promise<void> {
    const wanted = this.#wanted.get(kind);
    if (!wanted) throw new Error(`the hub takes no ${kind.resource.plural}`);
    const mirror = this.#mirrors.find((each) => each.kind === kind);
    const updates = new Map([...(fullList ?? updateMap.values())].map((copy) => [reportedName(kind, copy), copy]));
    const deletions = fullList
      ? [...wanted.copies.keys()].filter((name) => !updates.has(name))
      : [...delMap.values()].map((copy) => reportedName(kind, copy));
    for (const name of deletions) wanted.copies.delete(name);
    for (const [name, copy] of updates) wanted.copies.set(name, copy);
    for (const name of [...deletions, ...updates.keys()]) mirror?.changed(name);
    if (fullList) wanted.listed.resolve();
  }

  async sendStatus(status: ClusterStatus): Promise<void> {
    this.#status = status;
  }

  /** Outlasts every outage. It rejects only if the hub refuses a reporter that it has not accepted yet. */
  async run(signal: AbortSignal): Promise<void> {
    const { cluster, edge, connectToHub, log, clock } = this.#options;
    const clusterId = await readClusterId(edge, log, signal);
    let [failures, refusals, everAdmitted] = [0, 0, false];
    while (!signal.aborted) {
      const startedAt = clock.monotonic();
      let client: KubeClient | undefined;
      try {
        client = await connectToHub();
        const caller = { client, cluster, clusterId, clock };
        const nextBeatMs = await beat(caller, this.#report(), signal);
        everAdmitted = true;
        log.info({ cluster }, "connected to the hub");
        await this.#stayConnected(caller, nextBeatMs, signal);
      } catch (err) {
        if (signal.aborted) return;
        const refused = err instanceof NotAdmitted;
        if (refused && !everAdmitted && ++refusals === refusalsBeforeGivingUp) throw err;
        // Each connection lists the hub, so one that soon fails again counts as no recovery.
        failures = clock.monotonic() - startedAt > 2 * reconnectBackoff.maxMs ? 1 : failures + 1;
        log[refused ? "error" : "warn"]({ err }, "cannot report to the hub");
      } finally {
        this.#mirrors = [];
        await client?.close();
      }
      await pause(clock, backoffDelay(reconnectBackoff, failures), signal);
    }
  }

  async #stayConnected(caller: Caller, firstBeatMs: number, signal: AbortSignal): Promise<void> {
    const { client, cluster, clock } = caller;
    const { log, metrics } = this.#options;
    const selection = { namespace: cluster, metadataOnly: true };
    const stored = new Cache(client, reportedObjectKind, { ...selection, transform: storedOf, log, clock });
    const writes = metrics.counter({
      name: "nodeimage_reporter_hub_writes_total",
      help: "Writes of ReportedObjects, by verb, and by result: succeeded or failed.",
      labelNames: ["verb", "result"],
    });
    const mirrors = [...this.#wanted].map(([kind, { copies, listed }]): Runnable => {
      const mirror = new Mirror(kind, copies, { client, cluster, stored, writes, log, clock });
      this.#mirrors.push(mirror);
      return { run: (shared) => mirror.run(listed.promise, shared) };
    });
    const heart: Runnable = { run: (shared) => this.#keepBeating(caller, firstBeatMs, shared) };
    await runTogether([stored, heart, ...mirrors], signal);
  }

  /** Beats when one is due, or when there is news. */
  async #keepBeating(caller: Caller, firstBeatMs: number, signal: AbortSignal): Promise<void> {
    const { clock } = caller;
    let dueAt = clock.monotonic() + firstBeatMs;
    let said: Report | undefined;
    while (!signal.aborted) {
      await pause(clock, reportCheckMs, signal);
      const report = this.#report();
      if (clock.monotonic() < dueAt && isDeepStrictEqual(report, said)) continue;
      dueAt = clock.monotonic() + (await beat(caller, report, signal));
      said = report;
    }
  }

  #report(): Report {
    const { totals, unwatched } = this.#status;
    const refusals = this.#mirrors.flatMap((mirror) => mirror.refusals);
    // Events are paced, and would hold the state back for a minute.
    const mirrored =
      this.#mirrors.length > 0 && this.#mirrors.every(({ kind, caughtUp }) => caughtUp || kind === eventKind);
    return { totals, ...assess({ unwatched, refusals, caughtUp: mirrored && totals !== undefined }) };
  }
}
