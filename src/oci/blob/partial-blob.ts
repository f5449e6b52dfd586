import { constants } from "node:fs";
import { open, readFile, rm, stat, type FileHandle } from "node:fs/promises";
import { unlessMissing } from "../../linux/missing.ts";
import type { BlobSink } from "../registry/repository.ts";
import { gaps, totalLength, withRange, type ByteRange } from "./ranges.ts";

const journalSuffix = ".ranges";
const recordSize = 16;

/**
 * A blob on its way to disk. Ranges land at their offsets, so nothing waits in memory for an earlier one.
 * A journal beside the file lists them, each as two doubles, so that another process can carry on.
 * Neither file is synced: what a power cut garbles fails the digest, and is fetched again.
 */
export class PartialBlob implements BlobSink, AsyncDisposable {
  readonly size: number;
  readonly #file: FileHandle;
  readonly #journal: FileHandle;
  readonly #willWrite: (bytes: number) => void;
  readonly #listeners = new Set<() => void>();
  #ranges: ByteRange[];

  /** The caller must hold the blob's lock. */
  static async open(path: string, size: number, willWrite: (bytes: number) => void): Promise<PartialBlob> {
    const ranges = await PartialBlob.rangesAt(path, size);
    if (ranges.length === 0) await PartialBlob.remove(path);
    await using opened = new AsyncDisposableStack();
    const file = opened.use(await open(path, constants.O_RDWR | constants.O_CREAT, 0o644));
    const journal = opened.use(await open(path + journalSuffix, "a"));
    opened.move();
    return new PartialBlob(size, file, journal, ranges, willWrite);
  }

  /** What has arrived. A journal that does not fit its file counts for nothing. */
  static async rangesAt(path: string, size: number): Promise<ByteRange[]> {
    const journal = await unlessMissing(readFile(path + journalSuffix));
    const file = await unlessMissing(stat(path));
    if (!journal || !file || journal.length % recordSize !== 0 || file.size > size) return [];
    let ranges: ByteRange[] = [];
    for (let at = 0; at < journal.length; at += recordSize) {
      const [start, end] = [journal.readDoubleLE(at), journal.readDoubleLE(at + 8)];
      if (!(Number.isInteger(start) && Number.isInteger(end) && start >= 0 && start < end && end <= file.size))
        return [];
      ranges = withRange(ranges, { start, end });
    }
    return ranges;
  }

  static async remove(path: string): Promise<void> {
    await rm(path + journalSuffix, { force: true });
    await rm(path, { force: true });
  }

  private constructor(
    size: number,
    file: FileHandle,
    journal: FileHandle,
    ranges: ByteRange[],
    willWrite: (bytes: number) => void,
  ) {
    this.size = size;
    this.#file = file;
    this.#journal = journal;
    this.#ranges = ranges;
    this.#willWrite = willWrite;
  }

  get fd(): number {
    return this.#file.fd;
  }

  get received(): number {
    return totalLength(this.#ranges);
  }

  missing(): ByteRange[] {
    return gaps(this.#ranges, this.size);
  }

  async write(offset: number, chunks: readonly Buffer[]): Promise<void> {
    const length = chunks.reduce((total, chunk) => total + chunk.length, 0);
    if (offset < 0 || offset + length > this.size) throw new RangeError("a write falls outside its blob");
    // Bytes that are there may have been hashed already, so they must never change.
    for (const gap of this.missing()) {
      const range = { start: Math.max(gap.start, offset), end: Math.min(gap.end, offset + length) };
      if (range.start >= range.end) continue;
      const whole = range.end - range.start === length;
      await this.#fill(
        range,
        whole ? chunks : [Buffer.concat(chunks).subarray(range.start - offset, range.end - offset)],
      );
    }
  }

  /** Tells the listener, now and on each change, how much of the blob's start is there without a gap. */
  follow(listener: (bytes: number) => void): Disposable {
    let told = 0;
    const tell = () => {
      const [first] = this.#ranges;
      if (first?.start === 0 && first.end > told) listener((told = first.end));
    };
    tell();
    this.#listeners.add(tell);
    return { [Symbol.dispose]: () => this.#listeners.delete(tell) };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([this.#file.close(), this.#journal.close()]);
  }

  async #fill(range: ByteRange, chunks: readonly Buffer[]): Promise<void> {
    const length = range.end - range.start;
    this.#willWrite(length);
    const { bytesWritten } = await this.#file.writev([...chunks], range.start);
    if (bytesWritten < length) throw Object.assign(new Error("a write was cut short"), { code: "ENOSPC" });
    this.#ranges = withRange(this.#ranges, range);
    for (const tell of this.#listeners) tell();

    const record = Buffer.allocUnsafe(recordSize);
    record.writeDoubleLE(range.start, 0);
    record.writeDoubleLE(range.end, 8);
    await this.#journal.write(record);
  }
}
