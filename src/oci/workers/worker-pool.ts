import { extname } from "node:path";
import { Worker } from "node:worker_threads";
import { trimMemory } from "../../linux/syscalls.ts";
import { PullError } from "../pull-error.ts";
import type { FromWorker, JobProgress, Jobs, ToWorker } from "./protocol.ts";

export interface JobOptions {
  readonly signal?: AbortSignal;
  /** Roughly the bytes that the job will handle, for spreading the load. */
  readonly cost?: number;
  /** For a job that reads a blob: tells the listener, now and on each change, how much of its start is there. */
  readonly follow?: (listener: (bytes: number) => void) => Disposable;
  readonly onProgress?: (progress: JobProgress) => void;
}

interface Thread {
  readonly worker: Worker;
  readonly jobs: Map<number, (message: FromWorker) => void>;
  load: number;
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
    const thread = this.#leastLoaded();
    const send = (message: ToWorker) => thread.worker.postMessage(message);
    const cancel = () => send({ type: "cancel", id });
    const ended = Promise.withResolvers<Exclude<FromWorker, { type: "progress" }>>();

    clearTimeout(thread.idleTimer);
    thread.worker.ref();
    thread.load += cost;
    thread.jobs.set(id, (message) => {
      if (message.type === "progress") onProgress?.(message.progress);
      else ended.resolve(message);
    });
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
      thread.load -= cost;
      if (thread.jobs.size === 0) this.#rest(thread);
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.#threads].map((thread) => this.#end(thread)));
  }

  #leastLoaded(): Thread {
    const [least] = [...this.#threads].sort((a, b) => a.load - b.load);
    return least && (least.load < worthAThread || this.#threads.size >= this.size) ? least : this.#start();
  }

  #start(): Thread {
    const worker = new Worker(workerFile, { execArgv: [], resourceLimits: { maxYoungGenerationSizeMb: 8 } });
    const thread: Thread = { worker, jobs: new Map(), load: 0 };
    let cause = "it was stopped";
    worker.on("message", (message: FromWorker) => thread.jobs.get(message.id)?.(message));
    worker.on("error", (error: Error) => (cause = error.message));
    worker.on("exit", () => {
      this.#threads.delete(thread);
      const message = `a worker thread ended: ${cause}`;
      for (const [id, tell] of thread.jobs) tell({ type: "failed", id, reason: "PullFailed", message });
    });
    this.#threads.add(thread);
    return thread;
  }

  #rest(thread: Thread): void {
    thread.worker.unref();
    thread.idleTimer = setTimeout(() => void this.#end(thread).then(trimMemory), idleMs).unref();
  }

  async #end(thread: Thread): Promise<void> {
    this.#threads.delete(thread);
    clearTimeout(thread.idleTimer);
    await thread.worker.terminate();
  }
}
