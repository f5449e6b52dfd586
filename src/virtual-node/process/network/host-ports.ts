// Reaching a pod that is on the host's network. There a port may be anyone's: an earlier release's, whose answer to a
// probe would pass a broken one, or a service of the host's, which the right to reach the pod does not cover.
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { connect, isIPv4, type Socket } from "node:net";
import { networkInterfaces } from "node:os";
import { pauseOrThrow, systemClock, unlessAborted } from "../../../time/clock.ts";
import { listenersOn, plainAddress, serverEnd, type TcpSocket } from "../linux/tcp-sockets.ts";

/** How to reach a listener on every address. A host may have IPv6 sockets, yet no IPv6 loopback address. */
const loopbacks: Record<string, string[]> = { "0.0.0.0": ["127.0.0.1"], "::": ["::1", "127.0.0.1"] };
const sharedPortTries = 32;
const acceptMs = 100;

export interface PortOwner {
  /** The inodes of the sockets that the pod's processes hold. It is slow. */
  sockets(): Set<string>;
  onConflict(port: number): void;
}

export class HostPorts {
  readonly #owner: PortOwner;
  /** By port, the listeners that were last found to be the pod's. */
  readonly #known = new Map<number, Set<string>>();

  constructor(owner: PortOwner) {
    this.#owner = owner;
  }

  /** Whether only others listen on this port, at `address` or on loopback. If so, the owner is told. */
  isTaken(address: string, port: number): boolean {
    const all = listenersOn(port);
    const listeners = [address, "127.0.0.1", "::1"].flatMap((each) => takers(all, each));
    const isTaken = listeners.length > 0 && this.#own(port, all).length === 0;
    if (isTaken) this.#owner.onConflict(port);
    return isTaken;
  }

  /** At an address of this machine, only the pod's own listener is reached. Another machine is reached as asked. */
  async connect(host: string, port: number, signal: AbortSignal): Promise<Socket> {
    const addresses = (await unlessAborted(lookup(host, { all: true }), signal)).map(({ address }) =>
      plainAddress(address),
    );
    return firstToAnswer(
      addresses.flatMap((address) => loopbacks[address] ?? address),
      (address) => (isLocal(address) ? this.#connectToOwn(address, port, signal) : dial(address, port, signal)),
    );
  }

  /** Connects to any address at which the pod listens on this port. */
  async forward(port: number, signal: AbortSignal): Promise<Socket> {
    const addresses = this.#own(port, listenersOn(port)).flatMap(({ address }) => loopbacks[address] ?? address);
    if (addresses.length === 0) throw new Error("no process of the pod listens on it");
    return firstToAnswer(addresses, (address) => this.#connectToOwn(address, port, signal));
  }

  async #connectToOwn(address: string, port: number, signal: AbortSignal): Promise<Socket> {
    const listeners = takers(listenersOn(port), address);
    const own = this.#own(port, listeners);
    if (own.length === 0) {
      if (listeners.length > 0) this.#owner.onConflict(port);
      const other = listeners.length > 0 ? ", which another process holds" : "";
      throw new Error(`no process of the pod listens on port ${port} of ${address}${other}`);
    }
    if (own.length === listeners.length) return dial(address, port, signal);

    // With SO_REUSEPORT, the kernel deals connections out among the pod's listeners and the others'.
    for (let tries = 0; tries < sharedPortTries; tries++) {
      using attempt = new DisposableStack();
      const socket = attempt.adopt(await dial(address, port, signal), (each) => void each.destroy());
      if (!(await this.#isAcceptedByPod(socket, port, signal))) continue;
      attempt.move();
      return socket;
    }
    this.#owner.onConflict(port);
    throw new Error(`the pod accepted no connection on port ${port}, which it shares with another process`);
  }

  async #isAcceptedByPod({ localPort }: Socket, port: number, signal: AbortSignal): Promise<boolean> {
    for (const deadline = performance.now() + acceptMs; performance.now() < deadline;) {
      await pauseOrThrow(systemClock, 2, signal);
      const accepted = serverEnd(port, localPort);
      if (accepted) return this.#owner.sockets().has(accepted.inode);
    }
    return false;
  }

  #own(port: number, listeners: TcpSocket[]): TcpSocket[] {
    if (listeners.every(({ inode }) => this.#known.get(port)?.has(inode))) return listeners;
    const held = this.#owner.sockets();
    const own = listeners.filter(({ inode }) => held.has(inode));
    this.#known.set(port, new Set(own.map(({ inode }) => inode)));
    return own;
  }
}

/** Those among which the kernel chooses: it prefers the very address, and for IPv4 an IPv4 socket. */
function takers(listeners: TcpSocket[], address: string): TcpSocket[] {
  const choices = [address, ...(isIPv4(address) ? ["0.0.0.0"] : []), "::"];
  const best = choices.find((choice) => listeners.some((listener) => listener.address === choice));
  return listeners.filter((listener) => listener.address === best);
}

function isLocal(address: string): boolean {
  if (address.startsWith("127.") || address === "::1") return true;
  return Object.values(networkInterfaces()).some((all) => all?.some((each) => each.address === address));
}

export async function dial(host: string, port: number, signal: AbortSignal): Promise<Socket> {
  const socket = connect({ host, port, allowHalfOpen: true });
  try {
    await once(socket, "connect", { signal });
    // A reset may come before the caller listens for errors.
    return socket.on("error", () => undefined);
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

/** Rejects with the first address's failure. */
export async function firstToAnswer(
  addresses: readonly string[],
  open: (address: string) => Promise<Socket>,
): Promise<Socket> {
  let failure: unknown;
  for (const address of new Set(addresses)) {
    try {
      return await open(address);
    } catch (error) {
      failure ??= error;
    }
  }
  throw failure;
}
