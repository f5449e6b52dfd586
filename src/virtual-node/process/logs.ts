// A run's log, in the CRI format: `TIME STREAM F|P TEXT`, where P marks a line that goes on in the next.
//
// When the log is full, the supervisor puts a new file in its place, so it stays bounded with no agent. The agent gives
// each such file a numbered second name, under which it outlives that moment.
import { linkSync, readdirSync, rmSync, statSync } from "node:fs";
import { open, type FileHandle } from "node:fs/promises";
import { join } from "node:path";
import { errorCode } from "../../linux/errno.ts";
import { unlessMissing } from "../../linux/missing.ts";
import type { LogOptions } from "../provider.ts";
import { FolderWatch } from "./wakeup.ts";

const chunkBytes = 64 << 10;
const NEWLINE = 10;

export const currentLog = (folder: string) => join(folder, "current");

/** Numbers the current file if it is new, and drops the oldest. Gives the numbers that are kept, oldest first. */
export function keepLogs(folder: string, maxFiles: number): number[] {
  const current = statSync(currentLog(folder), { throwIfNoEntry: false });
  if (!current) return [];
  const kept = readdirSync(folder)
    .filter((name) => /^\d+$/.test(name))
    .map(Number)
    .sort((a, b) => a - b);
  if (current.nlink > 1) return kept;
  kept.push((kept.at(-1) ?? 0) + 1);
  try {
    linkSync(currentLog(folder), join(folder, String(kept.at(-1))));
  } catch (error) {
    // It was replaced in this instant. The next call finds its successor.
    if (errorCode(error) !== "ENOENT") throw error;
    kept.pop();
  }
  for (const old of kept.splice(0, kept.length - maxFiles)) rmSync(join(folder, String(old)), { force: true });
  return kept;
}

export interface LogSource {
  readonly folder: string;
  readonly maxFiles: number;
  hasEnded(): boolean;
}

export async function* readLog(
  source: LogSource,
  options: Omit<LogOptions, "previous">,
  signal: AbortSignal,
): AsyncGenerator<Buffer> {
  const { folder, maxFiles } = source;
  using changes = options.follow ? new FolderWatch(folder) : undefined;
  const render = renderer(options);
  const first = keepLogs(folder, maxFiles);
  let { number, offset } = await startOf(folder, first, options.tailLines);
  for (;;) {
    // Whatever was true before a file is read to its end, nothing in it is missed.
    const ended = !changes || source.hasEnded();
    const next = (changes ? keepLogs(folder, maxFiles) : first).find((other) => other > number);
    await using file = await unlessMissing(open(join(folder, String(number))));
    for await (const lines of file ? wholeLines(file, offset) : []) {
      signal.throwIfAborted();
      offset += lines.length;
      const text = render(lines);
      if (text.length > 0) yield text;
    }
    if (next !== undefined) [number, offset] = [next, 0];
    else if (ended) return;
    else await changes.next(250, signal);
  }
}

/** Reads up to the size that the file has now, in pieces that end with a line. */
async function* wholeLines(file: FileHandle, from: number): AsyncGenerator<Buffer> {
  const { size } = await file.stat();
  for (let offset = from; offset < size;) {
    const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(chunkBytes), 0, chunkBytes, offset);
    // Only a damaged file has a longer line than a chunk.
    const length =
      buffer.subarray(0, bytesRead).lastIndexOf(NEWLINE) + 1 || (bytesRead === chunkBytes ? chunkBytes : 0);
    if (length === 0) return;
    yield buffer.subarray(0, length);
    offset += length;
  }
}

/** Like the kubelet, this counts the lines of the file. */
async function startOf(folder: string, numbers: number[], tailLines = Infinity) {
  let left = tailLines;
  for (const number of tailLines === Infinity ? [] : numbers.toReversed()) {
    await using file = await unlessMissing(open(join(folder, String(number))));
    for (let end = (await file?.stat())?.size ?? 0; file && end > 0; end -= chunkBytes) {
      const start = Math.max(0, end - chunkBytes);
      const { buffer } = await file.read(Buffer.alloc(end - start), 0, end - start, start);
      for (let at = buffer.length - 1; at >= 0; at--) {
        if (buffer[at] === NEWLINE && left-- === 0) return { number, offset: start + at + 1 };
      }
    }
  }
  return { number: numbers[0] ?? 0, offset: 0 };
}

/** Output is any bytes, so it passes through as Latin-1. A line that is not in the format is skipped. */
function renderer({ timestamps, since }: Pick<LogOptions, "timestamps" | "since">): (lines: Buffer) => Buffer {
  let atLineStart = true;
  return (lines) => {
    let output = "";
    for (const line of lines.toString("latin1").split("\n")) {
      const [prefix, time = "", tag] = /^(\S+) std(?:out|err) ([FP]) /.exec(line) ?? [];
      if (!prefix || (since !== undefined && Date.parse(time) < since)) continue;
      if (timestamps && atLineStart) output += `${time.replace("+00:00", "Z")} `;
      atLineStart = tag === "F";
      output += line.slice(prefix.length) + (atLineStart ? "\n" : "");
    }
    return Buffer.from(output, "latin1");
  };
}
