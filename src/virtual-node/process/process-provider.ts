// Runs a node's pods as processes, straight from the native store.
import { mkdir, realpath } from "node:fs/promises";
import { join } from "node:path";
import type { NativeStore } from "../../images/native/native-store.ts";
import type { Puller } from "../../images/puller.ts";
import { tryFileLock } from "../../linux/file-lock.ts";
import { messageOf } from "../../telemetry/logger.ts";
import {
  isFinished,
  RequestError,
  type BoundPod,
  type LogOptions,
  type NodeContext,
  type NodeFacts,
  type Provider,
  type Stats,
  type Streams,
} from "../provider.ts";
import { refusal } from "./admission.ts";
import type { ProcessConfig } from "./config.ts";
import type { Machine } from "./context.ts";
import { pressureRejection } from "./eviction/decisions.ts";
import { Evictor } from "./eviction/evictor.ts";
import { thresholdsOf, type Thresholds } from "./eviction/settings.ts";
import { PodImages } from "./images.ts";
import { isUid, PodPaths } from "./layout.ts";
import type { LiveRun } from "./live-run.ts";
import { readLog } from "./logs.ts";
import { nodeUsage, osImage, resourcesOf } from "./machine-facts.ts";
import { missingDnsWarning } from "./network-files.ts";
import { attachedAddresses } from "./network/attachment.ts";
import { readNetwork } from "./network/cni-config.ts";
import { readPods, recoverPod, removePodFolder, type Found } from "./pod-folder.ts";
import { PodWorker } from "./pod-worker.ts";
import { findStatus } from "./report.ts";
import { Host } from "./runtime/host.ts";
import { findProgram } from "./runtime/isolation.ts";
import { Sandbox } from "./runtime/sandbox.ts";
import { attachTo } from "./sessions.ts";
import { shortage } from "./shortage.ts";
import { membersOf } from "./spec.ts";
import type { Failure } from "./state.ts";

export interface ProcessOptions {
  readonly config: ProcessConfig;
  readonly workDir: string;
  readonly puller: Puller<NativeStore>;
  readonly maxDiskPercent: number;
}

interface Opened {
  readonly machine: Machine;
  readonly folder: string;
  readonly capacity: Record<string, string>;
  readonly thresholds: Thresholds;
  readonly lock: Disposable;
  /** The pods on disk that have no worker yet. */
  readonly found: Map<string, Found>;
}

export async function openProcessProvider(context: NodeContext, options: ProcessOptions): Promise<Provider> {
  const { config, workDir, puller, maxDiskPercent } = options;
  const backend = puller.store;
  const isolation = await (config.isolation === "host" ? Host.open(backend, context.log) : Sandbox.open(config));
  const conmon = findProgram([config.conmon]);
  if (!conmon)
    throw new Error(
      `cannot find ${config.conmon}, which supervises containers: install conmon, or set "conmon" in --config`,
    );
  await mkdir(join(workDir, "pods"), { recursive: true, mode: 0o700 });
  const folder = await realpath(join(workDir, "pods"));
  if (config.isolation === "host" && folder.includes(":"))
    throw new Error(`${folder} has a colon, so it cannot be on a pod's PATH: set work_dir`);
  using held = new DisposableStack();
  const lock = held.use(tryFileLock(join(folder, "lock")));
  if (!lock) throw new Error(`another node is using ${folder}: give each its own --data-dir or work_dir`);

  const found = await readPods(folder, config.isolation);
  for (const uid of await backend.holds.pods()) if (!found.has(uid)) found.set(uid, "missing");
  const thresholds = thresholdsOf(config.eviction, maxDiskPercent);
  const { capacity, allocatable } = await resourcesOf(folder, thresholds, config.node.resources.allocatable);
  const images = new PodImages(puller, config.max_timeout);
  const machine = { ...context, config, conmon, isolation, backend, images, allocatable };
  return new ProcessProvider({ machine, folder, capacity, thresholds, found, lock: held.move() });
}

class ProcessProvider implements Provider {
  readonly name = "process";
  readonly #opened: Opened;
  readonly #machine: Machine;
  readonly #workers = new Map<string, PodWorker>();
  readonly #evictor: Evictor;
  #closed = false;

  constructor(opened: Opened) {
    this.#opened = opened;
    this.#machine = opened.machine;
    const workers = () => (opened.found.size > 0 ? [] : [...this.#workers.values()]);
    this.#evictor = new Evictor({ ...opened, workers });
  }

  async run(signal: AbortSignal): Promise<void> {
    using _lock = this.#opened.lock;
    await this.#evictor.run(signal);
    this.#closed = true;
    await Promise.all(this.#workers.values().map((worker) => worker.close()));
  }

  async syncPod(pod: BoundPod) {
    return (await this.#workerFor(pod))?.update(pod);
  }

  async stopPod(pod: BoundPod, graceSeconds: number) {
    const { uid } = pod.metadata;
    if (!this.#workers.has(uid) && !this.#opened.found.has(uid)) return undefined;
    return (await this.#workerFor(pod))?.update(pod, graceSeconds);
  }

  async removePod(uid: string, signal: AbortSignal): Promise<void> {
    await this.#workers.get(uid)?.close();
    // First, so that a removal which has to be repeated keeps no pod from being admitted or evicted.
    this.#workers.delete(uid);
    this.#opened.found.delete(uid);
    await removePodFolder(this.#machine, this.#pathsOf(uid), signal);
  }

  podUids(): Iterable<string> {
    return [...this.#opened.found.keys(), ...this.#workers.keys()];
  }

  async facts(signal: AbortSignal): Promise<NodeFacts> {
    const { allocatable, config, images } = this.#machine;
    const noNetwork = (error: unknown) => ({
      reason: "KubeletNotReady",
      message: `NetworkPluginNotReady: ${messageOf(error)}`,
    });
    return {
      capacity: this.#opened.capacity,
      allocatable,
      notReady: config.cni && (await readNetwork(config.cni).then(() => undefined, noNetwork)),
      pressure: this.#evictor.pressures,
      images: await images.list(signal),
      nodeInfo: { osImage: await osImage() },
    };
  }

  async logs(pod: BoundPod, name: string, options: LogOptions, signal: AbortSignal) {
    const worker = this.#known(pod);
    const { record } = worker.container(name);
    const { waiting, terminated } = findStatus(worker.report(), name)?.state ?? {};
    // While a container waits to start again, its status has the latest run as its last state.
    const run = options.previous && !(waiting && record.run?.exit) ? record.previous : record.run;
    const subject = `container "${name}" in pod "${pod.metadata.name}"`;
    if (!run && options.previous) throw new RequestError(400, `previous terminated ${subject} not found`);
    if (!run && waiting) throw new RequestError(400, `${subject} is waiting to start: ${waiting.reason}`);
    if (!run) throw new RequestError(400, `${subject} never started${terminated ? `: ${terminated.message}` : ""}`);
    const source = {
      folder: worker.paths.run(run.id).logs,
      maxFiles: this.#machine.config.logs.max_files,
      hasEnded: () => run.exit !== undefined || !this.#workers.has(pod.metadata.uid),
    };
    return readLog(source, options, signal);
  }

  async exec(pod: BoundPod, name: string, command: string[], streams: Streams, signal: AbortSignal) {
    return this.#running(pod, name).exec(command, streams, signal);
  }

  async attach(pod: BoundPod, name: string, streams: Streams, signal: AbortSignal) {
    return attachTo(this.#running(pod, name).paths, streams, signal);
  }

  async portForward(pod: BoundPod, port: number, signal: AbortSignal) {
    return this.#known(pod)
      .network.forward(port, signal)
      .catch((error: unknown) => {
        signal.throwIfAborted();
        throw new RequestError(502, `cannot connect to port ${port} of pod ${pod.metadata.name}: ${messageOf(error)}`);
      });
  }

  async stats(): Promise<Stats> {
    const containers: Stats["containers"] = [];
    for (const [podUid, worker] of this.#workers) {
      for (const [name, { live }] of worker.containers) {
        const usage = await live?.usage();
        if (usage) containers.push({ ...usage, podUid, name });
      }
    }
    return { node: await nodeUsage(this.#opened.folder, this.#machine.clock.now()), containers };
  }

  #pathsOf(uid: string): PodPaths {
    if (!isUid(uid)) throw new Error(`${JSON.stringify(uid)} is not a pod's UID`);
    return new PodPaths(join(this.#opened.folder, uid));
  }

  /** Undefined once the agent is stopping. */
  async #workerFor(pod: BoundPod): Promise<PodWorker | undefined> {
    const { uid } = pod.metadata;
    const known = this.#workers.get(uid);
    if (known) return known;
    const { config, clock, events, allocatable } = this.#machine;
    const paths = this.#pathsOf(uid);
    const found = this.#opened.found.get(uid);
    const saved = typeof found === "object" ? found : undefined;
    if (found) await recoverPod(this.#machine, paths, saved);
    const addresses = found ? await attachedAddresses(paths) : [];
    if (this.#closed) return undefined;

    const others = [...this.#workers.values()].filter(({ done }) => !done).map((worker) => worker.pod);
    const ownNetwork = config.cni !== undefined && !pod.spec.hostNetwork;
    const record = saved ?? { isolation: config.isolation, startTime: clock.now(), ownNetwork, containers: new Map() };
    const worker = new PodWorker(this.#machine, paths, record, pod, addresses);
    this.#workers.set(uid, worker);
    this.#opened.found.delete(uid);
    // A saved pod is checked again too, since the agent may now be another user, or on another kernel.
    const failure =
      (saved ? undefined : lostState(pod, found)) ??
      refusal(pod, worker.abilities) ??
      (saved ? undefined : (pressureRejection(pod, this.#evictor.pressures) ?? shortage(pod, others, allocatable)));
    if (isFinished(pod.status?.phase)) return worker;
    const warning = saved ? undefined : missingDnsWarning(pod, config);
    if (failure) worker.fail(failure);
    else if (warning) events.record(pod, "Warning", "MissingClusterDNS", warning);
    return worker;
  }

  #known({ metadata }: BoundPod): PodWorker {
    const worker = this.#workers.get(metadata.uid);
    if (!worker) throw new RequestError(404, `pod ${metadata.name} has not started on this node`);
    return worker;
  }

  #running(pod: BoundPod, name: string): LiveRun {
    const { live } = this.#known(pod).container(name);
    if (!live) throw new RequestError(400, `container ${name} is not running`);
    return live;
  }
}

/** Without its record we cannot tell what a pod has done, and must not do it twice. */
function lostState(pod: BoundPod, found: Found | undefined): Failure | undefined {
  const hasRun = membersOf(pod).some(({ container }) => findStatus(pod.status, container.name)?.containerID);
  if (found !== "corrupt" && !hasRun) return undefined;
  const message = `the pod's state.json on the node is ${found === "corrupt" ? "corrupt" : "missing"}, so its containers were killed`;
  return { reason: "StateLost", message };
}
