// Keeps connections: one pool for each combination of TLS settings and proxy.
import type { Dispatcher } from "undici";
import { Answer } from "./answer.ts";
import type { Endpoint } from "./endpoint.ts";
import { ConnectionError } from "./failures.ts";
import { proxyFor, type Environment } from "./proxy.ts";
import { loadTls } from "./tls.ts";

export interface TransportOptions {
  readonly userAgent: string;
  readonly environment: Environment;
  /** How long a server may send nothing while we are reading. */
  readonly stallMs: number;
}

export interface HttpRequest {
  readonly method: "GET" | "HEAD" | "POST";
  readonly url: URL;
  readonly headers?: Readonly<Record<string, string>> | undefined;
  readonly body?: string | undefined;
}

export type ConnectionSettings = Pick<Endpoint, "tls" | "connectTimeoutMs">;

export class Transport {
  readonly #options: TransportOptions;
  readonly #pools = new Map<string, { tlsVersion: string | undefined; dispatcher: Promise<Dispatcher> }>();

  constructor(options: TransportOptions) {
    this.#options = options;
  }

  /** One request: no redirects, logins or retries. */
  async send({ url, method, headers, body }: HttpRequest, settings: ConnectionSettings, signal: AbortSignal) {
    const { userAgent, environment, stallMs } = this.#options;
    const proxy = proxyFor(url, environment);
    const options = {
      method,
      body,
      headers: { "user-agent": userAgent, "accept-encoding": "identity", ...headers },
      headersTimeout: stallMs,
      bodyTimeout: stallMs,
      // undici closes the connection after a HEAD unless told otherwise.
      reset: false,
    };
    const server = proxy ? `${url.host} (through the proxy ${new URL(proxy).host})` : url.host;
    const dispatcher = await this.#pool(url, settings, proxy);
    return Answer.of(dispatcher, url, options, signal, (error) => new ConnectionError(server, error, stallMs));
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

    const dispatcher = createDispatcher({ ...secure?.options(), timeout: connectTimeoutMs ?? 10_000 }, proxy);
    this.#pools.set(key, { tlsVersion: secure?.version, dispatcher });
    old?.dispatcher.then((replaced) => replaced.close()).catch(() => {});
    return dispatcher;
  }
}

/** undici is loaded by the first request, and only in part unless there is a proxy to tunnel through. */
async function createDispatcher(connect: { timeout: number }, proxy: string | undefined): Promise<Dispatcher> {
  // HTTP/2 would put all ranges on one connection, and servers cap each connection's speed.
  const options = { allowH2: false, connectTimeout: connect.timeout };
  if (proxy === undefined) {
    const { default: Agent } = await import("undici/lib/dispatcher/agent.js");
    return new Agent({ ...options, connect });
  }
  // In the bundle, a CommonJS package that is loaded lazily has only a default export.
  const { default: undici } = await import("undici");
  return new undici.ProxyAgent({ ...options, uri: proxy, requestTls: connect, proxyTls: connect });
}
