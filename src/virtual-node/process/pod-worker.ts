// Takes one pod's next steps. It drives itself, so containers restart while the API server is away.
import { mkdir } from "node:fs/promises";
import { backoffDelay } from "../../time/backoff.ts";
import { oneAtATime } from "../../time/one-at-a-time.ts";
import { RequestError, type BoundPod, type PodReport } from "../provider.ts";
import { ContainerWorker } from "./container-worker.ts";
import type { Machine, PodContext } from "./context.ts";
import type { Sources } from "./environment.ts";
import type { PodPaths } from "./layout.ts";
import { bootId } from "./linux/processes.ts";
import { nextSteps, type PodFacts } from "./next-steps.ts";
import { releasePod } from "./pod-folder.ts";
import { reportOf } from "./report.ts";
import { membersOf, NotStarted } from "./spec.ts";
import { writeRecord, type Failure, type PodRecord } from "./state.ts";
import { PodVolumes } from "./volumes/pod-volumes.ts";

/** The Node authorizer learns of a new pod a moment after we do, and refuses its token until then. */
const volumeBackoff = { initialMs: 50, maxMs: 10_000 };

export class PodWorker {
  pod: BoundPod;
  readonly paths: PodPaths;
  readonly containers = new Map<string, ContainerWorker>();
  /** Nothing runs, and nothing will. */
  done = false;
  readonly #machine: Machine;
  readonly #record: PodRecord;
  readonly #context: PodContext;
  readonly #tasks = new Set<Promise<void>>();
  readonly #closed = new AbortController();
  readonly #finished = new AbortController();
  #stopping = false;
  #endingSince: number | undefined;
  #killAt = Infinity;
  #cancelTimer: (() => void) | undefined;
  #hasMemory = false;
  #volumeProblems: string[] = [];
  #volumeFailures = 0;

  constructor(machine: Machine, paths: PodPaths, record: PodRecord, pod: BoundPod) {
    this.pod = pod;
    this.paths = paths;
    this.#machine = machine;
    this.#record = record;
    this.#context = {
      machine,
      paths,
      volumes: new PodVolumes(paths),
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
    for (const member of membersOf(pod)) {
      const { name } = member.container;
      const own = record.containers.get(name) ?? {};
      record.containers.set(name, own);
      this.containers.set(name, new ContainerWorker(this.#context, member, own));
    }
  }

  /** With `graceSeconds`, the pod is to stop. */
  update(pod: BoundPod, graceSeconds?: number): PodReport {
    this.pod = pod;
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
    return reportOf(this.#facts(), this.#machine.address);
  }

  fail(failure: Failure): void {
    if (this.#record.failure) return;
    this.#record.failure = failure;
    this.#context.event("Warning", failure.reason, failure.message);
    this.#background(() => this.#context.save());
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
        for (const member of membersOf(this.pod)) {
          const { name } = member.container;
          const why = `Container ${name} definition changed, will be restarted`;
          if (steps.start.includes(name)) this.container(name).start(member);
          if (steps.replace.includes(name))
            this.container(name).replace(now + terminationGracePeriodSeconds * 1000, why);
        }
        return this.#wakeAt(steps.wakeAt);
      case "end":
        if (!this.#stopping) this.#beginGrace(terminationGracePeriodSeconds);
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

  /** A finished pod keeps its logs, and gives up its Secrets, volumes and images. */
  #release(): void {
    this.done = true;
    this.#finished.abort();
    this.#background(async (signal) => {
      // These are the tasks before this one.
      await Promise.all(this.#tasks);
      await releasePod(this.#machine, this.paths, signal);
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
