// Upgraded connections to the remote API server.
import type { IncomingMessage } from "node:http";
import { Agent, request } from "node:https";
import type { Duplex } from "node:stream";
import { text } from "node:stream/consumers";
import { WebSocket } from "ws";
import { ApiError } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { aborted } from "../../time/clock.ts";
import { SpdySession } from "../streams/spdy.ts";

/** Load balancers cut a connection that is idle for a minute or so. */
const pingMs = 15_000;
const handshakeMs = 30_000;

export const tunnelProtocol = "SPDY/3.1+portforward.k8s.io";
const protocolHeader = "sec-websocket-protocol";

export const inRemote = (problem: unknown): Error => new Error(`in the remote cluster: ${messageOf(problem)}`);

async function requestFor(client: KubeClient, path: string) {
  const { cluster } = client.access;
  const { headers, tls } = await client.credentials();
  const proxy = cluster["proxy-url"];
  const options = {
    ...tls,
    allowPartialTrustChain: true,
    ...(cluster["tls-server-name"] && { servername: cluster["tls-server-name"] }),
    rejectUnauthorized: cluster["insecure-skip-tls-verify"] !== true,
    agent: proxy ? new Agent({ proxyEnv: { HTTPS_PROXY: proxy } }) : undefined,
  };
  return { url: cluster.server.replace(/\/$/, "") + path, headers, options };
}

/** Undefined if the upgrade is not granted, as some gateways will not. The session ends when `signal` aborts. */
export async function openSpdy(client: KubeClient, path: string, protocol: string, signal: AbortSignal) {
  const { url, options, ...given } = await requestFor(client, path);
  if (!url.startsWith("https:")) return undefined;
  const headers = {
    ...given.headers,
    connection: "Upgrade",
    upgrade: "SPDY/3.1",
    "x-stream-protocol-version": protocol,
  };
  const socket = await new Promise<Duplex | undefined>((resolve) => {
    const upgrading = request(url, { ...options, method: "POST", headers, signal, timeout: handshakeMs });
    upgrading.on("upgrade", (_, upgraded, head) => {
      upgraded.setTimeout(0).unshift(head);
      resolve(upgraded);
    });
    for (const refusal of ["response", "timeout", "error"]) upgrading.on(refusal, () => upgrading.destroy());
    upgrading.on("close", () => resolve(undefined)).end();
  });
  if (!socket) return undefined;
  const session = new SpdySession(socket);
  const pings = setInterval(() => session.ping(), pingMs);
  session.run((channel) => channel.destroy()).catch(() => {});
  void aborted(signal).then(() => {
    clearInterval(pings);
    socket.destroy();
  });
  return session;
}

/** Calls `use` in the tick in which the socket opens, before any message. The socket ends when `signal` aborts. */
export async function withSocket<Result>(
  client: KubeClient,
  path: string,
  protocol: string,
  signal: AbortSignal,
  use: (socket: WebSocket) => Promise<Result>,
): Promise<Result> {
  const { url, headers, options } = await requestFor(client, path);
  signal.throwIfAborted();
  // RFC 6455 allows no slash in a protocol's name, so `ws` must see neither our offer of the tunnel's nor the answer.
  const isTunnel = protocol === tunnelProtocol;
  const socket = new WebSocket(url, isTunnel ? [] : protocol, {
    ...options,
    headers: { ...headers, ...(isTunnel && { [protocolHeader]: protocol }) },
    handshakeTimeout: handshakeMs,
    perMessageDeflate: false,
  });
  socket.on("upgrade", (response) => {
    if (isTunnel && response.headers[protocolHeader] === protocol) delete response.headers[protocolHeader];
  });
  const terminate = () => socket.terminate();
  signal.addEventListener("abort", terminate);
  socket.on("close", () => signal.removeEventListener("abort", terminate));
  return new Promise((resolve, reject) => {
    const fail = (problem: unknown) => {
      reject(inRemote(problem));
      terminate();
    };
    socket.on("error", fail);
    socket.on("unexpected-response", (_request, response) => void refusalIn(response).then(fail, fail));
    socket.on("open", () => {
      const pings = setInterval(() => socket.ping(), pingMs);
      socket.on("close", () => clearInterval(pings));
      use(socket).then(resolve, fail);
    });
  });
}

async function refusalIn(response: IncomingMessage): Promise<ApiError> {
  const body = await text(response);
  const isJson = response.headers["content-type"]?.includes("json");
  return new ApiError("cannot open a stream", response.statusCode ?? 500, isJson ? JSON.parse(body) : body);
}
