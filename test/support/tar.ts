// Writes tar archives entry by entry, including those that no honest tool would write.

const typeFlags = { file: "0", link: "1", symlink: "2", char: "3", block: "4", dir: "5", fifo: "6" };

/**
 * Each entry is `{name, type, content, target, mode, uid, gid, mtime, xattrs, major, minor, pax}`.
 * Only `name` is required, and a name that ends in a slash is a directory. Names and values may be Buffers.
 */
export function tar(entries) {
  return Buffer.concat([...entries.flatMap(tarEntry), Buffer.alloc(1024)]);
}

export function tarEntry({ name, type = String(name).endsWith("/") ? "dir" : "file", content = "", ...entry }) {
  const { target = "", xattrs = {}, pax = {} } = entry;
  const body = Buffer.from(content);
  const records = Object.entries({
    ...(Buffer.byteLength(name) > 100 && { path: name }),
    ...(Buffer.byteLength(target) > 100 && { linkpath: target }),
    ...Object.fromEntries(Object.entries(xattrs).map(([key, value]) => [`SCHILY.xattr.${key}`, value])),
    ...pax,
  });
  const extended = Buffer.concat(records.map(paxRecord));
  const mode = type === "dir" ? 0o755 : 0o644;
  return [
    ...(records.length > 0 ? [tarHeader({ name: "pax", flag: "x", size: extended.length }), padded(extended)] : []),
    tarHeader({ mode, ...entry, name, flag: typeFlags[type] ?? type, size: body.length }),
    padded(body),
  ];
}

export function tarHeader({ name, flag = "0", size = 0, target = "", mode = 0o644, mtime = 1_700_000_000, ...rest }) {
  const { uid = 0, gid = 0, major = 0, minor = 0, magic = "ustar\u000000", prefix = "" } = rest;
  const block = Buffer.alloc(512);
  const octal = (value, at, width) => block.write(value.toString(8).padStart(width - 1, "0"), at);
  Buffer.from(name).copy(block, 0, 0, 100);
  octal(mode, 100, 8);
  octal(uid, 108, 8);
  octal(gid, 116, 8);
  octal(size, 124, 12);
  octal(mtime, 136, 12);
  block.write(`        ${flag}`, 148);
  Buffer.from(target).copy(block, 157, 0, 100);
  block.write(magic, 257);
  octal(major, 329, 8);
  octal(minor, 337, 8);
  block.write(prefix, 345);
  const sum = block.reduce((total, byte) => total + byte, 0);
  block.write(`${sum.toString(8).padStart(6, "0")}\0`, 148);
  return block;
}

function paxRecord([key, value]) {
  const rest = Buffer.concat([Buffer.from(` ${key}=`), Buffer.from(value), Buffer.from("\n")]);
  let length = rest.length;
  while (length !== rest.length + String(length).length) length++;
  return Buffer.concat([Buffer.from(String(length)), rest]);
}

function padded(bytes) {
  return Buffer.concat([bytes, Buffer.alloc(-bytes.length & 511)]);
}
