import { closeFiles, fileQueueBytes, filesSeen, maxHelpers, shareFiles, type SharedFiles } from "./file-queue.ts";
import type { WorkerPool } from "./worker-pool.ts";

/** A layer with fewer small files is done before a helper would pay. */
const manyFiles = 2000;

/** Puts free threads to work on one layer's small files. Disposing of it waits until they have stopped. */
export class WriteHelpers implements AsyncDisposable {
  readonly files: SharedFiles;
  readonly #workers: WorkerPool;
  readonly #directory: string;
  readonly #cost: number;
  readonly #memory: Disposable;
  readonly #running: Promise<void>[] = [];

  constructor(workers: WorkerPool, directory: string, cost: number) {
    const memory = workers.rings.take(fileQueueBytes);
    this.files = shareFiles(memory.ring);
    this.#workers = workers;
    this.#directory = directory;
    this.#cost = cost;
    this.#memory = memory;
  }

  /** Call it now and then while the layer is written. */
  consider(): void {
    const { files } = this;
    const { length } = this.#running;
    if (length >= maxHelpers || filesSeen(files) < manyFiles * (length + 1) || this.#workers.freeWriters < 1) return;
    const helping = this.#workers.run("helpWrite", { files, directory: this.#directory }, { cost: this.#cost });
    // The writer must not wait for a batch that a dead thread has taken.
    this.#running.push(helping.catch(() => closeFiles(files)));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    closeFiles(this.files);
    await Promise.all(this.#running);
    this.#memory[Symbol.dispose]();
  }
}
