// Runs a node's pods as processes, straight from the native store.
import { mkdir, realpath } from "node:fs/promises";
import { join } from "node:path";
import type { NativeStore } from "../../images/native/native-store.ts";
import type { Puller } from "../../images/puller.ts";
import { tryFileLock, type FileLock } from "../../linux/file-lock.ts";
import { aborted } from "../../time/clock.ts";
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
import { PodImages } from "./images.ts";
import { isUid, PodPaths } from "./layout.ts";
import type { LiveRun } from "./live-run.ts";
import { readLog } from "./logs.ts";
import { nodeUsage, osImage, pressureOf, resourcesOf } from "./machine-facts.ts";
import { readPods, recoverPod, removePodFolder, type Found } from "./pod-folder.ts";
import { PodWorker } from "./pod-worker.ts";
import { findStatus } from "./report.ts";
import { Host } from "./runtime/host.ts";
import { findProgram } from "./runtime/isolation.ts";
import { Sandbox } from "./runtime/sandbox.ts";
import { attachTo, connectToPort } from "./sessions.ts";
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
  readonly maxDiskPercent: number;
  readonly lock: FileLock;
  /** The pods on disk that have no worker yet. */
  readonly found: Map<string, Found>;
}

export async function openProcessProvider(context: NodeContext, options: ProcessOptions): Promise<Provider> {
  const { config, workDir, puller, maxDiskPercent } = options;
  const backend = puller.store;
  const isolation = await (config.isolation === "host"
    ? Host.open(backend, context.log)
    : Sandbox.open(config, context.address));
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
  const { capacity, allocatable } = await resourcesOf(folder, config.node.resources.allocatable);
  const images = new PodImages(puller, config.max_timeout);
  const machine = { ...context, config, conmon, isolation, backend, images, allocatable };
  return new ProcessProvider({ machine, folder, capacity, maxDiskPercent, found, lock: held.move() });
}

class ProcessProvider implements Provider {
  readonly name = "process";
  readonly #opened: Opened;
  readonly #machine: Machine;
  readonly #workers = new Map<string, PodWorker>();
  #closed = false;

  constructor(opened: Opened) {
    this.#opened = opened;
    this.#machine = opened.machine;
  }

  async run(signal: AbortSignal): Promise<void> {
    using _lock = this.#opened.lock;
    await aborted(signal);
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
    await removePodFolder(this.#machine, this.#pathsOf(uid), signal);
    this.#workers.delete(uid);
    this.#opened.found.delete(uid);
  }

  podUids(): Iterable<string> {
    return [...this.#opened.found.keys(), ...this.#workers.keys()];
  }

  async facts(signal: AbortSignal): Promise<NodeFacts> {
    const { folder, capacity, maxDiskPercent } = this.#opened;
    const { allocatable, clock, images } = this.#machine;
    const pressure = pressureOf(await nodeUsage(folder, clock.now()), maxDiskPercent);
    return {
      capacity,
      allocatable,
      pressure,
      images: await images.list(signal),
      nodeInfo: { osImage: await osImage() },
    };
  }

  async logs(pod: BoundPod, name: string, options: LogOptions, signal: AbortSignal) {
    const worker = this.#known(pod);
    const { record } = worker.container(name);
    const waiting = findStatus(worker.report(), name)?.state?.waiting;
    // While a container waits to start again, its status has the latest run as its last state.
    const run = options.previous && !(waiting && record.run?.exit) ? record.previous : record.run;
    const subject = `container "${name}" in pod "${pod.metadata.name}"`;
    if (!run && options.previous) throw new RequestError(400, `previous terminated ${subject} not found`);
    if (!run)
      throw new RequestError(400, `${subject} ${waiting ? `is waiting to start: ${waiting.reason}` : "never started"}`);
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
    // Any other port or address would be one of the host's own services, which the right to reach this pod does not cover.
    const containers = [...this.#known(pod).containers.values()];
    const addresses = containers.flatMap(({ live }) => live?.listeningAddresses(port) ?? []);
    if (addresses.length === 0)
      throw new RequestError(502, `no process of pod ${pod.metadata.name} listens on port ${port}`);
    return connectToPort(addresses, port, signal);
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
    const { config, clock, isolation, allocatable } = this.#machine;
    const paths = this.#pathsOf(uid);
    const found = this.#opened.found.get(uid);
    const saved = typeof found === "object" ? found : undefined;
    if (found) await recoverPod(this.#machine, paths, saved);
    if (this.#closed) return undefined;

    const others = [...this.#workers.values()].filter(({ done }) => !done).map((worker) => worker.pod);
    const record = saved ?? { isolation: config.isolation, startTime: clock.now(), containers: new Map() };
    const worker = new PodWorker(this.#machine, paths, record, pod);
    this.#workers.set(uid, worker);
    this.#opened.found.delete(uid);
    // A saved pod is checked again too, since the agent may now be another user, or on another kernel.
    const failure =
      (saved ? undefined : lostState(pod, found)) ??
      refusal(pod, isolation.abilities) ??
      (saved ? undefined : shortage(pod, others, allocatable));
    if (failure && !isFinished(pod.status?.phase)) worker.fail(failure);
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
