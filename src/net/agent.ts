// An HTTP client that reaches servers as Go's does: directly, or through an HTTP, HTTPS or SOCKS5 proxy.
import { isIP, type Socket } from "node:net";
import type { ConnectionOptions } from "node:tls";
import type { Agent as FullAgent, Dispatcher } from "undici";
import buildConnector from "undici/lib/core/connect.js";
import Agent from "undici/lib/dispatcher/agent.js";
import { messageOf } from "../telemetry/logger.ts";
import { hostAndPort, dial, type Address } from "./dial.ts";
import { ProxyError } from "./proxy-error.ts";
import { isSocks, openTunnel, proxyAuthorization } from "./tunnel.ts";

export interface AgentOptions extends Pick<FullAgent.Options, "h2Options"> {
  readonly allowH2: boolean;
  readonly tls?: ConnectionOptions | undefined;
  readonly proxy?: URL | undefined;
  /** For an HTTPS proxy. */
  readonly proxyTls?: ConnectionOptions | undefined;
  /** For a connection and its tunnel. A TLS handshake has a limit of its own. */
  readonly connectTimeoutMs?: number | undefined;
}

/** Go's limit, and so that of containerd and kubectl. */
const defaultConnectTimeoutMs = 30_000;

export function createAgent({ tls, proxy, proxyTls, connectTimeoutMs, ...options }: AgentOptions): Dispatcher {
  const timeoutMs = connectTimeoutMs || defaultConnectTimeoutMs;
  const secureServer = tlsClient(tls, options.allowH2);
  const secureProxy = tlsClient(proxyTls, false);

  async function reachProxy(url: URL, signal: AbortSignal): Promise<Socket> {
    try {
      const socket = await dial(hostAndPort(url), signal);
      return url.protocol === "https:" ? await secureProxy(socket, hostAndPort(url)) : socket;
    } catch (cause) {
      throw new ProxyError(`cannot reach the proxy: ${messageOf(cause)}`, { cause });
    }
  }

  async function open(server: Address, protocol: string, signal: AbortSignal): Promise<Socket> {
    const socket = await (proxy ? reachProxy(proxy, signal) : dial(server, signal));
    try {
      if (proxy && !forwards(proxy, protocol)) await openTunnel(socket, proxy, server, signal);
      return protocol === "https:" ? await secureServer(socket, server) : socket;
    } catch (error) {
      socket.destroy();
      throw signal.aborted ? signal.reason : error;
    }
  }

  const connect: buildConnector.connector = (target, done) => {
    const deadline = new AbortController();
    const late = () =>
      Object.assign(new Error(`no connection within ${timeoutMs / 1000} s`), { code: "ETIMEDOUT", syscall: "connect" });
    const timer = setTimeout(() => deadline.abort(late()), timeoutMs);
    void open(hostAndPort(target), target.protocol, deadline.signal)
      .finally(() => clearTimeout(timer))
      .then(
        (socket) => done(null, socket),
        (error: Error) => done(error, null),
      );
  };
  const agent = new Agent({ ...options, connect });
  return proxy ? agent.compose(forwardThrough(proxy)) : agent;
}

/** An HTTP proxy is given a plain request itself, with its whole URL. All else goes through a tunnel. */
function forwards(proxy: URL, protocol: string): boolean {
  return protocol === "http:" && !isSocks(proxy);
}

function forwardThrough(proxy: URL): Dispatcher.DispatcherComposeInterceptor {
  return (dispatch) => (request, handler) => {
    const { origin, protocol } = new URL(request.origin ?? "");
    if (!forwards(proxy, protocol)) return dispatch(request, handler);
    const headers = { ...(request.headers as Record<string, string>), ...proxyAuthorization(proxy) };
    return dispatch({ ...request, path: origin + request.path, headers }, handler);
  };
}

/** undici's connector keeps TLS sessions, and offers the protocols that the agent speaks. */
function tlsClient(tls: ConnectionOptions | undefined, allowH2: boolean) {
  const connect = buildConnector({ ...tls, allowH2, timeout: defaultConnectTimeoutMs });
  return (httpSocket: Socket, { host, port }: Address) =>
    new Promise<Socket>((resolve, reject) => {
      const servername = tls?.servername || (isIP(host) ? undefined : host);
      const target = { protocol: "https:", hostname: host, port: String(port), servername, httpSocket };
      connect(target, (error, socket) => (error ? reject(error) : resolve(socket)));
    });
}
