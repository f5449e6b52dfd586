// The daemon of a node that keeps images: it pulls what its NodeImage asks for, and keeps or removes what it pulled.
import type { PullQueue } from "../images/pull-queue.ts";
import type { PullRequest } from "../images/pull.ts";
import type { Puller } from "../images/puller.ts";
import { runTogether, type Runnable } from "../reconcile/run-together.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import { pause, type Clock } from "../time/clock.ts";
import { ImageAccess } from "./access.ts";
import { inventoryOf, takeCensus } from "./census/census.ts";
import { InventoryPublisher } from "./census/publisher.ts";
import { ImageCloser } from "./closer.ts";
import { secretReader } from "./cluster.ts";
import { answerEvictions } from "./evictions.ts";
import { Inventory } from "./inventory.ts";
import { KubeletChecks } from "./kubelet-checks.ts";
import type { Peering, PeerSettings } from "./peering.ts";
import { pullReporter } from "./pull-reporter.ts";
import { PullSet } from "./pull-set.ts";
import { waitsForRuntime } from "./pull-state.ts";
import { ClaimsFile } from "./retention/claims-file.ts";
import { Retention, type RetentionSettings } from "./retention/retention.ts";
import { runShell, type Reconciler, type ShellHooks, type ShellOptions } from "./shell.ts";
import { statusOf } from "./status.ts";
import { measureHost } from "./tasks/checks.ts";

export interface DaemonOptions extends ShellOptions, RetentionSettings {
  /** Where the daemon records what it has pulled. */
  readonly dataDir: string;
  readonly kubeletRootDir: string;
  /** The caller opens and closes its store. */
  readonly puller: Puller;
  /** Unset, the node neither serves layers to other nodes nor fetches from them. */
  readonly peers?: PeerSettings | undefined;
}

const secretRecheckMs = 30_000;
const imageRecheckMs = 10_000;
const diskRecheckMs = 2000;
const runtimeRecheckMs = 500;
const firstLookMs = 5000;

/** Runs until `signal` aborts. It outlasts every failure of the API server, a registry or the store. */
export function runDaemon(options: DaemonOptions, signal: AbortSignal): Promise<void> {
  return runShell(options, (hooks) => openReconciler(options, hooks, signal), signal);
}

async function openReconciler(options: DaemonOptions, hooks: ShellHooks, opening: AbortSignal): Promise<Reconciler> {
  const { nodeName, namespace, puller, client, log, metrics, clock } = options;
  const { store, queue } = puller;
  const inventory = new Inventory(store, log);
  const file = new ClaimsFile(options.dataDir, nodeName, store.name);
  const publisher = new InventoryPublisher({
    ...options,
    ...hooks,
    look: async (signal) => inventoryOf(await takeCensus(store, retention, signal)),
    isPulling: () => queue.running > 0,
  });
  const onChange = () => {
    hooks.onChange();
    publisher.invalidate();
  };
  const retention: Retention = await Retention.open({ ...options, ...hooks, onChange, store, inventory, file });
  const reporter = pullReporter({ log, metrics, clock, recordEvent: hooks.recordEvent });
  const readSecret = secretReader(client, namespace);
  const kubelet = store.name === "native" ? undefined : new KubeletChecks(options);
  const isHeldOpen = (name: string, signal: AbortSignal) => closer.isHeldOpen(name, signal);
  const access = new ImageAccess({ kubelet, puller, readSecret, isHeldOpen });
  const peering: Peering | undefined =
    options.peers &&
    (await (
      await import("./peering.ts")
    ).openPeering({
      ...options,
      ...hooks,
      settings: options.peers,
      store,
      expect: (repository, callerWants) => pullSet.expect(repository, callerWants),
    }));
  const pullSet = new PullSet({
    sharing: peering?.sharing,
    onDownloaded: reporter.downloaded,
    backend: {
      inspect: (reference, signal) => inventory.inspect(reference, signal),
      head: (request, signal) => puller.head(request, signal),
      pull(request, slot, signal) {
        const pull = (chosen: PullRequest) => puller.pull(chosen, slot, signal);
        const head = (chosen: PullRequest) => puller.head(chosen, signal);
        return access.pull(request, (chosen) => retention.track(chosen, { pull, head }, signal), signal);
      },
    },
    clock,
    slots: queue,
    readSecret,
    onChange({ wanted, state }, before) {
      reporter.changed(wanted, state, before);
      if (wanted.settings.tenant && wanted.settings.pin && state.phase !== before.phase) followPulls();
      hooks.onChange();
    },
    onNotice: ({ wanted }, reason, message) => reporter.notice(wanted, reason, message),
  });
  const closer: ImageCloser = new ImageCloser({ access, retention, inventory, pullSet, log, reporter });
  // Before the first status, from which the controller learns that this node can be a source.
  await peering?.tend(AbortSignal.any([opening, AbortSignal.timeout(firstLookMs)]));
  observePulls(metrics, pullSet, queue);
  log.info({ node: nodeName, backend: store.name }, "following the node's NodeImage");

  function followPulls(): void {
    retention.follow(pullSet.source?.uid, pullSet.images);
  }

  async function recheckImages(signal: AbortSignal): Promise<void> {
    const images = await retention.reconcile();
    if (!images) return;
    const ids = pullSet.pulls.flatMap(({ wanted }) => images.get(wanted.key)?.id ?? []);
    await pullSet.recheckImages(images, await inventory.damaged(ids, signal), (name) => retention.isPrivate(name));
    await closer.closeWronglyOpen(images, signal);
  }

  async function watchDisk(signal: AbortSignal): Promise<void> {
    if (await retention.relieve()) await recheckImages(signal);
  }

  /** Whoever asked can look at the inventory next. */
  async function evict(target: string, dryRun: boolean, signal: AbortSignal) {
    const answer = await retention.evict(target, dryRun, signal);
    if (!dryRun) await publisher.flush();
    return answer;
  }

  /** One probe stands in for all the pulls that wait, whose own pauses grow long. */
  let runtimeWasAway = false;
  async function watchRuntime(signal: AbortSignal): Promise<void> {
    if (!pullSet.pulls.some(({ state }) => waitsForRuntime(state))) return;
    const isAway = !(await inventory.list(signal).catch(() => undefined));
    if (runtimeWasAway && !isAway) for (const pull of pullSet.pulls) pull.runtimeReturned();
    runtimeWasAway = isAway;
  }

  return {
    measure: measureHost(store, clock),
    follow(nodeImage) {
      publisher.follow(nodeImage);
      pullSet.follow(nodeImage);
      followPulls();
    },
    status({ metadata, status }) {
      const { pulls, source } = pullSet;
      if (!source || source.uid !== metadata.uid || retention.settling) return undefined;
      return statusOf(
        { pulls, ...source, pins: retention.pins, backend: store.name, peer: peering?.status() },
        status,
        clock.now(),
      );
    },
    async run(signal) {
      using _peering = peering;
      const rechecks = [
        publisher,
        ...answerEvictions(options, evict),
        ...(peering ? [every(imageRecheckMs, clock, peering.tend)] : []),
        every(secretRecheckMs, clock, (stop) => pullSet.recheckSecrets(stop)),
        every(imageRecheckMs, clock, recheckImages),
        every(diskRecheckMs, clock, watchDisk),
        every(runtimeRecheckMs, clock, watchRuntime),
      ];
      await runTogether(rechecks, signal).finally(() => Promise.all([pullSet.stop(), retention.stop()]));
    },
  };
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

function observePulls(metrics: Metrics, pullSet: PullSet, queue: PullQueue): void {
  metrics.gauge({ name: "nodeimage_pull_queue_depth", help: "Pulls that wait for a slot." }, (gauge) =>
    gauge.set(queue.waiting),
  );
  metrics.gauge({ name: "nodeimage_pulls_in_flight", help: "Pulls that hold a slot." }, (gauge) =>
    gauge.set(queue.running),
  );
  metrics.gauge({ name: "nodeimage_images", help: "The node's images, by phase.", labelNames: ["phase"] }, (gauge) => {
    for (const phase of ["Waiting", "Pulling", "Succeeded", "Failed"]) {
      gauge.set({ phase }, pullSet.pulls.filter(({ state }) => state.phase === phase).length);
    }
  });
}
