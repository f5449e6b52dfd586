// Logs, exec, attach and port-forward, as a client of the remote API server.
import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { Agent } from "node:https";
import { PassThrough, Duplex, type Writable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { createWebSocketStream, WebSocket } from "ws";
import { ApiError } from "../../kube/api-error.ts";
import { pods } from "../../kube/builtin.ts";
import type { KubeClient } from "../../kube/client.ts";
import { objectPath, type ObjectMeta } from "../../kube/resource.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { timestamp } from "../../time/clock.ts";
import { RequestError, type LogOptions, type Streams } from "../provider.ts";
import { commandChannels, exitCodeOf } from "../streams/command-protocol.ts";
import { SpdySession } from "../streams/spdy.ts";
import { channelProtocols, webSocketChannels } from "../streams/websocket-channels.ts";

/** Load balancers cut a connection that is idle for a minute or so. */
const pingMs = 15_000;

const tunnelProtocol = "SPDY/3.1+portforward.k8s.io";
const protocolHeader = "sec-websocket-protocol";

export async function remoteLogs(
  client: KubeClient,
  pod: ObjectMeta,
  container: string,
  { since, ...options }: LogOptions,
  signal: AbortSignal,
): Promise<AsyncIterable<Uint8Array>> {
  const query = { container, ...options, sinceTime: since === undefined ? undefined : timestamp(since) };
  try {
    return await client.stream("GET", objectPath(pods, pod, "log"), {
      query,
      headers: { accept: "*/*" },
      silenceMs: 0,
      signal,
    });
  } catch (error) {
    const status = error instanceof ApiError && [400, 404].includes(error.status) ? error.status : 502;
    throw new RequestError(status, `in the remote cluster: ${messageOf(error)}`);
  }
}

/** With no `command`, this attaches. Resolves with the exit code. */
export async function remoteCommand(
  client: KubeClient,
  pod: ObjectMeta,
  { container, command }: { container: string; command?: string[] },
  { stdin, stdout, stderr, tty, resizes }: Streams,
  signal: AbortSignal,
): Promise<number> {
  const query = new URLSearchParams({ container });
  for (const [name, wanted] of Object.entries({ stdin, stdout, stderr, tty })) if (wanted) query.set(name, "true");
  for (const word of command ?? []) query.append("command", word);
  const path = `${objectPath(pods, pod, command ? "exec" : "attach")}?${query.toString()}`;

  return withSocket(client, path, channelProtocols.v5, signal, async (socket) => {
    const open = webSocketChannels(socket);
    const copy = (channel: number, output?: Writable) =>
      output && pipeline(open(channel), output, { end: false, signal });
    stdin?.pipe(open(commandChannels.stdin));
    void (async () => {
      const channel = open(commandChannels.resize);
      for await (const { width, height } of resizes ?? [])
        channel.write(JSON.stringify({ Width: width, Height: height }));
    })().catch(() => socket.terminate());
    const [status] = await Promise.all([
      text(open(commandChannels.error)),
      copy(commandChannels.stdout, stdout),
      copy(commandChannels.stderr, stderr),
    ]);
    return exitCodeOf(status);
  });
}

/** SPDY within a WebSocket, as kubectl does it: the plain WebSocket protocol cannot end one direction alone. */
export function remotePort(client: KubeClient, pod: ObjectMeta, port: number, signal: AbortSignal): Promise<Duplex> {
  return withSocket(client, objectPath(pods, pod, "portforward"), tunnelProtocol, signal, async (socket) => {
    const session = new SpdySession(createWebSocketStream(socket));
    session.run((channel) => channel.destroy()).catch(() => socket.terminate());
    const headers = { port: String(port), requestid: "0" };
    const errors = await session.open({ ...headers, streamtype: "error" });
    const data = await session.open({ ...headers, streamtype: "data" });
    const output = data.pipe(new PassThrough(), { end: false });
    const connection = Duplex.from({ readable: output, writable: data });
    // The data's end is passed on only when it is known that no error explains it.
    Promise.all([text(errors.end()), once(data, "end")]).then(
      ([problem]) => (problem ? connection.destroy(new Error(problem)) : output.end()),
      () => connection.destroy(),
    );
    return connection.on("close", () => socket.terminate());
  });
}

/** Calls `use` in the tick in which the socket opens, before any message. The socket ends when `signal` aborts. */
async function withSocket<Result>(
  client: KubeClient,
  path: string,
  protocol: string,
  signal: AbortSignal,
  use: (socket: WebSocket) => Promise<Result>,
): Promise<Result> {
  const { cluster } = client.access;
  const { headers, tls } = await client.credentials();
  signal.throwIfAborted();
  const proxy = cluster["proxy-url"];
  // RFC 6455 allows no slash in a protocol's name, so `ws` must see neither our offer of the tunnel's nor the answer.
  const isTunnel = protocol === tunnelProtocol;
  const socket = new WebSocket(cluster.server.replace(/\/$/, "") + path, isTunnel ? [] : protocol, {
    ...tls,
    allowPartialTrustChain: true,
    ...(cluster["tls-server-name"] && { servername: cluster["tls-server-name"] }),
    headers: { ...headers, ...(isTunnel && { [protocolHeader]: protocol }) },
    rejectUnauthorized: cluster["insecure-skip-tls-verify"] !== true,
    agent: proxy ? new Agent({ proxyEnv: { HTTPS_PROXY: proxy } }) : undefined,
    handshakeTimeout: 30_000,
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
      reject(new Error(`in the remote cluster: ${messageOf(problem)}`));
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
