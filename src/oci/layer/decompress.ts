import type { Transform } from "node:stream";
import { createGunzip, createZstdDecompress } from "node:zlib";
import { IsalGunzip, loadIsal } from "./isal.ts";
import { loadZstd, Unzstd } from "./libzstd.ts";
import { isZstd, zstdFrames } from "./zstd-frames.ts";

/** Decompresses in place, through a library. */
export interface Decoder extends Disposable {
  /** The stream may end here. */
  readonly atEnd: boolean;
  /** Goes as far as it can, or to the end of a member or frame. It holds output back only when `output` is full. */
  decode(input: Buffer, output: Buffer): { read: number; written: number };
}

/** Where one is missing, node:zlib does the work, more slowly. */
export interface Libraries {
  readonly gzip?: (() => Decoder) | undefined;
  readonly zstd?: (() => Decoder) | undefined;
}

export interface Output {
  /** Memory to fill next. */
  space(): Promise<Buffer>;
  /** The start of the space is filled. */
  commit(length: number): Promise<void>;
}

const chunkSize = 256 << 10;

export function loadLibraries(): Libraries {
  const [isal, zstd] = [loadIsal(), loadZstd()];
  return { gzip: isal && (() => new IsalGunzip(isal)), zstd: zstd && (() => new Unzstd(zstd)) };
}

/** By the first four bytes, since media types often lie. */
export function compressionOf(start: Buffer): "gzip" | "zstd" | "none" {
  if (isZstd(start)) return "zstd";
  return start[0] === 0x1f && start[1] === 0x8b ? "gzip" : "none";
}

/** For gzip and zstd. The first chunk must hold the first four bytes, and each is valid until the next is asked for. */
export async function decompress(input: AsyncGenerator<Buffer>, output: Output, libraries: Libraries): Promise<void> {
  const first = await input.next();
  if (first.done) return;
  const chunks = (async function* () {
    yield first.value;
    yield* input;
  })();

  const format = isZstd(first.value) ? "zstd" : "gzip";
  using decoder = libraries[format]?.();
  if (decoder) {
    for await (const chunk of chunks) await decodeChunk(decoder, chunk, output);
    if (!decoder.atEnd) throw new Error(`unexpected end of ${format} data`);
  } else if (format === "zstd") {
    for await (const frame of zstdFrames(chunks)) await through(createZstdDecompress({ chunkSize }), frame, output);
  } else {
    await through(createGunzip({ chunkSize }), chunks, output);
  }
}

async function decodeChunk(decoder: Decoder, chunk: Buffer, output: Output): Promise<void> {
  for (let rest = chunk, mayHoldMore = false; rest.length > 0 || mayHoldMore;) {
    const space = await output.space();
    const { read, written } = decoder.decode(rest, space);
    rest = rest.subarray(read);
    mayHoldMore = written === space.length && !decoder.atEnd;
    await output.commit(written);
  }
}

/** Unlike `pipeline`, this takes the next chunk only when the stream is done with the last. */
async function through(stream: Transform, chunks: AsyncIterable<Buffer>, output: Output): Promise<void> {
  void (async () => {
    for await (const chunk of chunks) {
      await new Promise<void>((resolve, reject) => stream.write(chunk, (error) => (error ? reject(error) : resolve())));
    }
    stream.end();
  })().catch((error: Error) => stream.destroy(error));
  for await (const chunk of stream as AsyncIterable<Buffer>) {
    for (let done = 0; done < chunk.length;) {
      const length = chunk.copy(await output.space(), 0, done);
      done += length;
      await output.commit(length);
    }
  }
}
