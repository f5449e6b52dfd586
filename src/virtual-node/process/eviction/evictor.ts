// Watches the node's memory and disk, and the pods' own limits, and evicts pods to keep the node alive.
import { statfs } from "node:fs/promises";
import { totalmem } from "node:os";
import { parseQuantity } from "../../../kube/quantity.ts";
import { runTogether } from "../../../reconcile/run-together.ts";
import { pause } from "../../../time/clock.ts";
import type { Machine } from "../context.ts";
import { availableMemory } from "../machine-facts.ts";
import type { PodWorker } from "../pod-worker.ts";
import type { Failure } from "../state.ts";
import {
  amountOf,
  chooseVictim,
  hasStorageLimit,
  limitEviction,
  pressureEviction,
  type Pressure,
  type Signal,
} from "./decisions.ts";
import type { Thresholds } from "./settings.ts";
import { memoryUsage, storageUsage } from "./usage.ts";

export interface EvictorOptions {
  readonly machine: Machine;
  readonly folder: string;
  readonly thresholds: Thresholds;
  /** None until all the pods on disk are known, or the wrong one might go. */
  workers(this: void): PodWorker[];
}

const nodeIntervalMs = 1000;
const limitsIntervalMs = 5000;
/** A check that is slow, as a walk of a million files is, runs less often: it may take a twentieth of the time. */
const restFactor = 20;
const longestIntervalMs = 60_000;
/** How long the next eviction waits for a pod to give back what it used. */
const cleanUpMs = 30_000;

export class Evictor {
  readonly #options: EvictorOptions;
  /** By the monotonic clock. A condition outlasts its cause, so that the scheduler does not send pods back at once. */
  readonly #lastSeen = new Map<Pressure, number>();

  constructor(options: EvictorOptions) {
    this.#options = options;
  }

  get pressures(): Pressure[] {
    return [...this.#lastSeen.keys()].toSorted();
  }

  run(signal: AbortSignal): Promise<void> {
    // Each has a loop of its own, so that a long walk of the disk does not delay an eviction for memory.
    const checks = [
      this.#repeat(nodeIntervalMs, (stop) => this.#guardMemory(stop)),
      this.#repeat(nodeIntervalMs, (stop) => this.#guardDisk(stop)),
      this.#repeat(limitsIntervalMs, (stop) => this.#enforceLimits(stop)),
    ];
    return runTogether(checks, signal);
  }

  /** `check` gives true if it evicted a pod, and the node must be looked at again. */
  #repeat(intervalMs: number, check: (signal: AbortSignal) => Promise<boolean>) {
    const { clock, log } = this.#options.machine;
    async function run(signal: AbortSignal): Promise<void> {
      while (!signal.aborted) {
        const began = clock.monotonic();
        const again = await check(signal).catch((err: unknown) => {
          if (!signal.aborted) log.warn({ err }, "cannot check whether a pod must be evicted");
        });
        const restMs = Math.min((clock.monotonic() - began) * restFactor, longestIntervalMs);
        if (!again) await pause(clock, Math.max(intervalMs, restMs), signal);
      }
    }
    return { run };
  }

  async #guardMemory(signal: AbortSignal): Promise<boolean> {
    const shortage = await this.#memoryShortage(signal);
    return shortage !== undefined && this.#relieve(shortage, await memoryUsage(this.#active(), signal), signal);
  }

  async #guardDisk(signal: AbortSignal): Promise<boolean> {
    if (!(await this.#diskShortage())) return false;
    for (const worker of this.#options.workers()) await worker.dropLogs();
    const first = await this.#diskShortage();
    if (!first) return false;
    const usage = await storageUsage(this.#active(), first.resource === "inodes" ? "inodes" : "bytes", signal);
    // The walk can be long.
    const shortage = await this.#diskShortage();
    const used = usage.map(({ worker, total }) => ({ worker, used: total }));
    return shortage?.resource === first.resource && this.#relieve(shortage, used, signal);
  }

  async #enforceLimits(signal: AbortSignal): Promise<boolean> {
    const limited = this.#active().filter(({ pod }) => hasStorageLimit(pod));
    for (const { worker, ...usage } of await storageUsage(limited, "bytes", signal)) {
      const failure = limitEviction(worker.pod, usage);
      if (failure) this.#evict(worker, failure);
    }
    return false;
  }

  async #relieve(shortage: Signal, usage: { worker: PodWorker; used: number }[], signal: AbortSignal) {
    const { nodeName, events, clock } = this.#options.machine;
    const node = { apiVersion: "v1", kind: "Node", metadata: { name: nodeName, uid: nodeName } };
    events.record(node, "Warning", "EvictionThresholdMet", `Attempting to reclaim ${shortage.resource}`);
    const candidates = usage.filter(({ worker }) => !worker.done).map((each) => ({ ...each, pod: each.worker.pod }));
    const victim = chooseVictim(shortage.resource, candidates);
    if (!victim) return false;
    this.#evict(victim.worker, pressureEviction(shortage, victim));
    await pause(clock, cleanUpMs, AbortSignal.any([signal, victim.worker.released]));
    return true;
  }

  #evict(worker: PodWorker, failure: Failure): void {
    const { name, namespace } = worker.pod.metadata;
    this.#options.machine.log.warn({ pod: `${namespace}/${name}`, why: failure.message }, "evicting a pod");
    worker.evict(failure);
  }

  #active(): PodWorker[] {
    return this.#options.workers().filter(({ done, isEvicted }) => !done && !isEvicted);
  }

  async #memoryShortage(signal: AbortSignal): Promise<Signal | undefined> {
    const { machine, thresholds } = this.#options;
    const threshold = amountOf(thresholds.memory, totalmem());
    const signals: Signal[] = [{ resource: "memory", available: await availableMemory(), threshold }];
    // What the config holds back from the pods is the host's.
    const allocatable = parseQuantity(machine.config.node.resources.allocatable?.memory ?? "");
    if (allocatable !== undefined && threshold > 0) {
      const used = (await memoryUsage(this.#active(), signal)).reduce((sum, pod) => sum + pod.used, 0);
      signals.push({ resource: "memory", available: Math.max(0, allocatable + threshold - used), threshold });
    }
    return this.#note("MemoryPressure", signals);
  }

  async #diskShortage(): Promise<Signal | undefined> {
    const { folder, thresholds } = this.#options;
    const { blocks, bavail, bsize, files, ffree } = await statfs(folder);
    const signals: Signal[] = [
      {
        resource: "ephemeral-storage",
        available: bavail * bsize,
        threshold: amountOf(thresholds.disk, blocks * bsize),
      },
      // Btrfs, for one, counts no inodes.
      { resource: "inodes", available: files > 0 ? ffree : Infinity, threshold: amountOf(thresholds.inodes, files) },
    ];
    return this.#note("DiskPressure", signals);
  }

  /** Gives the first signal that is below its threshold. */
  #note(pressure: Pressure, signals: Signal[]): Signal | undefined {
    const { clock, config, nodeChanged } = this.#options.machine;
    const shortage = signals.find(({ available, threshold }) => available < threshold);
    const [now, lastSeen] = [clock.monotonic(), this.#lastSeen.get(pressure)];
    if (shortage) this.#lastSeen.set(pressure, now);
    else if (now - (lastSeen ?? now) >= config.eviction.pressure_transition_period) this.#lastSeen.delete(pressure);
    if (this.#lastSeen.has(pressure) !== (lastSeen !== undefined)) nodeChanged();
    return shortage;
  }
}
