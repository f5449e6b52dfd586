// What every daemon does, whoever pulls for it: watch the NodeImage, write its status, renew a Lease, and run tasks.
import { nodeImageKind, type NodeImage, type NodeImageStatus } from "../api/v1alpha1/index.ts";
import { Cache } from "../kube/cache.ts";
import type { KubeClient } from "../kube/client.ts";
import type { EventRecorder } from "../kube/events.ts";
import { runTogether, type Runnable } from "../reconcile/run-together.ts";
import type { Logger } from "../telemetry/logger.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Readiness } from "../telemetry/server.ts";
import type { Clock } from "../time/clock.ts";
import { statusStore } from "./cluster.ts";
import { runHeartbeat } from "./heartbeat.ts";
import { StatusWriter } from "./status-writer.ts";
import type { Measure } from "./tasks/checks.ts";
import { runTasks } from "./tasks/runner.ts";
import type { UpgradeHandler } from "./tasks/upgrade-handler.ts";

export interface ShellOptions {
  readonly nodeName: string;
  /** The operator's: where the Lease lives, and a Secret whose reference names no namespace. */
  readonly namespace: string;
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

/** On the node's NodeImage. */
export type RecordEvent = (type: "Normal" | "Warning", reason: string, message: string) => void;

export interface ShellHooks {
  /** The status may have changed. */
  readonly onChange: () => void;
  readonly recordEvent: RecordEvent;
  /** Another object of this size was written, which counts against the status's budget. */
  readonly onOtherWrite: (bytes: number) => void;
}

/** Gets a node the images of its NodeImage. It runs from the first `follow` on. */
export interface Reconciler extends Runnable {
  /** Called for each new generation or object, and with undefined when there is no NodeImage. */
  follow(nodeImage: NodeImage | undefined): void;
  /** The status that `stored` should have now, or undefined while that is not known. */
  status(stored: NodeImage): NodeImageStatus | undefined;
  /** For the checks of a NodeTask. */
  readonly measure: Measure;
}

/** Runs until `signal` aborts. It outlasts every failure of the API server. */
export async function runShell(
  options: ShellOptions,
  open: (hooks: ShellHooks) => Reconciler | Promise<Reconciler>,
  signal: AbortSignal,
): Promise<void> {
  const { nodeName, client, events, log, clock } = options;
  const cache = new Cache(client, nodeImageKind, { fieldSelector: `metadata.name=${nodeName}`, log, clock });
  const writer = statusWriter(options, (stored) => reconciler.status(stored));
  const reconciler = await open({
    onChange: () => writer.update(),
    onOtherWrite: (bytes) => writer.charge(bytes),
    recordEvent(type, reason, message) {
      const nodeImage = cache.get(nodeName);
      if (nodeImage) events.record(nodeImage, type, reason, message);
    },
  });

  const unsubscribe = cache.onChange((nodeImage, previous) => {
    const [now, before] = [nodeImage?.metadata, previous?.metadata];
    if (now?.uid !== before?.uid || now?.generation !== before?.generation) reconciler.follow(nodeImage);
    writer.observe(nodeImage);
  });
  options.readiness.set("the NodeImage watch", () => cache.synced);

  async function reconcile(stop: AbortSignal): Promise<void> {
    await cache.whenSynced(stop);
    // The cache reports no change for an object that was deleted while the daemon was down.
    if (cache.synced && !cache.get(nodeName)) reconciler.follow(undefined);
    await reconciler.run(stop);
  }

  try {
    await runTogether(
      [
        cache,
        { run: reconcile },
        { run: (stop) => runHeartbeat({ ...options, onRenewed: () => options.upgradeHandler?.reported?.() }, stop) },
        { run: (stop) => runTasks({ ...options, measure: reconciler.measure }, stop) },
      ],
      signal,
    );
  } finally {
    unsubscribe();
    await writer.stop();
  }
}

function statusWriter({ client, nodeName, clock, log, metrics }: ShellOptions, truth: Reconciler["status"]) {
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
    truth,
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
