// Writes a file by a name in an open directory. For a small file, node:fs's checks and path walks cost more than the data.
import { constants } from "node:fs";
import { bind, systemError, type ByteString } from "./syscalls.ts";

const c = {
  openat: bind<[number, Buffer, number, number]>("int openat(int, const void *, int, unsigned int)"),
  write: bind<[number, Buffer, number]>("long write(int, const void *, size_t)"),
  fchown: bind<[number, number, number]>("int fchown(int, uint32_t, uint32_t)"),
  fchmod: bind<[number, number]>("int fchmod(int, uint32_t)"),
  futimens: bind<[number, BigInt64Array]>("int futimens(int, const void *)"),
  close: bind<[number]>("int close(int)"),
};

const O_CLOEXEC = 0o2000000;
const createFlags = constants.O_WRONLY | constants.O_CREAT | constants.O_EXCL | O_CLOEXEC;
const second = 1_000_000_000n;

/** Longer than any path, so that a name which is cut to fit is still too long. */
const nameBuffer = Buffer.alloc(8192);
const times = new BigInt64Array(4);

function checked(result: number, syscall: string): number {
  if (result < 0) throw systemError(syscall);
  return result;
}

/** Fails if the name exists, also as a symlink. */
export function createIn(directory: number, name: ByteString, mode: number): number {
  nameBuffer[nameBuffer.write(name, 0, nameBuffer.length - 1, "latin1")] = 0;
  return checked(c.openat(directory, nameBuffer, createFlags, mode), "open");
}

export function writeAll(fd: number, bytes: Buffer): void {
  const written = checked(c.write(fd, bytes, bytes.length), "write");
  if (written < bytes.length) writeAll(fd, bytes.subarray(written));
}

export function setOwner(fd: number, uid: number, gid: number): void {
  checked(c.fchown(fd, uid, gid), "fchown");
}

export function setMode(fd: number, mode: number): void {
  checked(c.fchmod(fd, mode), "fchmod");
}

/** In nanoseconds. */
export function setFileTimes(fd: number, atime: bigint, mtime: bigint): void {
  times[0] = atime / second;
  times[1] = atime % second;
  times[2] = mtime / second;
  times[3] = mtime % second;
  checked(c.futimens(fd, times), "futimens");
}

export function close(fd: number): void {
  checked(c.close(fd), "close");
}
