// Keeps connections: one pool for each combination of TLS settings and proxy.
import type { ConnectionOptions } from "node:tls";
import type { Dispatcher } from "undici";
import { Answer } from "./answer.ts";
import { isLoopback, type Endpoint } from "./endpoint.ts";
import { ConnectionError, Unreached } from "./failures.ts";
import { proxyFor, type Environment } from "./proxy.ts";
import { loadTls } from "./tls.ts";

export interface TransportOptions {
  readonly userAgent: string;
  readonly environment: Environment;
  /** How long a body that has begun may stop. The next request resumes it. */
  readonly stallMs: number;
  /** How long a server may take to begin an answer, where the runtime's settings do not say. */
  readonly silenceMs: number;
}

export interface HttpRequest {
  readonly method: "GET" | "HEAD" | "POST";
  readonly url: URL;
  readonly headers?: Readonly<Record<string, string>> | undefined;
  readonly body?: string | undefined;
}

export type ConnectionSettings = Pick<Endpoint, "tls" | "connectTimeoutMs" | "silence">;

export class Transport {
  readonly #options: TransportOptions;
  readonly #pools = new Map<string, { tlsVersion: string | undefined; dispatcher: Promise<Dispatcher> }>();
  /** The hosts that have ever answered. */
  readonly #reached = new Set<string>();

  constructor(options: TransportOptions) {
    this.#options = options;
  }

  /** One request: no redirects, logins or retries. */
  async send({ url, method, headers, body }: HttpRequest, settings: ConnectionSettings, signal: AbortSignal) {
    const { userAgent, environment, stallMs, silenceMs } = this.#options;
    const { headersMs = silenceMs, firstByteMs = silenceMs } = settings.silence ?? {};
    const proxy = proxyFor(url, environment);
    const options = {
      method,
      body,
      headers: { "user-agent": userAgent, "accept-encoding": "identity", ...headers },
      headersTimeout: headersMs,
      bodyTimeout: firstByteMs,
      stallMs,
      // undici closes the connection after a HEAD unless told otherwise.
      reset: false,
    };
    const server = proxy ? `${url.host} (through the proxy ${new URL(proxy).host})` : url.host;
    const dispatcher = await this.#pool(url, settings, proxy);
    const limits = { headersMs, firstByteMs, stallMs };
    const answer = await Answer.of(dispatcher, url, options, signal, (error: NodeJS.ErrnoException) => {
      const mayNeedProxy =
        error.syscall === "connect" && !proxy && !isLoopback(url.host) && !this.#reached.has(url.host);
      return new (mayNeedProxy ? Unreached : ConnectionError)(server, error, limits);
    });
    this.#reached.add(url.host);
    return answer;
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.#pools.values()].map(async ({ dispatcher }) => (await dispatcher).destroy()));
    this.#pools.clear();
  }

  async #pool(url: URL, { tls, connectTimeoutMs }: ConnectionSettings, proxy: string | undefined) {
    const secure = url.protocol === "https:" || proxy?.startsWith("https:") ? await loadTls(tls) : undefined;
    const key = JSON.stringify([secure && tls, connectTimeoutMs, proxy]);
    const old = this.#pools.get(key);
    if (old && old.tlsVersion === secure?.version) return old.dispatcher;

    const dispatcher = createDispatcher(secure?.options(), connectTimeoutMs, proxy);
    this.#pools.set(key, { tlsVersion: secure?.version, dispatcher });
    old?.dispatcher.then((replaced) => replaced.close()).catch(() => {});
    return dispatcher;
  }
}

/** undici is loaded by the first request. */
async function createDispatcher(
  tls: ConnectionOptions | undefined,
  connectTimeoutMs: number | undefined,
  proxy: string | undefined,
): Promise<Dispatcher> {
  const { createAgent } = await import("../../net/agent.ts");
  // HTTP/2 would put all ranges on one connection, and servers cap each connection's speed.
  return createAgent({
    allowH2: false,
    tls,
    proxy: proxy ? new URL(proxy) : undefined,
    proxyTls: tls,
    connectTimeoutMs,
  });
}
