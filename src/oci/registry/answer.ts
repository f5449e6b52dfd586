// One HTTP exchange, on undici's dispatch API. A Readable would copy what it buffers, and drop it on an error.
import type { Dispatcher } from "undici";

type Headers = Readonly<Record<string, string | string[] | undefined>>;

const defaultBatchBytes = 1 << 20;
/** A slow stream's bytes wait no longer than this for their batch to fill. */
const batchDelayMs = 50;

/** A body had begun, and stopped. */
export class Stall extends Error {}

/** A response whose headers have arrived. Its body must be read or discarded. */
export class Answer {
  readonly url: URL;
  status = 0;
  #headers: Headers = {};
  #controller: Dispatcher.DispatchController | undefined;
  #chunks: Buffer[] = [];
  #queued = 0;
  #batchBytes = defaultBatchBytes;
  #outcome: { error?: unknown } | undefined;
  #wake: (() => void) | undefined;
  #begun = false;
  readonly #stallMs: number;

  private constructor(url: URL, stallMs: number) {
    this.url = url;
    this.#stallMs = stallMs;
  }

  /** `stallMs` is how long a body that has begun may keep its reader waiting. `explain` turns a network error into the one that callers see. */
  static async of(
    dispatcher: Dispatcher,
    url: URL,
    { stallMs, ...options }: Omit<Dispatcher.DispatchOptions, "origin" | "path"> & { stallMs: number },
    signal: AbortSignal,
    explain: (error: Error) => Error,
  ): Promise<Answer> {
    signal.throwIfAborted();
    const answer = new Answer(url, stallMs);
    const started = Promise.withResolvers<Answer>();
    const finish = (outcome: { error?: unknown }) => {
      signal.removeEventListener("abort", cancel);
      answer.#outcome ??= outcome;
      if (outcome.error) started.reject(outcome.error);
      answer.#wake?.();
    };
    const cancel = () => {
      finish({ error: signal.reason });
      answer.#abort();
    };
    signal.addEventListener("abort", cancel);
    dispatcher.dispatch(
      { ...options, origin: url.origin, path: url.pathname + url.search },
      {
        onRequestStart(controller) {
          answer.#controller = controller;
          if (signal.aborted) answer.#abort();
        },
        onResponseStart(_, status, headers) {
          if (status < 200) return;
          answer.status = status;
          answer.#headers = headers;
          started.resolve(answer);
        },
        onResponseData: (_, chunk) => answer.#receive(chunk),
        onResponseEnd: () => finish({}),
        onResponseError: (_, error) => finish({ error: explain(error) }),
      },
    );
    return started.promise;
  }

  get ok(): boolean {
    return this.status >= 200 && this.status < 300;
  }

  header(name: string): string | undefined {
    const value = this.#headers[name];
    return Array.isArray(value) ? value.join(", ") : value;
  }

  /**
   * The body, as the socket's own buffers. One batch gathers while the last is in use, and then the connection
   * waits. If the stream breaks, all that had arrived is yielded before the error is thrown.
   * A batch is valid until the next is asked for.
   */
  async *batches(batchBytes = defaultBatchBytes): AsyncGenerator<Buffer[]> {
    this.#batchBytes = batchBytes;
    try {
      while (!this.#outcome || this.#queued > 0) {
        await this.#batchReady();
        const batch = this.#chunks;
        this.#chunks = [];
        this.#queued = 0;
        if (!this.#outcome) this.#controller?.resume();
        try {
          if (batch.length > 0) yield batch;
        } finally {
          batch.forEach(free);
        }
      }
      if (this.#outcome.error) throw this.#outcome.error;
    } finally {
      this.discard();
    }
  }

  /** Waits for the body to begin, and takes none of it. False if it ended or broke first. */
  async hasBytes(): Promise<boolean> {
    if (!this.#outcome && this.#queued === 0) await this.#woken();
    return this.#queued > 0;
  }

  /** The whole body, or undefined if it is longer than `limit`. */
  async read(limit: number): Promise<Buffer | undefined> {
    const chunks: Buffer[] = [];
    let size = 0;
    for await (const batch of this.batches()) {
      for (const chunk of batch) size += chunk.length;
      if (size > limit) return undefined;
      chunks.push(Buffer.concat(batch));
    }
    return Buffer.concat(chunks);
  }

  /** A body that came with its headers has already ended, and its connection is kept. */
  discard(): void {
    if (!this.#outcome) this.#abort();
  }

  #abort(): void {
    this.#controller?.abort(new Error("the request was dropped"));
  }

  #receive(chunk: Buffer): void {
    if (chunk.length === 0) return;
    this.#begun = true;
    this.#chunks.push(chunk);
    this.#queued += chunk.length;
    const full = this.#queued >= this.#batchBytes;
    if (full) this.#controller?.pause();
    if (full || this.#chunks.length === 1) this.#wake?.();
  }

  async #batchReady(): Promise<void> {
    if (!this.#outcome && this.#queued === 0) {
      const stall = this.#begun ? setTimeout(() => this.#controller?.abort(new Stall()), this.#stallMs) : undefined;
      await this.#woken();
      clearTimeout(stall);
    }
    if (this.#outcome || this.#queued >= this.#batchBytes) return;
    const timer = setTimeout(() => this.#wake?.(), batchDelayMs);
    await this.#woken();
    clearTimeout(timer);
  }

  #woken(): Promise<void> {
    return new Promise((resolve) => (this.#wake = resolve));
  }
}

/** Left to the collector, every 32 MB of a download costs a full collection. Memory that is shared is left alone. */
function free({ buffer, length }: Buffer): void {
  if (buffer instanceof ArrayBuffer && buffer.byteLength === length) buffer.transfer(0);
}
