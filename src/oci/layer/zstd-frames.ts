// Finds where zstd frames end (RFC 8878, section 3.1), because node:zlib stops after the first one.

const frameMagic = 0xfd2fb528;
const skippableMagic = 0x184d2a5;

export function isZstd(start: Buffer): boolean {
  if (start.length < 4) return false;
  const magic = start.readUInt32LE(0);
  return magic === frameMagic || magic >>> 4 === skippableMagic;
}

/** Reads a stream of chunks by the byte. */
class ByteReader {
  readonly #chunks: AsyncIterator<Buffer>;
  #pending: Buffer = Buffer.alloc(0);

  constructor(chunks: AsyncIterable<Buffer>) {
    this.#chunks = chunks[Symbol.asyncIterator]();
  }

  async atEnd(): Promise<boolean> {
    while (this.#pending.length === 0) {
      const next = await this.#chunks.next();
      if (next.done) return true;
      this.#pending = next.value;
    }
    return false;
  }

  /** Yields the next `length` bytes in pieces, each valid until the next is asked for. */
  async *pieces(length: number): AsyncGenerator<Buffer> {
    for (let left = length; left > 0;) {
      if (await this.atEnd()) throw new Error("unexpected end of zstd data");
      const piece = this.#pending.subarray(0, left);
      this.#pending = this.#pending.subarray(piece.length);
      left -= piece.length;
      yield piece;
    }
  }

  /** A copy of the next `length` bytes. */
  async read(length: number): Promise<Buffer> {
    const bytes = Buffer.allocUnsafe(length);
    let filled = 0;
    for await (const piece of this.pieces(length)) filled += piece.copy(bytes, filled);
    return bytes;
  }
}

/** Yields each frame that holds data, as a stream that must be read to its end before the next. */
export async function* zstdFrames(chunks: AsyncIterable<Buffer>): AsyncGenerator<AsyncIterable<Buffer>> {
  const reader = new ByteReader(chunks);
  while (!(await reader.atEnd())) {
    const magic = await reader.read(4);
    if (!isZstd(magic)) throw new Error("invalid zstd frame");
    if (magic.readUInt32LE(0) === frameMagic) {
      yield frame(magic, reader);
    } else {
      const skipped = reader.pieces((await reader.read(4)).readUInt32LE(0));
      while (!(await skipped.next()).done);
    }
  }
}

async function* frame(magic: Buffer, reader: ByteReader): AsyncGenerator<Buffer> {
  const descriptor = await reader.read(1);
  const flags = descriptor.readUInt8(0);
  const singleSegment = (flags >> 5) & 1;
  const contentSizeBytes = flags >> 6 === 0 ? singleSegment : 1 << (flags >> 6);
  const dictionaryIdBytes = (1 << (flags & 3)) >> 1;
  let headers = [magic, descriptor, await reader.read(1 - singleSegment + dictionaryIdBytes + contentSizeBytes)];

  for (let last = false; !last; headers = []) {
    const header = await reader.read(3);
    const fields = header.readUIntLE(0, 3);
    last = (fields & 1) === 1;
    const isRunOfOneByte = ((fields >> 1) & 3) === 1;
    const checksumBytes = last && flags & 4 ? 4 : 0;
    const body = await reader.read((isRunOfOneByte ? 1 : fields >> 3) + checksumBytes);
    yield Buffer.concat([...headers, header, body]);
  }
}
