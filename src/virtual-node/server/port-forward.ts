// Serves port-forward, over SPDY or WebSocket. Each connection has a data stream and an error stream.
import type { Duplex } from "node:stream";
import { finished } from "node:stream/promises";
import { errorCode } from "../../linux/errno.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { RequestError } from "../provider.ts";
import type { Channel } from "../streams/channel.ts";
import type { SpdySession } from "../streams/spdy.ts";
import { channelProtocols, webSocketChannels } from "../streams/websocket-channels.ts";
import { wholeNumber } from "./query.ts";
import { acceptSpdy, acceptWebSocket, isWebSocket, type Upgrade } from "./upgrade.ts";

type Connect = (port: number, signal: AbortSignal) => Promise<Duplex>;

/** A channel's number is one byte. */
const mostWebSocketPorts = 127;

const portNumber = (text = "") => wholeNumber("port", text, 1, 65_535);

/** Throws at once if it refuses the upgrade. */
export function servePortForward(upgrade: Upgrade, query: URLSearchParams, connect: Connect): Promise<void> {
  const { signal } = upgrade;
  if (!isWebSocket(upgrade)) return overSpdy(acceptSpdy(upgrade, "portforward.k8s.io"), connect, signal);
  const ports = query.getAll("port").flatMap((list) => list.split(","));
  if (ports.length === 0 || ports.length > mostWebSocketPorts) {
    throw new RequestError(400, `name from 1 to ${mostWebSocketPorts} ports`);
  }
  const numbers = ports.map((port) => portNumber(port));
  return acceptWebSocket(upgrade, [channelProtocols.v4]).then(async (socket) => {
    const open = webSocketChannels(socket);
    const forwards = numbers.map((port, index) => {
      const [data, error] = [open(2 * index), open(2 * index + 1)];
      // Each channel begins with its port, low byte first.
      for (const channel of [data, error]) channel.write(Buffer.of(port & 0xff, port >> 8));
      return forward(String(port), data, error, connect, signal);
    });
    await Promise.all(forwards);
    socket.close(1000);
  });
}

function overSpdy(session: SpdySession, connect: Connect, signal: AbortSignal): Promise<void> {
  const halves = new Map<string, Channel>();
  return session.run((channel, { streamtype, requestid, port = "" }) => {
    if (!requestid || (streamtype !== "data" && streamtype !== "error")) return void channel.destroy();
    const other = halves.get(requestid);
    if (!other) {
      halves.set(requestid, channel);
      return void channel.on("reset", () => halves.delete(requestid));
    }
    halves.delete(requestid);
    const [data, error] = streamtype === "data" ? [channel, other] : [other, channel];
    void forward(port, data, error, connect, signal);
  });
}

/** Never rejects: the client reads what went wrong on `error`. */
async function forward(port: string, data: Channel, error: Channel, connect: Connect, session: AbortSignal) {
  const over = new AbortController();
  const signal = AbortSignal.any([session, over.signal]);
  data.on("reset", () => over.abort());
  let target: Duplex | undefined;
  try {
    target = await connect(portNumber(port), signal);
    target.on("error", () => {});
    data.pipe(target).pipe(data, { end: false });
    // The pod's side decides when it is over: a client that has sent all it has still waits for the answer.
    await finished(target, { writable: false, signal });
  } catch (problem) {
    // A message here makes kubectl end the whole session, which one connection's reset does not justify.
    const wasReset = ["ECONNRESET", "EPIPE"].includes(errorCode(problem) ?? "");
    if (!signal.aborted && !wasReset) error.write(`error forwarding port ${port}: ${messageOf(problem)}`);
  }
  target?.destroy();
  data.unpipe().resume();
  error.resume();
  await Promise.allSettled([data, error].map((channel) => finished(channel.end(), { readable: false, signal })));
  over.abort();
}
