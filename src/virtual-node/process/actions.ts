// One try of a probe or a lifecycle hook. Each rejects with why it failed.
import { once } from "node:events";
import * as http from "node:http";
import * as http2 from "node:http2";
import * as https from "node:https";
import { connect, isIPv6 } from "node:net";
import { Writable } from "node:stream";
import { pause, type Clock } from "../../time/clock.ts";
import type { Streams } from "../provider.ts";
import type { Container, Hook, Probe } from "./spec.ts";

export interface ActionTarget {
  readonly container: Container;
  readonly address: string;
  readonly clock: Clock;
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
  if (grpc) return checkHealth(origin("http", target.address, grpc.port), grpc.service ?? "", signal);
  if (sleep) return pause(target.clock, sleep.seconds * 1000, signal);
  if (!tcpSocket) return;
  const socket = connect({ host: tcpSocket.host || target.address, port: portOf(tcpSocket.port, target.container) });
  await once(socket, "connect", { signal }).finally(() => socket.destroy());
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
    const client = url.protocol === "https:" ? https : http;
    const request = client.get(url, { headers, signal, agent: false, rejectUnauthorized: false });
    const [response] = (await once(request, "response")) as [http.IncomingMessage];
    request.on("error", () => undefined);
    if (purpose === "lifecycle") await skipBody(response).catch(() => undefined);
    request.destroy();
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

async function skipBody(body: AsyncIterable<Buffer>): Promise<void> {
  let length = 0;
  for await (const chunk of body) if ((length += chunk.length) >= longestHookAnswer) return;
}

/** grpc.health.v1's Check. Its two one-field messages are not worth keeping a gRPC library in memory. */
async function checkHealth(address: string, service: string, signal: AbortSignal): Promise<void> {
  const name = Buffer.from(service);
  const length = name.length < 128 ? [name.length] : [(name.length & 127) | 128, name.length >> 7];
  const frame = Buffer.from([0, 0, 0, 0, 0, 0x0a, ...length, ...name]);
  frame.writeUInt32BE(frame.length - 5, 1);
  const session = http2.connect(address).on("error", () => undefined);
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
