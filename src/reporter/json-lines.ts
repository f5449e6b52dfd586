// The sink for other consumers: the batch format of docs/reporter.md, a line at a time.
import type { Writable } from "node:stream";
import { Agent, EnvHttpProxyAgent, request } from "undici";
import { readTextFile } from "../files/text.ts";
import { messageOf } from "../telemetry/logger.ts";
import type { Clock } from "../time/clock.ts";
import type { Copy } from "./copy.ts";
import type { Sink } from "./delivery.ts";
import { clusterStatusResourceType } from "./kinds.ts";

export type WriteLine = (line: string, signal: AbortSignal) => Promise<void>;

export function jsonLinesSink(cluster: string, writeLine: WriteLine, clock: Clock): Sink {
  let sequence = 0;
  /** `fields` are JSON already: the copies are never parsed again. */
  function write(resourceType: number, fields: string, signal: AbortSignal): Promise<void> {
    // From the clock, so that it keeps growing across restarts.
    sequence = Math.max(sequence + 1, clock.now());
    const body = `{"cluster":${JSON.stringify(cluster)},"sequence":${sequence},${fields}}`;
    return writeLine(`[{"resourceType":${resourceType},"body":"${Buffer.from(body).toString("base64")}"}]\n`, signal);
  }
  return {
    name: "json-lines",
    send({ kind, updateMap, delMap, fullList }, signal) {
      const list = fullList ? `[${fullList.map(({ json }) => json).join(",")}]` : "null";
      const fields = `"updateMap":${jsonMap(updateMap)},"delMap":${jsonMap(delMap)},"fullList":${list}`;
      return write(kind.resourceType, fields, signal);
    },
    async sendStatus({ totals, unwatched }, signal) {
      if (!totals) return;
      const status = unwatched.length > 0 ? "degraded" : "online";
      const fields = JSON.stringify({ status, timestamp: Math.floor(clock.now() / 1000), ...totals }).slice(1, -1);
      await write(clusterStatusResourceType, fields, signal);
    },
  };
}

function jsonMap(copies: ReadonlyMap<string, Copy>): string {
  return `{${[...copies].map(([key, { json }]) => `${JSON.stringify(key)}:${json}`).join(",")}}`;
}

/** Resolves when the stream has taken the line, so changes merge while a slow reader catches up. */
export function writeTo(stream: Writable): WriteLine {
  return (line, signal) =>
    new Promise((resolve, reject) => {
      const giveUp = () => reject(signal.reason as Error);
      signal.addEventListener("abort", giveUp);
      stream.write(line, (error) => {
        signal.removeEventListener("abort", giveUp);
        if (error) reject(error);
        else resolve();
      });
    });
}

const postTimeoutMs = 60_000;

/** Errors name only the host, since a URL's path or query may be its secret. */
export async function postTo(url: URL, tokenFile: string | undefined): Promise<WriteLine> {
  const authorization = async () => (tokenFile ? { authorization: `Bearer ${await readToken(tokenFile)}` } : {});
  await authorization();
  const timeouts = { headersTimeout: postTimeoutMs, bodyTimeout: postTimeoutMs };
  // A proxy cannot reach a sidecar.
  const isLoopback = /^(localhost|127\.[\d.]+|\[::1\])$/.test(url.hostname);
  const dispatcher = isLoopback ? new Agent(timeouts) : new EnvHttpProxyAgent(timeouts);
  return async (body, signal) => {
    const headers = { "content-type": "application/json", ...(await authorization()) };
    const response = await request(url, { method: "POST", headers, body, dispatcher, signal }).catch(
      (error: unknown) => {
        throw new Error(
          `cannot reach ${url.host}: ${messageOf(error instanceof AggregateError ? error.errors[0] : error)}`,
        );
      },
    );
    await response.body.dump();
    if (response.statusCode >= 300) throw new Error(`${url.host} answered ${response.statusCode}`);
  };
}

async function readToken(file: string): Promise<string> {
  const text = await readTextFile(file, { name: `the token file ${file}` });
  if (!/^[!-~]{1,16384}$/.test(text.trim())) {
    throw new Error(`${file} must hold one token: up to 16384 ASCII characters, with no space or line break within`);
  }
  return text.trim();
}
