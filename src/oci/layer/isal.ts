// Gunzip through Intel's ISA-L, the library behind igzip. Called in place, it needs no pipe and no copy.
import { gzipSync } from "node:zlib";
import koffi from "koffi";
import type { Decoder } from "./decompress.ts";
import { hasWholeHeader } from "./gzip-header.ts";
import { loadLibrary } from "./native-library.ts";

/** Offsets in `struct inflate_state` of libisal.so.2 on 64-bit machines. `loadIsal` proves them before any use. */
const field = { nextOut: 0, availOut: 8, nextIn: 16, availIn: 32, blockState: 21_160, crcFlag: 21_172 };
const stateSize = 128 << 10;
const ISAL_GZIP = 1;
const ISAL_BLOCK_FINISH = 5;

export interface Isal {
  init(state: Buffer): void;
  inflate(state: Buffer): number;
}

/** Undefined if the library is not installed, or is not the one that we know. */
export function loadIsal(): Isal | undefined {
  return loadLibrary("libisal.so.2", (library) => {
    const isal: Isal = {
      init: library.func("void isal_inflate_init(void *)") as Isal["init"],
      inflate: library.func("int isal_inflate(void *)") as Isal["inflate"],
    };
    return works(isal) ? isal : undefined;
  });
}

function works(isal: Isal): boolean {
  const sample = "one member, and another, and another";
  const [member, output] = [gzipSync(sample), Buffer.allocUnsafeSlow(256)];
  const gunzip = new IsalGunzip(isal);
  const { read, written } = gunzip.decode(Buffer.concat([member, member]), output);
  return read === member.length && output.toString("latin1", 0, written) === sample && gunzip.atEnd;
}

/** Reads all the members of a gzip stream. Like zlib, it ignores zeros after the last. */
export class IsalGunzip implements Decoder {
  readonly #isal: Isal;
  readonly #state = Buffer.allocUnsafeSlow(stateSize).fill(0);
  #inMember = false;
  #inPadding = false;
  /** The start of a header that a chunk ended in. ISA-L forgets a header's flags between calls, so it gets each whole. */
  #carried: Buffer | undefined;

  constructor(isal: Isal) {
    this.#isal = isal;
  }

  get atEnd(): boolean {
    return !this.#inMember && !this.#carried;
  }

  decode(chunk: Buffer, output: Buffer): { read: number; written: number } {
    const state = this.#state;
    const input = this.#carried ? Buffer.concat([this.#carried, chunk]) : chunk;
    this.#carried = undefined;
    if (!this.#inMember) {
      this.#inPadding ||= input[0] === 0;
      if (!this.#inPadding && !hasWholeHeader(input)) this.#carried = Buffer.from(input);
      if (this.#inPadding || this.#carried) return { read: chunk.length, written: 0 };
      this.#isal.init(state);
      state.writeUInt32LE(ISAL_GZIP, field.crcFlag);
    }
    state.writeBigUInt64LE(koffi.address(input), field.nextIn);
    state.writeUInt32LE(input.length, field.availIn);
    state.writeBigUInt64LE(koffi.address(output), field.nextOut);
    state.writeUInt32LE(output.length, field.availOut);

    const status = this.#isal.inflate(state);
    const written = output.length - state.readUInt32LE(field.availOut);
    const left = state.readUInt32LE(field.availIn);
    this.#inMember = state.readUInt32LE(field.blockState) !== ISAL_BLOCK_FINISH;
    const stuck = left > 0 && left === input.length && written === 0;
    if (status !== 0 || stuck) throw new Error(`invalid gzip data (ISA-L status ${status})`);
    return { read: chunk.length - left, written };
  }

  [Symbol.dispose](): void {}
}
