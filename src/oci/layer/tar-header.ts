// Decodes tar headers as Go's archive/tar does, since that is what other runtimes make of an image.
import type { ByteString } from "../../linux/syscalls.ts";
import { PullError } from "../pull-error.ts";
import type { Attributes } from "./attributes.ts";

export const blockSize = 512;

export type EntryType = "file" | "link" | "symlink" | "char" | "block" | "dir" | "fifo";

export interface TarEntry extends Attributes {
  readonly type: EntryType;
  readonly name: ByteString;
  /** Of a link or a symlink. */
  readonly target: ByteString;
  /** The bytes of content that follow. */
  readonly size: number;
  readonly major: number;
  readonly minor: number;
}

/** PAX records, and GNU long names under the same keys. */
export type Extensions = Map<string, ByteString>;

const entryTypes: Partial<Record<string, EntryType>> = {
  "\0": "file",
  "0": "file",
  "1": "link",
  "2": "symlink",
  "3": "char",
  "4": "block",
  "5": "dir",
  "6": "fifo",
};

const xattrPrefix = "SCHILY.xattr.";
const second = 1_000_000_000n;

export const noXattrs: Attributes["xattrs"] = new Map();

export function brokenArchive(why: string): PullError {
  return new PullError("InvalidImage", `its archive is broken: ${why}`);
}

/** Checks a header's checksum, and gives what is needed to find the next. Undefined for a block of zeros. */
export function parseFraming(block: Buffer): { flag: string; size: number } | undefined {
  // The checksum's own field counts as spaces.
  const sum = sumOf(block, 0, 148) + 8 * 0x20 + sumOf(block, 156, blockSize);
  if (sum === 8 * 0x20 && block.every((byte) => byte === 0)) return undefined;
  const stated = numeric(block, 148, 8);
  if (stated !== sum) {
    // Some old writers summed signed bytes.
    const highBytes = block.filter((byte, at) => byte > 0x7f && (at < 148 || at >= 156)).length;
    if (stated !== sum - 256 * highBytes) throw brokenArchive("a header has a wrong checksum");
  }
  return { flag: String.fromCharCode(block[156] ?? 0), size: count(numeric(block, 124, 12)) };
}

function sumOf(bytes: Buffer, start: number, end: number): number {
  let sum = 0;
  for (let at = start; at < end; at++) sum += bytes[at] ?? 0;
  return sum;
}

function xattrsOf(extensions: Extensions): Attributes["xattrs"] {
  if (extensions.size === 0) return noXattrs;
  const xattrs = new Map<ByteString, Buffer>();
  for (const [key, value] of extensions) {
    if (key.startsWith(xattrPrefix)) xattrs.set(key.slice(xattrPrefix.length), Buffer.from(value, "latin1"));
    if (key.startsWith("GNU.sparse.")) throw new PullError("UnsupportedImage", "it holds a sparse file");
  }
  return xattrs;
}

export function parseEntry(block: Buffer, flag: string, size: number, extensions: Extensions): TarEntry {
  const xattrs = xattrsOf(extensions);
  const name = extensions.get("path") || headerName(block);
  const target = extensions.get("linkpath") || text(block, 157, 100);
  if (name.includes("\0") || target.includes("\0")) throw brokenArchive("a name holds a NUL byte");

  const type = flag === "\0" && name.endsWith("/") ? "dir" : entryTypes[flag];
  if (!type) throw new PullError("UnsupportedImage", `it holds a tar entry of type ${JSON.stringify(flag)}`);

  const number = (key: string, fallback: number) => count(Number(extensions.get(key) || fallback));
  const mtime = paxTime(extensions.get("mtime")) ?? boundTime(BigInt(numeric(block, 136, 12)) * second);
  const atime = paxTime(extensions.get("atime")) ?? mtime;
  const isDevice = type === "char" || type === "block";
  return {
    type,
    name,
    target,
    size: type === "file" ? number("size", size) : 0,
    mode: numeric(block, 100, 8) & 0o7777,
    uid: id(number("uid", numeric(block, 108, 8))),
    gid: id(number("gid", numeric(block, 116, 8))),
    mtime,
    atime: atime > mtime ? atime : mtime,
    xattrs,
    major: isDevice ? id(numeric(block, 329, 8)) : 0,
    minor: isDevice ? id(numeric(block, 337, 8)) : 0,
  };
}

/** Each record is `LENGTH KEY=VALUE\n`, where the length counts the whole record. */
export function parsePax(body: Buffer): Extensions {
  const records: Extensions = new Map();
  const all = body.toString("latin1");
  for (let at = 0; at < all.length;) {
    const space = all.indexOf(" ", at);
    const end = at + Number(all.slice(at, space));
    const equals = all.indexOf("=", space);
    if (space < 0 || equals <= space + 1 || equals >= end || all[end - 1] !== "\n") {
      throw brokenArchive("an extended header is malformed");
    }
    records.set(all.slice(space + 1, equals), all.slice(equals + 1, end - 1));
    at = end;
  }
  return records;
}

export function text(bytes: Buffer, start: number, length: number): ByteString {
  let end = start;
  while (end < start + length && bytes[end] !== 0) end++;
  return end === start ? "" : bytes.toString("latin1", start, end);
}

function headerName(block: Buffer): ByteString {
  const name = text(block, 0, 100);
  const prefix = block[345] === 0 ? "" : namePrefix(block);
  return prefix ? `${prefix}/${name}` : name;
}

function namePrefix(block: Buffer): ByteString {
  const magic = block.toString("latin1", 257, 265);
  // star's prefix is shorter than POSIX's.
  if (magic.startsWith("ustar\0")) return text(block, 345, text(block, 508, 4) === "tar" ? 131 : 155);
  if (magic !== "ustar  \0") return "";
  // GNU keeps two times there. But Go before 1.8, and so early Docker, wrote a prefix beside a large user ID.
  const holdsTimes = [345, 357].every((start) => /^ *[0-7]* *$/.test(text(block, start, 12)));
  const prefix = text(block, 345, 155);
  return holdsTimes || /[\x80-\xff]/.test(prefix) ? "" : prefix;
}

/** Octal digits or, when the top bit is set, a big-endian two's-complement number. */
function numeric(block: Buffer, start: number, length: number): number {
  const first = block[start] ?? 0;
  if (first & 0x80) {
    return Number(BigInt.asIntN(8 * length - 1, BigInt(`0x${block.toString("hex", start, start + length)}`)));
  }
  let value = 0;
  let seenDigit = false;
  for (let at = start; at < start + length; at++) {
    const byte = block[at] ?? 0;
    if (byte >= 0x30 && byte <= 0x37) {
      value = value * 8 + byte - 0x30;
      seenDigit = true;
    } else if (byte !== 0 && byte !== 0x20) throw brokenArchive("it is not a tar archive, or a header is malformed");
    else if (seenDigit) break;
  }
  return value;
}

function count(value: number): number {
  if (!Number.isSafeInteger(value) || value < 0) throw brokenArchive("a header holds a number out of range");
  return value;
}

function id(value: number): number {
  return count(value < 2 ** 32 ? value : NaN);
}

function paxTime(value: string | undefined): bigint | undefined {
  if (!value) return undefined;
  const [, sign, whole, fraction = ""] = /^(-?)(\d{1,19})(?:\.(\d*))?$/.exec(value) ?? [];
  if (whole === undefined) throw brokenArchive("an extended header holds a malformed time");
  return sign ? 0n : boundTime(BigInt(whole + fraction.padEnd(9, "0").slice(0, 9)));
}

/** containerd gives the epoch to a time that does not fit in 63 bits of nanoseconds. */
function boundTime(time: bigint): bigint {
  return time < 0n || time >= 2n ** 63n ? 0n : time;
}
