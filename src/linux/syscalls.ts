// The system calls that Node.js lacks. Failures throw errors shaped like those of node:fs.
import { constants as osConstants } from "node:os";
import { getSystemErrorMessage, getSystemErrorName } from "node:util";
import koffi from "koffi";
import type { ByteString } from "./byte-string.ts";

export * from "./byte-string.ts";

const libc = koffi.load(null);

/** Binds a C function on its first call, so that one which this libc lacks costs only its callers. */
export function bind<Arguments extends unknown[]>(prototype: string): (...args: Arguments) => number {
  let bound: ((...args: Arguments) => number) | undefined;
  return (...args) => (bound ??= libc.func(prototype) as typeof bound & {})(...args);
}

const c = {
  flock: bind<[number, number]>("int flock(int, int)"),
  mknod: bind<[Buffer, number, bigint]>("int mknod(const void *, uint32_t, uint64_t)"),
  utimensat: bind<[number, Buffer, BigInt64Array, number]>("int utimensat(int, const void *, const void *, int)"),
  lsetxattr: bind<[Buffer, Buffer, Buffer, number, number]>(
    "int lsetxattr(const void *, const void *, const void *, size_t, int)",
  ),
  lgetxattr: bind<[Buffer, Buffer, Buffer, number]>("long lgetxattr(const void *, const void *, void *, size_t)"),
  llistxattr: bind<[Buffer, Buffer, number]>("long llistxattr(const void *, void *, size_t)"),
  lremovexattr: bind<[Buffer, Buffer]>("int lremovexattr(const void *, const void *)"),
  syncFileRange: bind<[number, number, number, number]>("int sync_file_range(int, int64_t, int64_t, unsigned int)"),
  mallocTrim: bind<[number]>("int malloc_trim(size_t)"),
};

const LOCK_EX_NB = 2 | 4;
const AT_FDCWD = -100;
const AT_SYMLINK_NOFOLLOW = 0x100;
const SYNC_FILE_RANGE_WRITE = 2;
const XATTR_SIZE_MAX = 65_536;

/** Takes an exclusive lock that ends with the descriptor, even on SIGKILL. False if another holds it. */
export function tryLock(fd: number): boolean {
  if (c.flock(fd, LOCK_EX_NB) === 0) return true;
  if (koffi.errno() === koffi.os.errno.EAGAIN) return false;
  throw systemError("flock");
}

export function mknod(path: ByteString, mode: number, device: bigint): void {
  if (c.mknod(cString(path), mode, device) < 0) throw systemError("mknod");
}

export function deviceNumber(major: number, minor: number): bigint {
  const [high, low] = [BigInt(major), BigInt(minor)];
  return ((high & ~0xfffn) << 32n) | ((high & 0xfffn) << 8n) | ((low & ~0xffn) << 12n) | (low & 0xffn);
}

/** Times are in nanoseconds, which node:fs would round. Does not follow a symlink. */
export function setTimes(path: ByteString, atime: bigint, mtime: bigint): void {
  const second = 1_000_000_000n;
  const times = BigInt64Array.of(atime / second, atime % second, mtime / second, mtime % second);
  if (c.utimensat(AT_FDCWD, cString(path), times, AT_SYMLINK_NOFOLLOW) < 0) throw systemError("utimensat");
}

export function setXattr(path: ByteString, name: ByteString, value: Buffer): void {
  if (c.lsetxattr(cString(path), cString(name), value, value.length, 0) < 0) throw systemError("lsetxattr");
}

/** False if there was none to remove. */
export function removeXattr(path: ByteString, name: ByteString): boolean {
  return c.lremovexattr(cString(path), cString(name)) === 0;
}

const xattrBuffer = Buffer.allocUnsafeSlow(XATTR_SIZE_MAX);

export function readXattrs(path: ByteString): Map<ByteString, Buffer> {
  const file = cString(path);
  const listLength = c.llistxattr(file, xattrBuffer, XATTR_SIZE_MAX);
  if (listLength < 0 && koffi.errno() !== koffi.os.errno.ENOTSUP) throw systemError("llistxattr");
  const names = listLength > 0 ? xattrBuffer.toString("latin1", 0, listLength - 1).split("\0") : [];
  return new Map(
    names.map((name) => {
      const length = c.lgetxattr(file, cString(name), xattrBuffer, XATTR_SIZE_MAX);
      if (length < 0) throw systemError("lgetxattr");
      return [name, Buffer.from(xattrBuffer.subarray(0, length))];
    }),
  );
}

/** A hint: starts writing a range to disk, so that a later sync finds less to do. */
export function startWriteback(fd: number, offset: number, length: number): void {
  c.syncFileRange(fd, offset, length, SYNC_FILE_RANGE_WRITE);
}

/** Waits until all that was written to the descriptor's file system is on disk. */
export function syncFileSystem(fd: number): Promise<void> {
  return new Promise((resolve, reject) => {
    libc.func("int syncfs(int)").async(fd, (error: Error | null, result: number) => {
      if (error || result < 0) reject(error ?? systemError("syncfs"));
      else resolve();
    });
  });
}

/** Hands freed memory back to the system. glibc otherwise keeps a pull's buffers for good. */
export function trimMemory(): void {
  try {
    c.mallocTrim(0);
  } catch {
    // musl has no such call, and needs none.
  }
}

function cString(text: ByteString): Buffer {
  return Buffer.from(`${text}\0`, "latin1");
}

export function systemError(syscall: string): Error {
  const errno = -koffi.errno();
  // libuv has no name for some, such as EINPROGRESS and EDQUOT.
  const code =
    Object.entries(osConstants.errno).find(([, number]) => number === -errno)?.[0] ?? getSystemErrorName(errno);
  return Object.assign(new Error(`${code}: ${getSystemErrorMessage(errno)}, ${syscall}`), { code, errno, syscall });
}
