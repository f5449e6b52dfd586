import { extname } from "node:path";
import { Worker } from "node:worker_threads";
import { trimMemory } from "../../linux/syscalls.ts";
import { PullError } from "../pull-error.ts";
import type { FromWorker, JobProgress, Jobs, ToWorker } from "./protocol.ts";
import { RingPool } from "./ring-pool.ts";

export interface JobOptions {
  readonly signal?: AbortSignal;
  /** Roughly the bytes that the job will handle, for spreading the load. */
  readonly cost?: number;
  /** For a job that reads a blob: tells the listener, now and on each change, how much of its start is there. */
  readonly follow?: ((listener: (bytes: number) => void) => Disposable) | undefined;
  readonly onProgress?: (progress: JobProgress) => void;
}

interface Thread {
  readonly worker: Worker;
  readonly jobs: Map<number, { kind: keyof Jobs; cost: number; tell: (message: FromWorker) => void }>;
  idleTimer?: NodeJS.Timeout;
}

/** The bundle keeps the worker beside this code, as the source tree does. */
const workerFile = new URL(`./layer-worker${extname(import.meta.url)}`, import.meta.url);
const idleMs = 5_000;
/** Less work than this is done before another thread would have started. */
const worthAThread = 16 << 20;

/** Threads start on demand and end when idle, so a daemon at rest has none. */
export class WorkerPool {
  readonly size: number;
  readonly rings = new RingPool();
  readonly #threads = new Set<Thread>();
  #nextId = 0;

  constructor(size: number) {
    this.size = size;
  }

  /** Settles only when the job has stopped, also on an abort: its files are then the caller's again. */
  async run<Kind extends keyof Jobs>(
    kind: Kind,
    input: Jobs[Kind]["input"],
    { signal, cost = 0, follow, onProgress }: JobOptions = {},
  ): Promise<Jobs[Kind]["output"]> {
    signal?.throwIfAborted();
    const id = this.#nextId++;
    const work = kind === "helpWrite" ? "write" : kind;
    const thread = this.#threadFor(work, kind === "helpWrite");
    const send = (message: ToWorker) => thread.worker.postMessage(message);
    const cancel = () => send({ type: "cancel", id });
    const ended = Promise.withResolvers<Exclude<FromWorker, { type: "progress" }>>();

    clearTimeout(thread.idleTimer);
    thread.worker.ref();
    const tell = (message: FromWorker) => {
      if (message.progress) onProgress?.(message.progress);
      if (message.type !== "progress") ended.resolve(message);
    };
    thread.jobs.set(id, { kind: work, cost, tell });
    signal?.addEventListener("abort", cancel);
    try {
      send({ type: "start", id, kind, input });
      using _following = follow?.((bytes) => send({ type: "available", id, bytes }));
      const end = await ended.promise;
      if (end.type === "done") return end.output as Jobs[Kind]["output"];
      signal?.throwIfAborted();
      throw new PullError(end.reason, end.message);
    } finally {
      signal?.removeEventListener("abort", cancel);
      thread.jobs.delete(id);
      if (thread.jobs.size === 0) this.#rest(thread);
    }
  }

  /** How many more threads could write files. */
  get freeWriters(): number {
    const writes = ({ jobs }: Thread) => jobs.values().some(({ kind }) => kind === "write");
    return this.size - [...this.#threads].filter(writes).length;
  }

  /** Starts a thread for work that is about to come, unless there is one. */
  warm(): void {
    if (this.#threads.size === 0) this.#rest(this.#start());
  }

  async close(): Promise<void> {
    await Promise.all([...this.#threads].map((thread) => this.#end(thread)));
  }

  /** Which stage is the slowest depends on the image, so those of one kind are kept apart. */
  #threadFor(kind: keyof Jobs, isHelper: boolean): Thread {
    const loads = Array.from(this.#threads, (thread) => {
      const jobs = [...thread.jobs.values()];
      const sum = (some: typeof jobs) => some.reduce((total, { cost }) => total + cost, 0);
      return { thread, all: sum(jobs), alike: sum(jobs.filter((job) => job.kind === kind)) };
    }).sort((a, b) => a.all - b.all);
    const [least] = loads;
    if (least && least.all < worthAThread && !isHelper) return least.thread;
    const [fittest] = loads.sort((a, b) => a.alike - b.alike);
    return fittest && loads.length >= this.size ? fittest.thread : this.#start();
  }

  #start(): Thread {
    const worker = new Worker(workerFile, { execArgv: [], resourceLimits: { maxYoungGenerationSizeMb: 8 } });
    const thread: Thread = { worker, jobs: new Map() };
    let cause = "it was stopped";
    worker.on("message", (message: FromWorker) => thread.jobs.get(message.id)?.tell(message));
    worker.on("error", (error: Error) => (cause = error.message));
    worker.on("exit", () => {
      this.#threads.delete(thread);
      const message = `a worker thread ended: ${cause}`;
      for (const [id, { tell }] of thread.jobs) tell({ type: "failed", id, reason: "PullFailed", message });
    });
    this.#threads.add(thread);
    return thread;
  }

  #rest(thread: Thread): void {
    thread.worker.unref();
    thread.idleTimer = setTimeout(() => void this.#end(thread).then(() => this.#trim()), idleMs).unref();
  }

  #trim(): void {
    this.rings.trim();
    trimMemory();
  }

  async #end(thread: Thread): Promise<void> {
    this.#threads.delete(thread);
    clearTimeout(thread.idleTimer);
    await thread.worker.terminate();
  }
}
