import { isDeepStrictEqual } from "node:util";
// Loading all of undici gives every dispatcher its `request`.
import "undici";
import type { Dispatcher } from "undici";
import { createAgent } from "../net/agent.ts";
import { messageOf } from "../telemetry/logger.ts";
import { retry } from "../time/backoff.ts";
import { systemClock, unlessAborted, type Clock } from "../time/clock.ts";
import { ApiError, hasStatus, retryAfterMs } from "./api-error.ts";
import { CredentialSource, type Credentials } from "./credentials.ts";
import type { ClusterAccess } from "./kubeconfig.ts";

export interface ConnectionOptions {
  /** Up to its first slash, this is also the field manager of every write that names none. */
  userAgent?: string;
  clock?: Clock;
  /** An HTTP/2 connection that leaves a ping unanswered for this long is dropped. */
  pingIntervalMs?: number;
}

export interface RequestOptions {
  query?: Record<string, string | number | boolean | undefined>;
  /** Sent as JSON. */
  body?: unknown;
  headers?: Record<string, string>;
  /** The longest silence within the response's body; 0 for no limit. */
  silenceMs?: number;
  signal?: AbortSignal;
}

export type ResponseBody = Dispatcher.ResponseData["body"];

/** The API server ends an ordinary request after 60 s, and its own error says more than ours could. */
const responseTimeoutMs = 65_000;

/** Authenticated HTTP to one API server, over shared HTTP/2 connections where the server speaks it. */
export class Connection {
  readonly access: ClusterAccess;
  readonly #server: URL;
  readonly #options: Required<ConnectionOptions>;
  readonly #credentials: CredentialSource;
  readonly #dispatchers = new Set<Dispatcher>();
  #current: { tls: Credentials["tls"]; dispatcher: Dispatcher } | undefined;

  constructor(access: ClusterAccess, options: ConnectionOptions = {}) {
    const { userAgent = "nodeimage", clock = systemClock, pingIntervalMs = 15_000 } = options;
    this.access = access;
    this.#server = new URL(access.cluster.server);
    this.#options = { userAgent, clock, pingIntervalMs };
    this.#credentials = new CredentialSource(access, clock);
  }

  /** For a protocol that this class does not speak, such as WebSocket. */
  credentials(): Promise<Credentials> {
    return this.#credentials.current();
  }

  /** Signs in with this token from now on, in place of the kubeconfig's. */
  useToken(token: string): void {
    this.#credentials.useToken(token);
  }

  /** Sends a request and parses its JSON response. */
  async request<Result>(method: string, path: string, options: RequestOptions = {}): Promise<Result> {
    const body = await this.stream(method, path, options);
    try {
      return (await body.json()) as Result;
    } catch (error) {
      if (error instanceof SyntaxError) throw new Error(`${method} ${path}: ${this.#server.host} did not send JSON`);
      throw this.#unreachable(error, options.signal);
    }
  }

  /**
   * Sends a request and gives its body, which the caller must read or destroy. A failure status is an ApiError.
   * Only what the server did not act on is sent again: a 401, with fresh credentials, and a 429 with Retry-After.
   */
  stream(method: string, path: string, options: RequestOptions = {}): Promise<ResponseBody> {
    let refusals = 0;
    return retry(() => this.#send(method, path, options), {
      backoff: { initialMs: 50, maxMs: 2000 },
      attempts: 4,
      retryIf: (error) =>
        hasStatus(error, 401) ? ++refusals === 1 : hasStatus(error, 429) && (error.retryAfterMs ?? Infinity) <= 8000,
      leastDelayMs: retryAfterMs,
      clock: this.#options.clock,
      signal: options.signal,
    });
  }

  /** Ends every request in flight. */
  async close(): Promise<void> {
    this.#credentials.close();
    await Promise.all([...this.#dispatchers].map((dispatcher) => dispatcher.destroy()));
  }

  async #send(method: string, path: string, options: RequestOptions): Promise<ResponseBody> {
    const { query = {}, body, headers, silenceMs = responseTimeoutMs, signal } = options;
    const credentials = await unlessAborted(this.#credentials.current(), signal);
    const search = new URLSearchParams();
    for (const [name, value] of Object.entries(query)) if (value !== undefined) search.set(name, String(value));
    const response = await this.#dispatcher(credentials.tls)
      .request({
        origin: this.#server.origin,
        // A gateway such as Rancher's serves the API under a path.
        path: this.#server.pathname.replace(/\/$/, "") + path + (search.size > 0 ? `?${search.toString()}` : ""),
        method,
        headers: {
          accept: "application/json",
          "user-agent": this.#options.userAgent,
          ...(body === undefined ? {} : { "content-type": "application/json" }),
          ...spelledApart(credentials.headers),
          ...headers,
        },
        body: body === undefined ? undefined : JSON.stringify(body),
        headersTimeout: responseTimeoutMs,
        bodyTimeout: silenceMs,
        signal,
      })
      .catch((error: unknown) => {
        throw this.#unreachable(error, signal);
      });
    if (response.statusCode < 300) return response.body;
    if (response.statusCode === 401) this.#credentials.forget();
    const text = await response.body.text().catch(() => "");
    const retryAfter = Number(response.headers["retry-after"]);
    throw new ApiError(
      `${method} ${path}`,
      response.statusCode,
      jsonOrText(text),
      retryAfter >= 0 ? retryAfter : undefined,
    );
  }

  #unreachable(error: unknown, signal: AbortSignal | undefined): unknown {
    if (signal?.aborted) return error;
    return new Error(`cannot reach the API server at ${this.#server.host}: ${messageOf(error)}`, { cause: error });
  }

  /** A rotated certificate needs a new connection. The old one closes when its requests have ended. */
  #dispatcher(tls: Credentials["tls"]): Dispatcher {
    if (this.#current && isDeepStrictEqual(this.#current.tls, tls)) return this.#current.dispatcher;
    const { cluster } = this.access;
    const dispatcher = createAgent({
      allowH2: true,
      h2Options: { pingInterval: this.#options.pingIntervalMs },
      tls: {
        ...tls,
        // As in Go, the cluster's CA need not be a root.
        allowPartialTrustChain: true,
        servername: cluster["tls-server-name"],
        rejectUnauthorized: cluster["insecure-skip-tls-verify"] !== true,
      },
      proxy: cluster["proxy-url"] ? new URL(cluster["proxy-url"]) : undefined,
    });
    const retired = this.#current?.dispatcher;
    retired?.close(() => this.#dispatchers.delete(retired));
    this.#dispatchers.add(dispatcher);
    this.#current = { tls, dispatcher };
    return dispatcher;
  }
}

/**
 * Over HTTP/2 undici joins the values of one name with commas, and the server would take several groups for one. Names
 * that differ in case it leaves apart, so each value gets a spelling of its own: the bits of its index.
 */
function spelledApart(headers: Credentials["headers"]): Record<string, string> {
  const spelling = (name: string, index: number) =>
    name.replaceAll(/^[a-z]+/g, (word) =>
      word.replaceAll(/./g, (letter, at: number) => ((index >> at) & 1 ? letter.toUpperCase() : letter)),
    );
  return Object.fromEntries(
    Object.entries(headers).flatMap(([name, values]) => [values].flat().map((each, at) => [spelling(name, at), each])),
  );
}

function jsonOrText(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
