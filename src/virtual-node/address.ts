import { createSocket } from "node:dgram";
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { hostAndPort } from "../net/dial.ts";
import type { Logger } from "../telemetry/logger.ts";
import { retry } from "../time/backoff.ts";
import type { Clock } from "../time/clock.ts";

/** This machine's IP on the route to the URL `server`. At boot, there may be no such route or name yet. */
export async function awaitAddressTowards(
  server: string,
  { log, clock }: { log: Logger; clock: Clock },
  signal: AbortSignal,
): Promise<string> {
  const { host } = hostAndPort(new URL(server));
  return retry(() => addressTowards(host), {
    backoff: { initialMs: 250, maxMs: 5000 },
    onRetry: (err) => log.warn({ err }, "waiting for a route to the API server; behind a proxy, pass --address"),
    clock,
    signal,
  });
}

/** Connecting a UDP socket chooses a route, and sends nothing. */
async function addressTowards(host: string): Promise<string> {
  const target = await lookup(host);
  await using socket = createSocket(target.family === 6 ? "udp6" : "udp4");
  socket.connect(443, target.address);
  await once(socket, "connect");
  return socket.address().address;
}
