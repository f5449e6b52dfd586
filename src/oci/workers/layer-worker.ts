// A worker thread's entry point. Its jobs take turns, so one that waits for the network holds up no other.
import { readSync } from "node:fs";
import { basename, dirname } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { parentPort } from "node:worker_threads";
import { Digester } from "../digest.ts";
import { flatten } from "../layer/flatten.ts";
import { inheritAttributes } from "../layer/inherit.ts";
import { loadIsal } from "../layer/isal.ts";
import { listIn, removeTree } from "../layer/paths.ts";
import { unpack } from "../layer/unpack.ts";
import { toByteString } from "../../linux/syscalls.ts";
import { PullError } from "../pull-error.ts";
import type { BlobFile, FromWorker, Jobs, ToWorker } from "./protocol.ts";

const readSize = 256 << 10;
const turnMs = 20;

function send(message: FromWorker): void {
  parentPort?.postMessage(message);
}

class RunningJob {
  readonly #id: number;
  #available = 0;
  #cancelled = false;
  #wake: (() => void) | undefined;
  #turnEnds = 0;
  #bytesRead = 0;
  #bytesWritten = 0;

  constructor(id: number) {
    this.#id = id;
  }

  receive(message: ToWorker): void {
    if (message.type === "available") this.#available = message.bytes;
    if (message.type === "cancel") this.#cancelled = true;
    this.#wake?.();
  }

  /** Lets messages and other jobs through when this one has had its turn. Throws once it is cancelled. */
  async pause(bytesWritten = 0): Promise<void> {
    this.#bytesWritten += bytesWritten;
    if (performance.now() > this.#turnEnds) {
      const progress = { bytesRead: this.#bytesRead, bytesWritten: this.#bytesWritten };
      if (progress.bytesWritten > 0) send({ type: "progress", id: this.#id, progress });
      await nextTurn();
      this.#turnEnds = performance.now() + turnMs;
    }
    if (this.#cancelled) throw new Error("cancelled");
  }

  /** Reads a blob behind its download. Each chunk is overwritten by the next. */
  async *follow({ fd, size }: BlobFile): AsyncGenerator<Buffer> {
    const buffer = Buffer.allocUnsafeSlow(readSize);
    while (this.#bytesRead < size) {
      const length = Math.min(readSize, size - this.#bytesRead);
      while (this.#available < this.#bytesRead + length && !this.#cancelled) {
        await new Promise<void>((resolve) => (this.#wake = resolve));
      }
      await this.pause();
      const read = readSync(fd, buffer, 0, length, this.#bytesRead);
      // A file that was cut short fails its digest.
      if (read === 0) return;
      this.#bytesRead += read;
      yield buffer.subarray(0, read);
    }
  }
}

const isal = loadIsal();

type Handler<Kind extends keyof Jobs> = (
  input: Jobs[Kind]["input"],
  job: RunningJob,
) => Jobs[Kind]["output"] | Promise<Jobs[Kind]["output"]>;

const handlers: { [Kind in keyof Jobs]: Handler<Kind> } = {
  async digest({ blob, like }, job) {
    const digester = new Digester(like);
    for await (const chunk of job.follow(blob)) digester.update(chunk);
    return digester.digest();
  },
  unpack: (input, job) => unpack(input, job.follow(input.blob), isal, (bytes) => job.pause(bytes)),
  inherit: inheritAttributes,
  flatten: (input, job) => flatten(input, () => job.pause()),
  empty({ path }) {
    const root = toByteString(path);
    for (const name of listIn(root, "")) removeTree(root, name);
  },
  remove: ({ path }) => removeTree(toByteString(dirname(path)), toByteString(basename(path))),
};

const running = new Map<number, RunningJob>();

async function run<Kind extends keyof Jobs>(id: number, kind: Kind, input: Jobs[Kind]["input"]): Promise<void> {
  const job = new RunningJob(id);
  running.set(id, job);
  try {
    send({ type: "done", id, output: await handlers[kind](input, job) });
  } catch (error) {
    const { reason, message } = PullError.from(error);
    send({ type: "failed", id, reason, message });
  } finally {
    // A decompressor may still be asking for input, and the descriptor is about to be closed.
    job.receive({ type: "cancel", id });
    running.delete(id);
  }
}

parentPort?.on("message", (message: ToWorker) => {
  if (message.type === "start") void run(message.id, message.kind, message.input);
  else running.get(message.id)?.receive(message);
});
