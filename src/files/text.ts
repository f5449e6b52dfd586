// Turns a file that a person saved into text. Every such file is read here, so all share these rules and limits.
import { constants, open, type FileHandle } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { getSystemErrorMessage } from "node:util";

/** docs/cli.md states these. */
export const fileLimits = { bytes: 16 * 2 ** 20, depth: 64, aliases: 10_000, pipeSeconds: 10 } as const;

export interface TextOptions {
  /** How errors call the file. By default, its path. */
  name?: string;
  maxBytes?: number;
  /** Lets bytes that are not text pass, for a file whose other readers allow them in comments. */
  lenient?: boolean;
}

/** The error of a failed system call keeps its `code`, such as ENOENT. */
export function readTextFile(path: string, options: TextOptions = {}): Promise<string> {
  return readText(options.name ?? path, chunksOf(path), options);
}

/** Stops reading at the limit. */
export async function readText(name: string, stream: AsyncIterable<Buffer>, options: TextOptions = {}) {
  const { maxBytes = fileLimits.bytes } = options;
  const chunks = [];
  let size = 0;
  try {
    for await (const chunk of stream) {
      size += chunk.length;
      if (size > maxBytes) throw new Error(`it has more than ${sizeOf(maxBytes)}`);
      chunks.push(chunk);
    }
    return decodeText(Buffer.concat(chunks), options);
  } catch (error) {
    const { errno, code, message } = error as NodeJS.ErrnoException;
    throw Object.assign(new Error(`cannot read ${name}: ${errno ? getSystemErrorMessage(errno) : message}`), { code });
  }
}

/** With no byte order mark, and with LF for every line end. Windows PowerShell's `>` writes UTF-16 with a mark. */
export function decodeText(bytes: Buffer, { lenient = false }: TextOptions = {}): string {
  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)] ?? "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: !lenient }).decode(bytes).replaceAll(/\r\n?/g, "\n");
  } catch {
    throw new Error(`it is not ${encoding.toUpperCase()} text: save it as UTF-8`);
  }
}

/** A pipe is welcome, as in `--kubeconfig <(command)`. But a blocking read of one could hold a thread for good. */
async function* chunksOf(path: string): AsyncGenerator<Buffer> {
  await using file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  const deadline = performance.now() + fileLimits.pipeSeconds * 1000;
  let isEmpty = true;
  for (let chunk = await readAvailable(file); chunk?.length !== 0; chunk = await readAvailable(file)) {
    if (chunk) {
      isEmpty = false;
      yield chunk;
    } else if (performance.now() < deadline) await sleep(10);
    else throw new Error(`it did not end within ${fileLimits.pipeSeconds} s`);
  }
  if (isEmpty && (await file.stat()).isFIFO()) throw new Error("it is a pipe that nothing writes to");
}

/** Empty at the end of the file, and undefined while a pipe's writer has nothing yet. */
async function readAvailable(file: FileHandle): Promise<Buffer | undefined> {
  try {
    const { buffer, bytesRead } = await file.read();
    return Buffer.from(buffer.subarray(0, bytesRead));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "EAGAIN") return undefined;
    throw error;
  }
}

function sizeOf(bytes: number): string {
  return bytes >= 2 ** 20 ? `${bytes / 2 ** 20} MiB` : `${bytes / 2 ** 10} KiB`;
}
