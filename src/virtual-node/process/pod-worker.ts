// Takes one pod's next steps. It drives itself, so containers restart while the API server is away.
import { mkdir } from "node:fs/promises";
import { messageOf } from "../../telemetry/logger.ts";
import { backoffDelay, retry } from "../../time/backoff.ts";
import { oneAtATime } from "../../time/one-at-a-time.ts";
import { RequestError, type BoundPod, type PodReport } from "../provider.ts";
import { ephemeralRefusal, type Abilities } from "./admission.ts";
import { ContainerWorker } from "./container-worker.ts";
import type { Machine, PodContext } from "./context.ts";
import type { Sources } from "./environment.ts";
import { evicted } from "./eviction/decisions.ts";
import type { PodPaths } from "./layout.ts";
import { bootId, processTree, socketsOf } from "./linux/processes.ts";
import { hostNetwork, ownNetwork, type PodNetwork } from "./network/pod-network.ts";
import { nextSteps, type PodFacts } from "./next-steps.ts";
import { releasePod } from "./pod-folder.ts";
import { reportOf } from "./report.ts";
import { removeRun } from "./runtime/clean-up.ts";
import { allMembersOf, NotStarted } from "./spec.ts";
import { writeRecord, type Failure, type PodRecord } from "./state.ts";
import { PodVolumes } from "./volumes/pod-volumes.ts";

/** The Node authorizer learns of a new pod a moment after we do, and refuses its token until then. */
const volumeBackoff = { initialMs: 50, maxMs: 10_000 };
const releaseBackoff = { initialMs: 1000, maxMs: 60_000 };
const evictionGraceSeconds = 1;

export class PodWorker {
  pod: BoundPod;
  readonly paths: PodPaths;
  readonly network: PodNetwork;
  readonly containers = new Map<string, ContainerWorker>();
  /** Nothing runs, and nothing will. */
  done = false;
  readonly #machine: Machine;
  readonly #record: PodRecord;
  readonly #context: PodContext;
  readonly #tasks = new Set<Promise<void>>();
  readonly #closed = new AbortController();
  readonly #finished = new AbortController();
  readonly #released = new AbortController();
  #stopping = false;
  #endingSince: number | undefined;
  #killAt = Infinity;
  #cancelTimer: (() => void) | undefined;
  #hasMemory = false;
  #volumeProblems: string[] = [];
  #volumeFailures = 0;

  /** `addresses` are those of a network that an earlier agent set up for the pod. */
  constructor(machine: Machine, paths: PodPaths, record: PodRecord, pod: BoundPod, addresses: readonly string[]) {
    this.pod = pod;
    this.paths = paths;
    this.#machine = machine;
    this.#record = record;
    const user = {
      pod: () => this.pod,
      sockets: () => this.#sockets(),
      warn: (reason: string, message: string) => this.#context.event("Warning", reason, message),
    };
    this.network = record.ownNetwork
      ? ownNetwork({ paths, addresses, folders: machine.config.cni, signal: this.#finished.signal }, user)
      : hostNetwork(machine.address, user);
    this.#context = {
      machine,
      paths,
      volumes: new PodVolumes(paths, record.isolation === "sandbox"),
      network: this.network,
      mainProcessOf: (name) => this.containers.get(name)?.live?.mainProcess,
      pod: () => this.pod,
      sources: () => this.#sources(),
      syncVolumes: oneAtATime(() => this.#syncVolumes()),
      save: oneAtATime(async () => {
        await mkdir(paths.dir, { recursive: true, mode: 0o700 });
        await writeRecord(paths.state, record);
      }),
      changed: () => {
        this.#step();
        machine.podChanged(paths.uid);
      },
      event: (...event) => machine.events.record(this.pod, ...event),
      background: (work) => this.#background(work),
    };
    this.#addContainers();
  }

  get abilities(): Abilities {
    const { abilities } = this.#machine.isolation;
    return abilities.isolation === "sandbox" ? { ...abilities, ownNetwork: this.#record.ownNetwork } : abilities;
  }

  get isEvicted(): boolean {
    return this.#record.failure?.reason === evicted;
  }

  /** Aborts once the pod has finished, and has tried to give up what it held. */
  get released(): AbortSignal {
    return AbortSignal.any([this.#released.signal, this.#closed.signal]);
  }

  /** With `graceSeconds`, the pod is to stop. */
  update(pod: BoundPod, graceSeconds?: number): PodReport {
    this.pod = pod;
    this.#addContainers();
    if (graceSeconds !== undefined) {
      this.#stopping = true;
      this.#beginGrace(graceSeconds);
    }
    this.#step();
    if (!this.done) {
      // Volumes stay fresh during the grace period too. What keeps a container from starting shows in its status.
      this.#background(() => this.#context.syncVolumes().catch(() => undefined));
      for (const container of this.containers.values()) container.retry();
    }
    return this.report();
  }

  report(): PodReport {
    return reportOf(this.#facts(), this.network.addresses);
  }

  fail(failure: Failure): void {
    if (this.#record.failure) return;
    this.#record.failure = failure;
    this.#context.event("Warning", failure.reason, failure.message);
    this.#background(() => this.#context.save());
  }

  /** It overrides the pod's grace period, and any other cause of its failure. */
  evict(failure: Failure): void {
    if (this.done || this.isEvicted) return;
    this.#record.failure = undefined;
    this.fail(failure);
    this.#context.changed();
  }

  /** Frees the last of a finished pod's disk. */
  async dropLogs(): Promise<void> {
    if (!this.#released.signal.aborted) return;
    for (const run of await this.paths.runs()) await removeRun(run);
  }

  container(name: string): ContainerWorker {
    const container = this.containers.get(name);
    if (!container) throw new RequestError(400, `container ${name} has not started`);
    return container;
  }

  /** Stops looking after the containers, and leaves them as they are. */
  async close(): Promise<void> {
    this.#closed.abort();
    this.#finished.abort();
    this.#cancelTimer?.();
    while (this.#tasks.size > 0) await Promise.all(this.#tasks);
  }

  /** Ephemeral containers come later than the pod. */
  #addContainers(): void {
    for (const member of allMembersOf(this.pod)) {
      const { name } = member.container;
      if (this.containers.has(name)) continue;
      const record = this.#record.containers.get(name) ?? {};
      this.#record.containers.set(name, record);
      const worker = new ContainerWorker(this.#context, member, record);
      this.containers.set(name, worker);
      if (member.role !== "ephemeral" || record.run) continue;
      worker.refusal = ephemeralRefusal(this.pod, member, this.abilities);
      if (worker.refusal) this.#context.event("Warning", worker.refusal.reason, worker.refusal.message);
    }
  }

  #sockets(): Set<string> {
    const tests = [...this.containers.values()].flatMap(({ live }) => live?.roots() ?? []);
    return socketsOf(tests.length > 0 ? processTree(({ pid }) => tests.some((isRoot) => isRoot(pid))) : []);
  }

  #facts(): PodFacts {
    const { startTime, failure } = this.#record;
    const container = (name: string) => this.containers.get(name)?.facts ?? {};
    return { pod: this.pod, startTime, failure, stopping: this.#stopping, bootId: bootId(), container };
  }

  #step(): void {
    if (this.done || this.#closed.signal.aborted) return;
    const { clock } = this.#machine;
    const { terminationGracePeriodSeconds = 30 } = this.pod.spec;
    const now = clock.now();
    const steps = nextSteps(this.#facts(), now, this.#killAt);
    switch (steps.kind) {
      case "fail":
        this.fail(steps.failure);
        return this.#step();
      case "run":
        for (const member of allMembersOf(this.pod)) {
          const { name } = member.container;
          const why = `Container ${name} definition changed, will be restarted`;
          if (steps.start.includes(name)) this.container(name).start(member);
          if (steps.replace.includes(name))
            this.container(name).replace(now + terminationGracePeriodSeconds * 1000, why);
        }
        return this.#wakeAt(steps.wakeAt);
      case "end":
        if (!this.#stopping) this.#beginGrace(terminationGracePeriodSeconds);
        if (this.isEvicted) this.#beginGrace(evictionGraceSeconds);
        for (const name of steps.stop) this.container(name).stop(this.#killAt, `Stopping container ${name}`);
        return this.#wakeAt(now < this.#killAt ? this.#killAt : Infinity);
      case "done":
        this.#wakeAt(Infinity);
        return this.#release();
    }
  }

  #beginGrace(seconds: number): void {
    this.#endingSince ??= this.#machine.clock.now();
    this.#killAt = Math.min(this.#killAt, this.#endingSince + seconds * 1000);
  }

  #wakeAt(time: number): void {
    const { clock } = this.#machine;
    this.#cancelTimer?.();
    this.#cancelTimer = time === Infinity ? undefined : clock.after(time - clock.now(), this.#context.changed);
  }

  /** A finished pod keeps its logs, and gives up its Secrets, volumes, images and address. */
  #release(): void {
    this.done = true;
    this.#finished.abort();
    this.#background(async (signal) => {
      // These are the tasks before this one.
      await Promise.all(this.#tasks);
      const onRetry = (error: unknown) => {
        this.#released.abort();
        this.#context.event("Warning", "FailedKillPod", `Failed to clean up after the pod: ${messageOf(error)}`);
      };
      const { clock } = this.#machine;
      await retry(() => releasePod(this.#machine, this.paths, signal), {
        backoff: releaseBackoff,
        onRetry,
        clock,
        signal,
      });
      this.#released.abort();
    });
  }

  #sources(): Sources | undefined {
    const { dependencies, address, allocatable, client } = this.#machine;
    // Asking would start watches that nothing ends.
    if (this.#finished.signal.aborted) return undefined;
    const { configMaps, secrets, unread } = dependencies.of(this.pod);
    if (unread.length > 0) return undefined;
    return {
      pod: this.pod,
      configMaps,
      secrets,
      address,
      podIPs: this.network.addresses,
      allocatable,
      apiServer: new URL(client.access.cluster.server),
    };
  }

  async #syncVolumes(): Promise<void> {
    const { isolation, tokens, podChanged } = this.#machine;
    const { signal } = this.#finished;
    signal.throwIfAborted();
    const sources = this.#sources();
    if (!sources) return;
    if (!this.#hasMemory) {
      await mkdir(this.paths.dir, { recursive: true, mode: 0o700 });
      await isolation.preparePod(this.paths);
      this.#hasMemory = true;
    }
    const problems = await this.#context.volumes.sync(sources, (source) => tokens.get(this.pod, source, signal));
    signal.throwIfAborted();
    const messages = problems.map(({ message }) => message);
    for (const message of messages) {
      if (!this.#volumeProblems.includes(message)) this.#context.event("Warning", "FailedMount", message);
    }
    this.#volumeProblems = messages;
    this.#volumeFailures = problems.length > 0 ? this.#volumeFailures + 1 : 0;
    if (problems.length > 0) podChanged(this.paths.uid, backoffDelay(volumeBackoff, this.#volumeFailures));
    const blocking = problems.find(({ blocks }) => blocks);
    if (blocking) throw new NotStarted("ContainerCreating", blocking.message);
  }

  #background(work: (signal: AbortSignal) => Promise<void>): void {
    const { signal } = this.#closed;
    const task = work(signal)
      .catch((err: unknown) => {
        if (!signal.aborted) this.#machine.log.error({ err, uid: this.paths.uid }, "cannot look after a pod");
      })
      .finally(() => this.#tasks.delete(task));
    this.#tasks.add(task);
  }
}
