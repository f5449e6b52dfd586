// One try of a probe or a lifecycle hook. Each rejects with why it failed.
import { once } from "node:events";
import * as http from "node:http";
import * as http2 from "node:http2";
import { isIP, isIPv6, type Socket } from "node:net";
import { Writable } from "node:stream";
import * as tls from "node:tls";
import { hostAndPort } from "../../net/dial.ts";
import { pause, type Clock } from "../../time/clock.ts";
import type { Streams } from "../provider.ts";
import type { Container, Hook, Probe } from "./spec.ts";

export interface ActionTarget {
  readonly container: Container;
  /** The pod's. */
  readonly address: string;
  readonly clock: Clock;
  connect(host: string, port: number, signal: AbortSignal): Promise<Socket>;
  exec(command: string[], streams: Streams, signal: AbortSignal): Promise<number>;
}

type Purpose = "probe" | "lifecycle";

const keptOutput = 1024;
const longestHookAnswer = 10 << 10;
const mostRedirects = 10;

export async function perform(
  action: Probe & Hook,
  target: ActionTarget,
  signal: AbortSignal,
  purpose: Purpose = "probe",
): Promise<void> {
  const { exec, httpGet, tcpSocket, grpc, sleep } = action;
  if (exec) return execute(exec.command ?? [], target, signal);
  if (httpGet) return get(httpGet, target, signal, purpose);
  if (grpc) return checkHealth(grpc, target, signal);
  if (sleep) return pause(target.clock, sleep.seconds * 1000, signal);
  if (!tcpSocket) return;
  (await target.connect(tcpSocket.host || target.address, portOf(tcpSocket.port, target.container), signal)).destroy();
}

async function execute(command: string[], target: ActionTarget, signal: AbortSignal): Promise<void> {
  let text = "";
  const output = new Writable({
    write(chunk: Buffer, _, done) {
      if (text.length < keptOutput) text += chunk.toString("utf8", 0, keptOutput);
      done();
    },
  });
  const code = await target.exec(command, { stdout: output, stderr: output, tty: false }, signal);
  if (code !== 0) throw new Error(text.trim() || `the command exited with ${code}`);
}

function portOf(port: number | string, { ports = [] }: Container): number {
  const number = ports.find(({ name }) => name === port)?.containerPort ?? Number(port);
  if (Number.isNaN(number)) throw new Error(`the container has no port named ${port}`);
  return number;
}

const origin = (scheme: string, host: string, port: number) =>
  `${scheme}://${isIPv6(host) ? `[${host}]` : host}:${port}`;

/**
 * As with the kubelet, certificates are not checked, and a redirect to another host counts as success. A hook waits
 * for the answer's body, and any status will do.
 */
async function get(
  action: NonNullable<Probe["httpGet"]>,
  target: ActionTarget,
  signal: AbortSignal,
  purpose: Purpose,
): Promise<void> {
  const { scheme = "HTTP", host, port, path = "", httpHeaders = [] } = action;
  const base = origin(scheme.toLowerCase(), host || target.address, portOf(port, target.container));
  const headers = {
    "user-agent": `kube-${purpose}/1.34`,
    accept: "*/*",
    ...Object.fromEntries(httpHeaders.map(({ name, value }) => [name.toLowerCase(), value])),
  };
  let url = new URL(base + (path.startsWith("/") ? path : `/${path}`));
  for (let redirects = 0; redirects <= mostRedirects; redirects++) {
    using open = new DisposableStack();
    const socket = open.adopt(await connectTo(url, target, signal), (each) => void each.destroy());
    const request = http.get({
      path: url.pathname + url.search,
      headers: { host: url.host, connection: "close", ...headers },
      createConnection: () => socket,
      signal,
    });
    const [response] = (await once(request, "response")) as [http.IncomingMessage];
    request.on("error", () => undefined);
    if (purpose === "lifecycle") await skipBody(response).catch(() => undefined);
    const { statusCode = 0, headers: answer } = response;
    if (statusCode < 200 || statusCode >= 400) {
      if (purpose === "lifecycle") return;
      throw new Error(`HTTP probe failed with statuscode: ${statusCode}`);
    }
    const next = statusCode >= 300 && answer.location ? URL.parse(answer.location, url.href) : null;
    if (next?.hostname !== url.hostname) return;
    url = next;
  }
  throw new Error(`stopped after ${mostRedirects} redirects`);
}

async function connectTo(url: URL, target: ActionTarget, signal: AbortSignal): Promise<Socket> {
  const isSecure = url.protocol === "https:";
  const { host, port } = hostAndPort(url);
  const socket = await target.connect(host, Number(port), signal);
  return isSecure ? tls.connect({ socket, servername: isIP(host) ? "" : host, rejectUnauthorized: false }) : socket;
}

async function skipBody(body: AsyncIterable<Buffer>): Promise<void> {
  let length = 0;
  for await (const chunk of body) if ((length += chunk.length) >= longestHookAnswer) return;
}

/** grpc.health.v1's Check. Its two one-field messages are not worth keeping a gRPC library in memory. */
async function checkHealth(
  { port, service }: NonNullable<Probe["grpc"]>,
  target: ActionTarget,
  signal: AbortSignal,
): Promise<void> {
  const name = Buffer.from(service ?? "");
  const length = name.length < 128 ? [name.length] : [(name.length & 127) | 128, name.length >> 7];
  const frame = Buffer.from([0, 0, 0, 0, 0, 0x0a, ...length, ...name]);
  frame.writeUInt32BE(frame.length - 5, 1);
  const socket = await target.connect(target.address, port, signal);
  const session = http2.connect(origin("http", target.address, port), { createConnection: () => socket });
  session.on("error", () => undefined);
  try {
    const headers = {
      ":method": "POST",
      ":path": "/grpc.health.v1.Health/Check",
      "content-type": "application/grpc",
      te: "trailers",
    };
    let answer = Buffer.alloc(0);
    for await (const chunk of session.request(headers, { signal }).end(frame) as AsyncIterable<Buffer>) {
      answer = Buffer.concat([answer, chunk]).subarray(0, 7);
    }
    const isServing = answer[5] === 0x08 && answer[6] === 1;
    if (!isServing) throw new Error("the gRPC health check did not answer SERVING");
  } finally {
    session.destroy();
  }
}
