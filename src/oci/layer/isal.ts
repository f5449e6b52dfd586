// Gunzip through Intel's ISA-L, the library behind igzip. Called in place, it needs no pipe and no copy.
import { dirname, join } from "node:path";
import { gzipSync } from "node:zlib";
import koffi from "koffi";
import { hasWholeHeader } from "./gzip-header.ts";

/** Offsets in `struct inflate_state` of libisal.so.2 on 64-bit machines. `loadIsal` proves them before any use. */
const field = { nextOut: 0, availOut: 8, nextIn: 16, availIn: 32, blockState: 21_160, crcFlag: 21_172 };
const stateSize = 128 << 10;
const ISAL_GZIP = 1;
const ISAL_BLOCK_FINISH = 5;
const outputSize = 256 << 10;

export interface Isal {
  init(state: Buffer): void;
  inflate(state: Buffer): number;
}

/** Undefined if the library is not installed, or is not the one that we know. */
export function loadIsal(): Isal | undefined {
  for (const path of [join(dirname(process.execPath), "../lib/libisal.so.2"), "libisal.so.2"]) {
    try {
      const library = koffi.load(path);
      const isal: Isal = {
        init: library.func("void isal_inflate_init(void *)") as Isal["init"],
        inflate: library.func("int isal_inflate(void *)") as Isal["inflate"],
      };
      if (works(isal)) return isal;
    } catch {
      // Try the next place.
    }
  }
  return undefined;
}

function works(isal: Isal): boolean {
  if (koffi.sizeof("void *") !== 8) return false;
  const sample = "one member, and another, and another";
  const gunzip = new IsalGunzip(isal);
  const output = gunzip.write(Buffer.concat([gzipSync(sample), gzipSync(sample)])).map(String);
  return output.toArray().join("") === sample + sample && gunzip.atEnd;
}

/** Reads all the members of a gzip stream. Like zlib, it ignores zeros after the last. */
export class IsalGunzip {
  readonly #isal: Isal;
  readonly #state = Buffer.allocUnsafeSlow(stateSize).fill(0);
  readonly #output = Buffer.allocUnsafeSlow(outputSize);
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

  /** Each chunk that this yields is overwritten by the next. */
  *write(chunk: Buffer): Generator<Buffer> {
    const input = this.#carried ? Buffer.concat([this.#carried, chunk]) : chunk;
    this.#carried = undefined;
    const state = this.#state;
    let left = input.length;
    let outputWasFull = false;
    while (left > 0 || (outputWasFull && this.#inMember)) {
      if (!this.#inMember) {
        const rest = input.subarray(input.length - left);
        this.#inPadding ||= rest[0] === 0;
        if (this.#inPadding) return;
        if (!hasWholeHeader(rest)) {
          this.#carried = Buffer.from(rest);
          return;
        }
        this.#isal.init(state);
        state.writeUInt32LE(ISAL_GZIP, field.crcFlag);
      }
      state.writeBigUInt64LE(koffi.address(input) + BigInt(input.length - left), field.nextIn);
      state.writeUInt32LE(left, field.availIn);
      state.writeBigUInt64LE(koffi.address(this.#output), field.nextOut);
      state.writeUInt32LE(outputSize, field.availOut);

      const status = this.#isal.inflate(state);
      const produced = outputSize - state.readUInt32LE(field.availOut);
      const stillLeft = state.readUInt32LE(field.availIn);
      this.#inMember = state.readUInt32LE(field.blockState) !== ISAL_BLOCK_FINISH;
      const stuck = left > 0 && stillLeft === left && produced === 0 && this.#inMember;
      if (status !== 0 || stuck) throw new Error(`invalid gzip data (ISA-L status ${status})`);

      left = stillLeft;
      outputWasFull = produced === outputSize;
      if (produced > 0) yield this.#output.subarray(0, produced);
    }
  }
}
