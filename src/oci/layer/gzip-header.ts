// Finds where a gzip member's header ends (RFC 1952, section 2.3). Checking it is the decompressor's job.

const flag = { checksum: 2, extra: 4, name: 8, comment: 16 };
const fixedSize = 10;
/** Twice the largest extra field. A name and a comment have no limit of their own. */
const maxSize = 128 << 10;

export function hasWholeHeader(bytes: Buffer): boolean {
  if (headerEnd(bytes) <= bytes.length) return true;
  if (bytes.length > maxSize) throw new Error("a gzip header is too long");
  return false;
}

/** Past the end of `bytes` if they hold only a part. */
function headerEnd(bytes: Buffer): number {
  const flags = bytes[3] ?? 0;
  let end = fixedSize;
  if (flags & flag.extra) end += end + 2 <= bytes.length ? 2 + bytes.readUInt16LE(end) : Infinity;
  for (const text of [flag.name, flag.comment]) {
    if (flags & text) end = bytes.indexOf(0, end) + 1 || Infinity;
  }
  return flags & flag.checksum ? end + 2 : end;
}
