import type { Transform } from "node:stream";
import { createGunzip, createZstdDecompress } from "node:zlib";
import { IsalGunzip, type Isal } from "./isal.ts";
import { isZstd, zstdFrames } from "./zstd-frames.ts";

const chunkSize = 256 << 10;

/**
 * Decompresses by what the bytes are, since media types often lie. The first chunk must hold the first four bytes.
 * A chunk, in or out, is valid only until the next is asked for.
 */
export async function* decompress(input: AsyncGenerator<Buffer>, isal: Isal | undefined): AsyncGenerator<Buffer> {
  const first = await input.next();
  if (first.done) return;
  const start = first.value;
  const chunks = (async function* () {
    yield start;
    yield* input;
  })();

  if (isZstd(start)) {
    for await (const frame of zstdFrames(chunks)) yield* through(createZstdDecompress({ chunkSize }), frame);
  } else if (start[0] !== 0x1f || start[1] !== 0x8b) {
    yield* chunks;
  } else if (isal) {
    const gunzip = new IsalGunzip(isal);
    for await (const chunk of chunks) yield* gunzip.write(chunk);
    if (!gunzip.atEnd) throw new Error("unexpected end of gzip data");
  } else {
    yield* through(createGunzip({ chunkSize }), chunks);
  }
}

/** Unlike `pipeline`, this takes the next chunk only when the stream is done with the last. */
async function* through(stream: Transform, chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  void (async () => {
    for await (const chunk of chunks) {
      await new Promise<void>((resolve, reject) => stream.write(chunk, (error) => (error ? reject(error) : resolve())));
    }
    stream.end();
  })().catch((error: Error) => stream.destroy(error));
  yield* stream as AsyncIterable<Buffer>;
}
