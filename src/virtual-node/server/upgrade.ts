// Answers a request to switch protocols. Each function throws a RequestError, at once, if it has sent nothing.
import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { WebSocketServer, type WebSocket } from "ws";
import { aborted } from "../../time/clock.ts";
import { RequestError } from "../provider.ts";
import { SpdySession } from "../streams/spdy.ts";

export interface Upgrade {
  request: IncomingMessage;
  socket: Duplex;
  /** Aborts when the socket closes. */
  signal: AbortSignal;
}

const largestMessage = 16 << 20;
const probeMs = 1000;

export function isWebSocket({ request }: Upgrade): boolean {
  return request.headers.upgrade?.toLowerCase() === "websocket";
}

export function acceptSpdy({ request, socket, signal }: Upgrade, protocol: string): SpdySession {
  if (request.headers.upgrade?.toUpperCase() !== "SPDY/3.1")
    throw new RequestError(400, "upgrade to SPDY/3.1 or WebSocket");
  chooseProtocol(request, "x-stream-protocol-version", [protocol]);
  const headers = `Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: ${protocol}`;
  socket.write(`HTTP/1.1 101 Switching Protocols\r\n${headers}\r\n\r\n`);
  const session = new SpdySession(socket);
  keepProbing(() => session.probeIfStalled(), signal);
  return session;
}

/** `protocols` has the best first. */
export function acceptWebSocket({ request, socket, signal }: Upgrade, protocols: string[]): Promise<WebSocket> {
  const protocol = chooseProtocol(request, "sec-websocket-protocol", protocols);
  const server = new WebSocketServer({ noServer: true, maxPayload: largestMessage, handleProtocols: () => protocol });
  return new Promise((resolve, reject) => {
    signal.addEventListener("abort", () => reject(new Error("the WebSocket handshake failed")));
    server.handleUpgrade(request, socket, Buffer.alloc(0), (accepted) => {
      keepProbing(() => accepted.isPaused && accepted.pong(), signal);
      resolve(accepted);
    });
  });
}

/**
 * While a pod takes no input we do not read the socket, and then only a write that fails shows that the client has left.
 * What `probe` sends must need no answer: a Go client would queue that behind its input, and stop reading meanwhile.
 */
function keepProbing(probe: () => unknown, signal: AbortSignal): void {
  const timer = setInterval(probe, probeMs);
  void aborted(signal).then(() => clearInterval(timer));
}

function chooseProtocol(request: IncomingMessage, header: string, served: string[]): string {
  const offered = String(request.headers[header]).split(/\s*,\s*/);
  const protocol = served.find((candidate) => offered.includes(candidate));
  if (!protocol) throw new RequestError(400, `offer the protocol ${served.join(" or ")}`);
  return protocol;
}
