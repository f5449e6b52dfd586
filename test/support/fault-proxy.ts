// A proxy before a real registry, which records what passes and breaks it on request.
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { setTimeout as sleep } from "node:timers/promises";

/** The link of the benchmarks: object storage behind a registry caps each stream like this. */
export const slowLink = { bytesPerSecond: 25_000_000, delayMs: 30 };

/**
 * Starts a proxy before `upstream`, a plain HTTP `host:port`. `tls` holds options for an HTTPS server. The other
 * options are a fault that applies to every request, such as `slowLink`. A fault has any of:
 *
 * - `delayMs`, or `hold` (a promise): wait before answering.
 * - `status`, with `headers` and `body`: answer without asking the registry.
 * - `reset`: drop the connection without an answer.
 * - `path`, `requestHeaders`, `headers`: change the request or the answer. An undefined header is removed.
 * - `bytesPerSecond`: cap the connection. `stepBytes` makes it send that few at a time.
 * - `uplink: {bytesPerSecond}`: cap all connections that share this object together.
 * - `resetAfter`, `endAfter`, `stallAfter`: after so many bytes of this answer, drop the connection, end the body
 *   as if it were whole, or go silent.
 * - `holdAt: {offset, until}`: send no byte of the blob from `offset` on, in any range, until the promise resolves.
 * - `flipAt`: corrupt the byte at this offset of the blob.
 * - `append`: send these bytes after the body.
 */
export async function startFaultProxy(scope, upstream, { tls, address = "127.0.0.1", port = 0, ...always } = {}) {
  const agent = new http.Agent({ keepAlive: true });
  const rules = new Set();
  const requests = [];

  function faultFor(request) {
    const fault = { ...always };
    for (const rule of rules) {
      if (rule.times <= 0 || !matches(rule.match, request)) continue;
      const found = typeof rule.fault === "function" ? rule.fault(request) : rule.fault;
      if (!found) continue;
      rule.times--;
      Object.assign(fault, found);
    }
    return fault;
  }

  const server = (tls ? https : http).createServer({ ...tls, keepAliveTimeout: 60_000 }, (incoming, response) => {
    const request = describe(incoming);
    requests.push(request);
    response.on("close", () => (request.open = false));
    serve({ incoming, response, request, upstream, agent }, faultFor(request)).catch(() => response.destroy());
  });
  await once(server.listen(port, address), "listening");
  const stop = () => {
    server.close();
    server.closeAllConnections();
    agent.destroy();
  };
  scope.defer(stop);

  const host = `${address}:${server.address().port}`;
  const matching = (match) => requests.filter((request) => matches(match, request));
  return {
    host,
    origin: `${tls ? "https" : "http"}://${host}`,
    /** Each is `{method, path, query, kind, name, range, headers, connection, time, status, bytes, open}`. */
    requests,
    /** `match` is a function of a request, or fields that it must have: `{kind: "blob", name: layer.digest}`. */
    matching,
    bytesServed: (match = {}) => matching(match).reduce((sum, { bytes }) => sum + bytes, 0),
    /** `fault` may be a function of the request that gives a fault or nothing. Returns a function that lifts it. */
    inject(match, fault, { times = Infinity } = {}) {
      const rule = { match, fault, times };
      rules.add(rule);
      return () => void rules.delete(rule);
    },
    /** The name of an image of the registry, by way of this proxy. */
    through: (name) => name.replace(upstream, host),
    stop,
  };
}

function matches(match, request) {
  return typeof match === "function" ? match(request) : Object.entries(match).every(([k, v]) => request[k] === v);
}

function describe({ method, url, headers, socket }) {
  const { pathname, searchParams } = new URL(url, "http://proxy");
  const [, repository, kind = "other", name] = /\/v2\/(.+)\/(manifest|blob)s\/([^/]+)$/.exec(pathname) ?? [];
  const [, first, last] = /^bytes=(\d+)-(\d*)$/.exec(headers.range ?? "") ?? [];
  return {
    method,
    path: pathname,
    query: Object.fromEntries(searchParams),
    /** The query as it was sent. */
    search: url.replace(/^[^?]*/, ""),
    repository,
    kind,
    /** A tag or a digest. */
    name,
    range: first === undefined ? undefined : { start: Number(first), end: last ? Number(last) + 1 : Infinity },
    headers,
    connection: socket.remotePort,
    time: Date.now(),
    status: undefined,
    bytes: 0,
    open: true,
  };
}

async function serve({ incoming, response, request, upstream, agent }, fault) {
  if (fault.delayMs) await sleep(fault.delayMs);
  await fault.hold;
  if (fault.reset || !request.open) return void response.destroy();
  if (fault.status) {
    request.status = fault.status;
    return void response.writeHead(fault.status, defined(fault.headers)).end(fault.body);
  }

  const forwarded = http.request(`http://${upstream}${fault.path ?? incoming.url}`, {
    agent,
    method: incoming.method,
    headers: defined({ ...incoming.headers, ...fault.requestHeaders }),
  });
  forwarded.on("error", () => response.destroy());
  response.on("close", () => response.writableFinished || forwarded.destroy());
  const [answer] = await once(incoming.pipe(forwarded), "response");

  const resized = fault.endAfter !== undefined || fault.append !== undefined;
  const headers = { ...answer.headers, ...(resized && { "content-length": undefined }), ...fault.headers };
  request.status = answer.statusCode;
  response.writeHead(answer.statusCode, defined(headers)).flushHeaders();
  await relay(answer, response, request, fault);
}

async function relay(answer, response, request, fault) {
  const start = Number(/^bytes (\d+)/.exec(answer.headers["content-range"] ?? "")?.[1] ?? 0);
  const limit = fault.resetAfter ?? fault.endAfter ?? fault.stallAfter ?? Infinity;
  const closed = once(response, "close");
  const link = fault.uplink ?? { bytesPerSecond: fault.bytesPerSecond, due: performance.now() };

  async function send(bytes) {
    if (bytes.length === 0 || !request.open) return;
    if (bytes.length > fault.stepBytes) {
      for (let at = 0; at < bytes.length; at += fault.stepBytes) await send(bytes.subarray(at, at + fault.stepBytes));
      return;
    }
    if (link.bytesPerSecond) {
      // Timers are coarse and cost CPU: sleep in steps of 10 ms, and let a late wake-up catch up by as much.
      link.due = Math.max(link.due ?? 0, performance.now() - 10) + (bytes.length / link.bytesPerSecond) * 1000;
      if (link.due - performance.now() > 10) await sleep(link.due - performance.now());
    }
    request.bytes += bytes.length;
    // Before a cut, the bytes must have left: destroying the connection would discard them.
    if (limit !== Infinity) await new Promise((resolve) => response.write(bytes, resolve));
    else if (!response.write(bytes)) await Promise.race([once(response, "drain"), closed]);
  }

  for await (const whole of answer) {
    const chunk = whole.subarray(0, Math.min(whole.length, limit - request.bytes));
    const offset = start + request.bytes;
    if (fault.flipAt >= offset && fault.flipAt < offset + chunk.length) chunk[fault.flipAt - offset] ^= 0xff;
    const free = Math.max(0, (fault.holdAt?.offset ?? Infinity) - offset);
    await send(chunk.subarray(0, free));
    if (free < chunk.length) {
      await Promise.race([fault.holdAt.until, closed]);
      await send(chunk.subarray(free));
    }
    if (!request.open) return;
    if (request.bytes < limit) continue;
    if (fault.resetAfter !== undefined) return void response.destroy();
    if (fault.stallAfter !== undefined) await closed;
    break;
  }
  if (fault.append) await send(Buffer.from(fault.append));
  response.end();
}

function defined(headers = {}) {
  return Object.fromEntries(Object.entries(headers).filter(([, value]) => value !== undefined));
}
