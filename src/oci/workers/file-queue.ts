// Spreads one layer's small files over threads. The layer's writer packs them into batches in shared memory, and helpers
// write those. It takes back any batch that no helper has begun, so it never waits for a thread that is busy elsewhere.
import type { ByteString } from "../../linux/syscalls.ts";
import { FileWriter, type FileAttributes } from "../layer/file-writer.ts";
import { joinPath } from "../layer/paths.ts";
import { bytesOf, type Ring } from "./ring.ts";
import type { RunningJob } from "./running-job.ts";

/** Can be sent to a worker. */
export interface SharedFiles {
  /** Of `fileQueueBytes`, and used as plain memory. */
  readonly ring: Ring;
  readonly control: Int32Array;
}

export interface SmallFile extends FileAttributes {
  readonly parent: ByteString;
  readonly base: ByteString;
}

export type WriteFile = (file: SmallFile, content: Buffer) => void;

export const maxHelpers = 3;
/** More than the helpers can hold, so the writer always finds one to fill or to take back. */
const batches = 8;
const batchBytes = 256 << 10;
export const fileQueueBytes = batches * batchBytes;
const headerBytes = 40;

const state = { free: 0, ready: 1, taken: 2, failed: 3 };
const word = {
  bell: 0,
  closed: 1,
  helpers: 2,
  filesSeen: 3,
  state: (batch: number) => 4 + 3 * batch,
  /** The part of a batch that has yet to be written. */
  start: (batch: number) => 5 + 3 * batch,
  end: (batch: number) => 6 + 3 * batch,
};

export function shareFiles(ring: Ring): SharedFiles {
  return { ring, control: new Int32Array(new SharedArrayBuffer(4 * word.state(batches))) };
}

/** How many small files the writer has come across. */
export function filesSeen({ control }: SharedFiles): number {
  return Atomics.load(control, word.filesSeen);
}

export function hasHelpers({ control }: SharedFiles): boolean {
  return Atomics.load(control, word.helpers) > 0;
}

/** From any thread. Helpers end, and a writer that waits for one fails. */
export function closeFiles({ control }: SharedFiles): void {
  announce(control, word.closed, 1);
}

/** A helper's job. It leaves a file that it cannot simply make, with the rest of its batch, to the writer. */
export async function helpWrite(shared: SharedFiles, root: ByteString, job: Pick<RunningJob, "idle" | "pause">) {
  const { control } = shared;
  const writer = new FileWriter(root);
  Atomics.add(control, word.helpers, 1);
  for (;;) {
    const seen = Atomics.load(control, word.bell);
    if (Atomics.load(control, word.closed)) return;
    const batch = take(control, state.ready);
    if (batch === undefined) {
      await job.idle(Promise.resolve(Atomics.waitAsync(control, word.bell, seen).value));
      continue;
    }
    let outcome = state.free;
    try {
      using files = writer;
      writeBatch(shared, batch, (file, content) => {
        files.create(file.parent, file.base, file.mode);
        files.write(content);
        files.close(file);
      });
    } catch {
      outcome = state.failed;
    }
    announce(control, word.state(batch), outcome);
    await job.pause();
  }
}

/** The writer's end. Batches are written in any order, so it must `drain` before it touches a path that it `has`. */
export class FileQueue {
  readonly #shared: SharedFiles;
  readonly #bytes: Buffer;
  readonly #writeHere: WriteFile;
  readonly #pending = new Set<ByteString>();
  readonly #paths = Array.from({ length: batches }, (): ByteString[] => []);
  #filling: number | undefined;
  #at = 0;

  constructor(shared: SharedFiles, writeHere: WriteFile) {
    this.#shared = shared;
    this.#bytes = bytesOf(shared.ring);
    this.#writeHere = writeHere;
  }

  has(path: ByteString): boolean {
    return this.#pending.size > 0 && this.#pending.has(path);
  }

  /** True if it takes the file. Its content must then follow, through `data`, before any other call. */
  offer(parent: ByteString, base: ByteString, file: FileAttributes & { readonly size: number }): boolean {
    const { control } = this.#shared;
    const length = headerBytes + parent.length + base.length + file.size;
    if (length > batchBytes / 2) return false;
    Atomics.add(control, word.filesSeen, 1);
    if (!hasHelpers(this.#shared)) return false;

    if (this.#filling !== undefined && this.#at + length > (this.#filling + 1) * batchBytes) this.#publish();
    const batch = (this.#filling ??= this.#emptyBatch());
    const path = joinPath(parent, base);
    this.#pending.add(path);
    this.#paths[batch]?.push(path);
    const bytes = this.#bytes;
    let at = this.#at;
    for (const number of [parent.length, base.length, file.size, file.mode, file.uid, file.gid]) {
      at = bytes.writeUInt32LE(number, at);
    }
    at = bytes.writeBigInt64LE(file.mtime, bytes.writeBigInt64LE(file.atime, at));
    this.#at = at + bytes.write(parent + base, at, "latin1");
    return true;
  }

  data(chunk: Buffer): void {
    this.#bytes.set(chunk, this.#at);
    this.#at += chunk.length;
  }

  /** Returns when all files are written. A helper is never in the middle of a batch for long. */
  drain(): void {
    if (this.#pending.size === 0) return;
    const { control } = this.#shared;
    this.#publish();
    for (;;) {
      const seen = Atomics.load(control, word.bell);
      if (Atomics.load(control, word.closed)) throw new Error("cancelled");
      if (this.#paths.every((_, batch) => Atomics.load(control, word.state(batch)) === state.free)) break;
      const batch = this.#takeBack();
      if (batch === undefined) Atomics.wait(control, word.bell, seen);
      else Atomics.store(control, word.state(batch), state.free);
    }
    this.#pending.clear();
    for (const paths of this.#paths) paths.length = 0;
  }

  #publish(): void {
    if (this.#filling === undefined) return;
    const { control } = this.#shared;
    control[word.start(this.#filling)] = this.#filling * batchBytes;
    control[word.end(this.#filling)] = this.#at;
    announce(control, word.state(this.#filling), state.ready);
    this.#filling = undefined;
  }

  #emptyBatch(): number {
    let batch: number | undefined;
    while (batch === undefined) batch = take(this.#shared.control, state.free) ?? this.#takeBack();
    for (const path of this.#paths[batch]?.splice(0) ?? []) this.#pending.delete(path);
    this.#at = batch * batchBytes;
    return batch;
  }

  /** Writes a batch that no helper is at, and keeps it. */
  #takeBack(): number | undefined {
    const { control } = this.#shared;
    const batch = take(control, state.failed) ?? take(control, state.ready);
    if (batch !== undefined) writeBatch(this.#shared, batch, this.#writeHere);
    return batch;
  }
}

function take(control: Int32Array, from: number): number | undefined {
  for (let batch = 0; batch < batches; batch++) {
    if (Atomics.compareExchange(control, word.state(batch), from, state.taken) === from) return batch;
  }
  return undefined;
}

function announce(control: Int32Array, index: number, value: number): void {
  Atomics.store(control, index, value);
  Atomics.add(control, word.bell, 1);
  Atomics.notify(control, word.bell);
}

function writeBatch({ ring, control }: SharedFiles, batch: number, write: WriteFile): void {
  const bytes = bytesOf(ring);
  const end = Atomics.load(control, word.end(batch));
  for (let at = Atomics.load(control, word.start(batch)); at < end; control[word.start(batch)] = at) {
    const baseAt = at + headerBytes + bytes.readUInt32LE(at);
    const contentAt = baseAt + bytes.readUInt32LE(at + 4);
    const file = {
      parent: bytes.toString("latin1", at + headerBytes, baseAt),
      base: bytes.toString("latin1", baseAt, contentAt),
      mode: bytes.readUInt32LE(at + 12),
      uid: bytes.readUInt32LE(at + 16),
      gid: bytes.readUInt32LE(at + 20),
      atime: bytes.readBigInt64LE(at + 24),
      mtime: bytes.readBigInt64LE(at + 32),
    };
    at = contentAt + bytes.readUInt32LE(at + 8);
    write(file, bytes.subarray(contentAt, at));
  }
}
