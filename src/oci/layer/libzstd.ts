// Zstandard through its own library, which fills our memory where node:zlib makes a buffer for each chunk.
import koffi from "koffi";
import type { Decoder } from "./decompress.ts";
import { loadLibrary } from "./native-library.ts";

export interface Zstd {
  create(): unknown;
  free(stream: unknown): void;
  decompress(stream: unknown, output: BigUint64Array, input: BigUint64Array): number;
  errorName(result: number): string;
}

/** A result below zero is one of these, negated. They have the names that node:zlib gives them. */
const errorCodes: Partial<Record<number, string>> = {
  16: "ZSTD_error_frameParameter_windowTooLarge",
  64: "ZSTD_error_memory_allocation",
};

export function loadZstd(): Zstd | undefined {
  return loadLibrary("libzstd.so.1", (library) => ({
    create: library.func("void *ZSTD_createDStream()") as Zstd["create"],
    free: library.func("size_t ZSTD_freeDStream(void *)") as Zstd["free"],
    decompress: library.func("int64_t ZSTD_decompressStream(void *, void *, void *)") as Zstd["decompress"],
    errorName: library.func("const char *ZSTD_getErrorName(int64_t)") as Zstd["errorName"],
  }));
}

/** Reads all the frames of a stream, and passes over the skippable ones. */
export class Unzstd implements Decoder {
  atEnd = false;
  readonly #zstd: Zstd;
  readonly #stream: unknown;

  constructor(zstd: Zstd) {
    this.#zstd = zstd;
    this.#stream = zstd.create();
    if (!this.#stream) throw Object.assign(new Error("zstd has no memory"), { code: errorCodes[64] });
  }

  decode(input: Buffer, output: Buffer): { read: number; written: number } {
    const [from, to] = [describe(input), describe(output)];
    const result = this.#zstd.decompress(this.#stream, to, from);
    if (result < 0) throw Object.assign(new Error(this.#zstd.errorName(result)), { code: errorCodes[-result] });
    this.atEnd = result === 0;
    return { read: Number(from[2]), written: Number(to[2]) };
  }

  [Symbol.dispose](): void {
    this.#zstd.free(this.#stream);
  }
}

/** A `ZSTD_inBuffer` or a `ZSTD_outBuffer`: an address, a size and a position. */
function describe(bytes: Buffer): BigUint64Array {
  return BigUint64Array.of(koffi.address(bytes), BigInt(bytes.length), 0n);
}
