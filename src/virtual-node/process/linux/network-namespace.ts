// A network namespace with no process to hold it: it lives for as long as it is mounted on a file.
//
// The agent's main thread enters one only within a synchronous call, so no other code of ours ever runs there.
import { closeSync, constants, openSync, statfsSync, writeFileSync } from "node:fs";
import { Socket } from "node:net";
import { errorCode } from "../../../linux/errno.ts";
import { bind, systemError } from "../../../linux/syscalls.ts";
import { pauseOrThrow, systemClock } from "../../../time/clock.ts";
import { mountBind } from "./mounts.ts";

const c = {
  unshare: bind<[number]>("int unshare(int)"),
  setns: bind<[number, number]>("int setns(int, int)"),
  socket: bind<[number, number, number]>("int socket(int, int, int)"),
  connect: bind<[number, Buffer, number]>("int connect(int, const void *, uint32_t)"),
  ioctl: bind<[number, number, Buffer]>("int ioctl(int, unsigned long, const void *)"),
};

const CLONE_NEWNET = 0x4000_0000;
const NSFS_MAGIC = 0x6e73_6673;
const AF_INET = 2;
const AF_INET6 = 10;
const SOCK_STREAM = 1;
const SOCK_CLOEXEC = 0x8_0000;
const SIOCSIFFLAGS = 0x8914;
const IFF_UP = 1;

const current = "/proc/thread-self/ns/net";

/** Its loopback interface is up. As under containerd 2, any user in it may listen on a low port, and ping. */
export function createNamespace(path: string): void {
  writeFileSync(path, "");
  using inside = returnOnExit();
  if (c.unshare(CLONE_NEWNET) < 0) throw systemError("unshare");
  const request = Buffer.alloc(40);
  request.write("lo");
  request.set(short(IFF_UP), 16);
  if (c.ioctl(inside.adopt(openSocket(AF_INET), closeSync), SIOCSIFFLAGS, request) < 0) throw systemError("ioctl");
  writeFileSync("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
  writeFileSync("/proc/sys/net/ipv4/ping_group_range", "0 2147483647");
  mountBind(current, path);
}

/** False if there is no file, or nothing is mounted on it. */
export function isNamespace(path: string): boolean {
  try {
    return statfsSync(path).type === NSFS_MAGIC;
  } catch (error) {
    if (errorCode(error) === "ENOENT") return false;
    throw error;
  }
}

/** Connects to `127.0.0.1` or `::1` within a namespace. */
export async function connectToLoopback(path: string, host: string, port: number, signal: AbortSignal) {
  const family = host === "::1" ? AF_INET6 : AF_INET;
  const address = Buffer.alloc(28);
  address.set(short(family));
  address.writeUInt16BE(port, 2);
  if (family === AF_INET) address.set([127, 0, 0, 1], 4);
  else address[23] = 1;

  using attempt = new DisposableStack();
  const fd = attempt.adopt(openSocketIn(path, family), closeSync);
  // Asking again tells how the first call ended. Only a listener with a full backlog makes that wait.
  for (let waitMs = 0; c.connect(fd, address, address.length) < 0; waitMs = Math.min(waitMs + 1, 100)) {
    const error = systemError("connect");
    if (errorCode(error) !== "EINPROGRESS" && errorCode(error) !== "EALREADY") throw error;
    await pauseOrThrow(systemClock, waitMs, signal);
  }
  attempt.move();
  return new Socket({ fd, allowHalfOpen: true });
}

/** A socket stays in the namespace in which it was made. */
function openSocketIn(path: string, family: number): number {
  using inside = returnOnExit();
  enter(inside.adopt(openSync(path, "r"), closeSync));
  return openSocket(family);
}

function returnOnExit(): DisposableStack {
  const stack = new DisposableStack();
  const home = stack.adopt(openSync(current, "r"), closeSync);
  stack.defer(() => {
    try {
      enter(home);
    } catch (error) {
      // The agent cannot go on in a pod's network.
      process.nextTick(() => {
        throw error;
      });
    }
  });
  return stack;
}

function enter(namespace: number): void {
  if (c.setns(namespace, CLONE_NEWNET) < 0) throw systemError("setns");
}

function openSocket(family: number): number {
  const fd = c.socket(family, SOCK_STREAM | SOCK_CLOEXEC | constants.O_NONBLOCK, 0);
  if (fd < 0) throw systemError("socket");
  return fd;
}

/** In the machine's byte order. */
const short = (value: number) => new Uint8Array(Uint16Array.of(value).buffer);
