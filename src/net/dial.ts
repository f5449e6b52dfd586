// Opens a TCP connection to a name with several addresses: RFC 8305.
// Node.js drops each attempt after 250 ms to start the next, so on a long link it gives up the one address that works.
import { lookup } from "node:dns/promises";
import { connect, type Socket } from "node:net";
import { unlessAborted } from "../time/clock.ts";

/** As in Go. */
const headStartMs = 300;

export interface Address {
  /** A name or an IP address, with no brackets. */
  readonly host: string;
  readonly port: number;
}

export function hostAndPort({ hostname, port, protocol }: Pick<URL, "hostname" | "port" | "protocol">): Address {
  const usual = protocol.startsWith("socks") ? 1080 : protocol === "https:" ? 443 : 80;
  return { host: hostname.replaceAll(/[[\]]/g, ""), port: Number(port || usual) };
}

/** Each address gets a head start on the next, and stays in the race. The first to connect wins. */
export async function dial({ host, port }: Address, signal: AbortSignal): Promise<Socket> {
  const found = await unlessAborted(lookup(host, { all: true }), signal);
  const waiting = alternate(Object.values(Object.groupBy(found, ({ family }) => `IPv${family}`)));
  const racing = new Set<Socket>();
  const errors: NodeJS.ErrnoException[] = [];
  const winner = Promise.withResolvers<Socket>();
  let timer: NodeJS.Timeout | undefined;

  function startNext(): void {
    clearTimeout(timer);
    const next = waiting.shift();
    if (!next) {
      // A family that this machine has no route for says the least about the server.
      if (racing.size === 0) winner.reject(errors.find((error) => !hasNoRoute(error)) ?? errors[0]);
      return;
    }
    const socket = connect({ host: next.address, port, noDelay: true, keepAlive: true, keepAliveInitialDelay: 30_000 });
    racing.add(socket);
    socket.once("connect", () => winner.resolve(socket));
    socket.on("error", (error) => {
      if (!racing.delete(socket)) return;
      errors.push(error);
      startNext();
    });
    timer = setTimeout(startNext, headStartMs);
  }

  startNext();
  try {
    const socket = await unlessAborted(winner.promise, signal);
    racing.delete(socket);
    return socket;
  } finally {
    clearTimeout(timer);
    for (const loser of racing) loser.destroy();
    racing.clear();
  }
}

export function hasNoRoute({ code }: NodeJS.ErrnoException): boolean {
  return code === "ENETUNREACH" || code === "EADDRNOTAVAIL" || code === "EAFNOSUPPORT";
}

function alternate<T>([first = [], second = []]: (T[] | undefined)[]): T[] {
  return [
    ...first.flatMap((each, position) => [each, ...second.slice(position, position + 1)]),
    ...second.slice(first.length),
  ];
}
