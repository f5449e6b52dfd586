// Asks a proxy, over a connection that is open, for a tunnel to a server.
import { once } from "node:events";
import { request, type IncomingMessage } from "node:http";
import { isIPv6, type Socket } from "node:net";
import { unescape } from "node:querystring";
import { Socks5Client } from "undici/lib/core/socks5-client.js";
import { errorCode } from "../linux/errno.ts";
import { messageOf } from "../telemetry/logger.ts";
import type { Address } from "./dial.ts";
import { ProxyError } from "./proxy-error.ts";

/** RFC 1928's replies that are about the proxy's rules or abilities. The others say that the server is down. */
const socksRefusals = [2, 7, 8].map((reply) => `UND_ERR_SOCKS5_REPLY_${reply}`);

export function isSocks(proxy: URL): boolean {
  return proxy.protocol === "socks5:" || proxy.protocol === "socks5h:";
}

export function proxyAuthorization({ username, password }: URL): Record<string, string> {
  if (!username && !password) return {};
  return { "proxy-authorization": `Basic ${Buffer.from(unescape(`${username}:${password}`)).toString("base64")}` };
}

export function openTunnel(socket: Socket, proxy: URL, server: Address, signal: AbortSignal): Promise<void> {
  return (isSocks(proxy) ? socksTunnel : httpTunnel)(socket, proxy, server, signal);
}

async function httpTunnel(socket: Socket, proxy: URL, { host, port }: Address, signal: AbortSignal): Promise<void> {
  const path = `${isIPv6(host) ? `[${host}]` : host}:${port}`;
  const headers = { host: path, connection: "keep-alive", ...proxyAuthorization(proxy) };
  const asked = request({ method: "CONNECT", path, headers, createConnection: () => socket });
  // Closing the socket after a timeout makes the request fail once more.
  asked.on("error", () => {}).end();
  const [{ statusCode = 0 }] = (await once(asked, "connect", { signal })) as [IncomingMessage];
  if (statusCode >= 200 && statusCode < 300) return;
  // A 5xx is how a proxy says that the server is down.
  throw new (statusCode >= 500 ? Error : ProxyError)(`the proxy answered ${statusCode}`);
}

/** As in Go, the proxy looks the name up under either scheme. */
async function socksTunnel(socket: Socket, proxy: URL, { host, port }: Address, signal: AbortSignal): Promise<void> {
  const client = new Socks5Client(socket, { username: unescape(proxy.username), password: unescape(proxy.password) });
  const closed = new AbortController();
  client.on("error", () => {}).on("close", () => closed.abort(new Error("the proxy closed the connection")));
  const reached = (event: string) =>
    once(client, event, { signal: AbortSignal.any([signal, closed.signal]) }).catch((error: unknown) => {
      throw closed.signal.reason ?? error;
    });

  client.handshake();
  await reached("authenticated").catch((cause: unknown) => {
    throw new ProxyError(`the SOCKS5 handshake failed: ${messageOf(cause)}`, { cause });
  });
  client.connect(host, port);
  await reached("connected").catch((cause: unknown) => {
    throw socksRefusals.includes(errorCode(cause) ?? "") ? new ProxyError(messageOf(cause), { cause }) : cause;
  });
}
