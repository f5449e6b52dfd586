// Pipes, terminals and packet sockets, which Node.js cannot make.
import { closeSync, constants, openSync, readSync, writeSync } from "node:fs";
import { Socket } from "node:net";
import { Duplex } from "node:stream";
import { errorCode } from "../../../linux/errno.ts";
import { bind, systemError } from "../../../linux/syscalls.ts";
import { descriptorPath } from "./mounts.ts";

const c = {
  pipe2: bind<[Int32Array, number]>("int pipe2(void *, int)"),
  socket: bind<[number, number, number]>("int socket(int, int, int)"),
  connect: bind<[number, Buffer, number]>("int connect(int, const void *, uint32_t)"),
  shutdown: bind<[number, number]>("int shutdown(int, int)"),
  unlockpt: bind<[number]>("int unlockpt(int)"),
  ptsname: bind<[number, Buffer, number]>("int ptsname_r(int, void *, size_t)"),
  ioctl: bind<[number, number, Uint16Array]>("int ioctl(int, unsigned long, const void *)"),
};

const AF_UNIX = 1;
const SOCK_SEQPACKET = 5;
/** Also SOCK_CLOEXEC. */
const O_CLOEXEC = 0x8_0000;
const SHUT_WR = 1;
const TIOCSWINSZ = 0x5414;

/** No more than conmon takes in one packet, and more than it sends in one. */
const chunkBytes = 16 << 10;
const longestPollMs = 20;

/**
 * A stream on a non-blocking descriptor, which it owns. Each packet is one chunk. The event loop cannot watch these
 * descriptors, and a blocking call would hold a pool thread for each session, so it polls, more slowly when idle.
 */
class PolledStream extends Duplex {
  readonly #fd: number;
  readonly #buffer = Buffer.allocUnsafe(chunkBytes);
  #pollMs = 0;
  #endsWhenEmpty = false;

  constructor(fd: number) {
    super({ readableObjectMode: true });
    this.#fd = fd;
  }

  endWhenEmpty(): void {
    this.#endsWhenEmpty = true;
  }

  override _read(): void {
    setTimeout(() => this.#poll(), this.#pollMs);
  }

  #poll(): void {
    if (this.destroyed) return;
    try {
      const length = readSync(this.#fd, this.#buffer);
      this.#pollMs = 0;
      this.push(length === 0 ? null : Buffer.from(this.#buffer.subarray(0, length)));
    } catch (error) {
      // A terminal whose other side has closed answers EIO.
      if (errorCode(error) !== "EAGAIN" || this.#endsWhenEmpty) return void this.push(null);
      this.#pollMs = Math.min(this.#pollMs + 1, longestPollMs);
      this._read();
    }
  }

  override _write(chunk: Buffer, encoding: BufferEncoding, done: () => void): void {
    let rest = chunk;
    try {
      while (rest.length > 0 && !this.destroyed) {
        rest = rest.subarray(writeSync(this.#fd, rest.subarray(0, chunkBytes)));
      }
    } catch (error) {
      // Any other failure means that the reader has gone, which the read side reports.
      if (errorCode(error) === "EAGAIN") return void setTimeout(() => this._write(rest, encoding, done), 2);
    }
    this.#pollMs = 0;
    done();
  }

  override _final(done: () => void): void {
    c.shutdown(this.#fd, SHUT_WR);
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    closeSync(this.#fd);
    done(error);
  }
}

export function connectPackets(directory: string, name: string): Duplex {
  using open = new DisposableStack();
  // A socket's address holds only 107 bytes.
  const path = `${descriptorPath(open.adopt(openSync(directory, constants.O_DIRECTORY), closeSync))}/${name}`;
  const address = Buffer.concat([new Uint8Array(Uint16Array.of(AF_UNIX).buffer), Buffer.from(`${path}\0`)]);
  const fd = c.socket(AF_UNIX, SOCK_SEQPACKET | O_CLOEXEC | constants.O_NONBLOCK, 0);
  if (fd < 0) throw systemError("socket");
  if (c.connect(fd, address, address.length) === 0) return new PolledStream(fd);
  open.adopt(fd, closeSync);
  throw systemError("connect");
}

export interface Ends {
  /** Our side. */
  readonly stream: Duplex;
  /** The program's side, for the caller to pass on and close. */
  readonly programFd: number;
}

/** What Node.js gives a child as a pipe is a socket, which the program cannot open again as `/dev/stdout`. */
export function openPipe(direction: "input" | "output"): Ends {
  const fds = new Int32Array(2);
  if (c.pipe2(fds, O_CLOEXEC) < 0) throw systemError("pipe2");
  const [read = -1, write = -1] = fds;
  return direction === "input"
    ? { stream: new Socket({ fd: write, readable: false }), programFd: read }
    : { stream: new Socket({ fd: read, writable: false }), programFd: write };
}

/** Destroying its stream hangs it up. */
export interface Terminal extends Ends {
  /** Ends the output after what has been written, even if a background job still has the terminal open. */
  endOutput(): void;
  resize(size: { width: number; height: number }): void;
}

export function openTerminal(): Terminal {
  const flags = constants.O_RDWR | constants.O_NOCTTY;
  const fd = openSync("/dev/ptmx", flags | constants.O_NONBLOCK);
  const stream = new PolledStream(fd);
  try {
    const name = Buffer.alloc(64);
    if (c.unlockpt(fd) < 0 || c.ptsname(fd, name, name.length) !== 0) throw systemError("ptsname");
    return {
      stream,
      programFd: openSync(name.subarray(0, name.indexOf(0)), flags),
      endOutput: () => stream.endWhenEmpty(),
      resize({ width, height }) {
        if (!stream.destroyed) c.ioctl(fd, TIOCSWINSZ, Uint16Array.of(height, width, 0, 0));
      },
    };
  } catch (error) {
    stream.destroy();
    throw error;
  }
}
