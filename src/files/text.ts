// Turns a file that a person saved into text. Every such file is read here, so all share these rules and limits.
import { isUtf8 } from "node:buffer";
import { constants, createReadStream, fstatSync, open, readSync } from "node:fs";
import { Socket } from "node:net";
import { getSystemErrorMessage, promisify } from "node:util";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { errorCode } from "../linux/errno.ts";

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

/** The WHATWG "decode" algorithm, which follows a byte order mark, with LF for every line end. */
export function decodeText(bytes: Buffer, { lenient = false }: TextOptions = {}): string {
  const text = legacyHookDecode(bytes).replaceAll(/\r\n?/g, "\n");
  if (!lenient && text.includes("\uFFFD") && !isUtf8(bytes)) throw new Error("it is not UTF-8 text: save it as UTF-8");
  return text;
}

/** A pipe is welcome, as in `--kubeconfig <(command)`. A blocking read could hold a thread, so it is read as a socket. */
async function* chunksOf(path: string): AsyncGenerator<Buffer> {
  const fd = await promisify(open)(path, constants.O_RDONLY | constants.O_NONBLOCK);
  if (!fstatSync(fd).isFIFO()) return yield* createReadStream(path, { fd });
  const pipe = new Socket({ fd, writable: false });
  const late = () => pipe.destroy(new Error(`it did not end within ${fileLimits.pipeSeconds} s`));
  const timer = setTimeout(late, fileLimits.pipeSeconds * 1000);
  try {
    yield firstByte(fd);
    yield* pipe;
  } finally {
    clearTimeout(timer);
    pipe.destroy();
  }
}

/** Only a read tells a pipe with no writer from one whose writer has nothing yet. */
function firstByte(fd: number): Buffer {
  const byte = Buffer.alloc(1);
  try {
    if (readSync(fd, byte) === 1) return byte;
  } catch (error) {
    if (errorCode(error) === "EAGAIN") return Buffer.alloc(0);
    throw error;
  }
  throw new Error("it is a pipe that nothing writes to");
}

function sizeOf(bytes: number): string {
  return bytes >= 2 ** 20 ? `${bytes / 2 ** 20} MiB` : `${bytes / 2 ** 10} KiB`;
}
