// The node side: follows this node's NodeImage, pulls what it asks for, and reports what happens.
import { nodeImageKind } from "../api/v1alpha1/index.ts";
import type { ImageBackend } from "../images/backend.ts";
import { Cache } from "../kube/cache.ts";
import type { KubeClient } from "../kube/client.ts";
import type { EventRecorder } from "../kube/events.ts";
import { runTogether, type Runnable } from "../reconcile/run-together.ts";
import type { Logger } from "../telemetry/logger.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Readiness } from "../telemetry/server.ts";
import { pause, type Clock } from "../time/clock.ts";
import { secretReader, statusStore } from "./cluster.ts";
import { runHeartbeat } from "./heartbeat.ts";
import { pullReporter } from "./pull-reporter.ts";
import { PullSet } from "./pull-set.ts";
import { ClaimsFile } from "./retention/claims-file.ts";
import { Keeper } from "./retention/keeper.ts";
import { StatusWriter } from "./status-writer.ts";
import { statusOf } from "./status.ts";
import { measureHost } from "./tasks/checks.ts";
import { runTasks } from "./tasks/runner.ts";
import type { UpgradeHandler } from "./tasks/upgrade-handler.ts";

export interface DaemonOptions {
  readonly nodeName: string;
  /** The operator's: where the Lease lives, and a Secret whose reference names no namespace. */
  readonly namespace: string;
  readonly maxParallelPulls: number;
  /** Where the daemon records what it has pulled. */
  readonly dataDir: string;
  /** The share of the image file system that our pins may take. */
  readonly maxPinnedPercent: number;
  /** The caller opens and closes it. */
  readonly backend: ImageBackend;
  /** The version of the running code, which NodeTasks report and upgrades compare. */
  readonly version: string;
  /** Without one, an upgrade fails its check. */
  readonly upgradeHandler?: UpgradeHandler;
  readonly client: KubeClient;
  readonly events: EventRecorder;
  readonly log: Logger;
  readonly metrics: Metrics;
  readonly readiness: Readiness;
  readonly clock: Clock;
}

const secretRecheckMs = 30_000;
const imageRecheckMs = 10_000;

/** Runs until `signal` aborts. It outlasts every failure of the API server, a registry or the backend. */
export async function runDaemon(options: DaemonOptions, signal: AbortSignal): Promise<void> {
  const { nodeName, namespace, maxParallelPulls, backend, client, events, log, metrics, clock } = options;
  const cache = new Cache(client, nodeImageKind, { fieldSelector: `metadata.name=${nodeName}`, log, clock });

  function recordEvent(type: "Normal" | "Warning", reason: string, message: string): void {
    const nodeImage = cache.get(nodeName);
    if (nodeImage) events.record(nodeImage, type, reason, message);
  }
  const reporter = pullReporter({ log, metrics, clock, recordEvent });
  const keeper = await Keeper.open({
    backend,
    file: new ClaimsFile(options.dataDir, nodeName, backend.name),
    maxPinnedPercent: options.maxPinnedPercent,
    clock,
    log,
    onChange: () => writer.update(),
    recordEvent,
  });
  const pullSet = new PullSet({
    backend: keeper,
    clock,
    maxParallelPulls,
    onSpec: (uid, wanted) => keeper.follow(uid, wanted),
    readSecret: secretReader(client, namespace),
    onChange({ wanted, state }, before) {
      reporter.changed(wanted, state, before);
      writer.update();
    },
    onNotice: ({ wanted }, reason, message) => reporter.notice(wanted, reason, message),
  });
  const writer = statusWriter(pullSet, keeper, options);

  const unsubscribe = cache.onChange((nodeImage) => {
    pullSet.follow(nodeImage);
    writer.observe(nodeImage);
  });
  observePulls(metrics, pullSet);
  options.readiness.set("the NodeImage watch", () => cache.synced);
  log.info({ node: nodeName, backend: backend.name, maxParallelPulls }, "following the node's NodeImage");

  async function recheckImages(): Promise<void> {
    // The cache reports no change for an object that was deleted while the daemon was down.
    if (cache.synced && !cache.get(nodeName)) pullSet.follow(undefined);
    const inventory = await keeper.round();
    if (inventory) await pullSet.recheckImages(inventory, await keeper.damaged(inventory));
  }

  try {
    await runTogether(
      [
        cache,
        { run: (stop) => runHeartbeat({ ...options, onRenewed: () => options.upgradeHandler?.reported?.() }, stop) },
        { run: (stop) => runTasks({ ...options, measure: measureHost(backend, clock) }, stop) },
        every(secretRecheckMs, clock, (stop) => pullSet.recheckSecrets(stop)),
        every(imageRecheckMs, clock, recheckImages),
      ],
      signal,
    );
  } finally {
    unsubscribe();
    await Promise.all([pullSet.stop(), keeper.stop(), writer.stop()]);
  }
}

/** Up to a fifth of each pause is taken off at random, so that a fleet's calls spread out. */
function every(ms: number, clock: Clock, action: (stop: AbortSignal) => Promise<void>): Runnable {
  return {
    async run(stop) {
      for (;;) {
        await pause(clock, ms * (1 - Math.random() / 5), stop);
        if (stop.aborted) return;
        await action(stop);
      }
    },
  };
}

function statusWriter(
  pullSet: PullSet,
  keeper: Keeper,
  { client, nodeName, backend, clock, log, metrics }: DaemonOptions,
) {
  const writes = metrics.counter({
    name: "nodeimage_status_writes_total",
    help: "Writes of the node's status.",
    labelNames: ["result"],
  });
  const bytes = metrics.counter({
    name: "nodeimage_status_written_bytes_total",
    help: "The size of the NodeImage at each write of its status.",
  });
  return new StatusWriter({
    store: statusStore(client, nodeName),
    clock,
    truth({ metadata, status }) {
      const { pulls, source } = pullSet;
      if (!source || source.uid !== metadata.uid || keeper.settling) return undefined;
      return statusOf({ pulls, ...source, pins: keeper.pins, backend: backend.name }, status, clock.now());
    },
    onWrite(size) {
      writes.inc({ result: "succeeded" });
      bytes.inc(size);
    },
    onError(err) {
      writes.inc({ result: "failed" });
      log.warn({ err }, "cannot write the status");
    },
  });
}

function observePulls(metrics: Metrics, pullSet: PullSet): void {
  metrics.gauge({ name: "nodeimage_pull_queue_depth", help: "Pulls that wait for a slot." }, (gauge) =>
    gauge.set(pullSet.queued),
  );
  metrics.gauge({ name: "nodeimage_pulls_in_flight", help: "Pulls that hold a slot." }, (gauge) =>
    gauge.set(pullSet.running),
  );
  metrics.gauge({ name: "nodeimage_images", help: "The node's images, by phase.", labelNames: ["phase"] }, (gauge) => {
    for (const phase of ["Waiting", "Pulling", "Succeeded", "Failed"]) {
      gauge.set({ phase }, pullSet.pulls.filter(({ state }) => state.phase === phase).length);
    }
  });
}
