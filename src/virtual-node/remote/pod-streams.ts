// Logs and port-forward, as a client of the remote API server.
import { once } from "node:events";
import { PassThrough, Duplex } from "node:stream";
import { text } from "node:stream/consumers";
import { createWebSocketStream } from "ws";
import { ApiError } from "../../kube/api-error.ts";
import { pods } from "../../kube/builtin.ts";
import type { KubeClient } from "../../kube/client.ts";
import { objectPath, type ObjectMeta } from "../../kube/resource.ts";
import { timestamp } from "../../time/clock.ts";
import { RequestError, type LogOptions } from "../provider.ts";
import { SpdySession } from "../streams/spdy.ts";
import { inRemote, tunnelProtocol, withSocket } from "./sockets.ts";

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
    throw new RequestError(status, inRemote(error).message);
  }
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
