// A proxy before a real API server, which records requests and breaks them on demand. Its own front speaks HTTP/2,
// as the API server does, and it passes bearer tokens on, so the user behind it keeps their role.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createSecureServer } from "node:http2";
import https from "node:https";
import net from "node:net";

/**
 * A fault has one of: `status` (with `headers` and `body`), to answer without asking the API server; `reset`, to drop
 * the request; `hold`, a promise to wait for before passing it on. With `http1`, the front refuses HTTP/2.
 */
export async function startApiProxy(scope, cluster, { http1 = false } = {}) {
  const { cert, key } = await cluster.authority.issue("proxy", { hosts: ["127.0.0.1"] });
  const tls = { cert: readFileSync(cert), key: readFileSync(key) };
  const agent = new https.Agent({ keepAlive: true, ca: readFileSync(cluster.authority.cert) });
  const rules = new Set();
  const requests = [];

  const front = (http1 ? https.createServer : createSecureServer)(tls, async (incoming, response) => {
    const { pathname, searchParams } = new URL(incoming.url, cluster.server);
    const query = Object.fromEntries(searchParams);
    const request = { method: incoming.method, path: pathname, query, watch: "watch" in query, time: Date.now() };
    requests.push(request);
    const rule = [...rules].find(({ match, times }) => times > 0 && match(request));
    if (rule) rule.times--;
    const { status, headers, body, reset, hold } = rule?.fault ?? {};
    await hold;
    if (reset) return void response.destroy(new Error("reset"));
    if (status) return void response.writeHead(status, headers).end(body);

    const forwarded = https.request(cluster.server + incoming.url, {
      agent,
      method: incoming.method,
      headers: endToEnd(incoming.headers),
    });
    const drop = (error) => response.destroy(error);
    response.on("close", () => forwarded.destroy());
    incoming.pipe(forwarded).on("error", drop);
    forwarded.on("response", (answer) => {
      request.status = answer.statusCode;
      response.writeHead(answer.statusCode, endToEnd(answer.headers)).flushHeaders();
      answer.on("error", drop).pipe(response);
    });
  });
  await once(front.listen(0, "127.0.0.1"), "listening");

  // Clients connect through a plain relay, where whole connections can be cut or silenced.
  const links = new Set();
  const relay = net.createServer({ noDelay: true }, (outer) => {
    const inner = net.connect({ port: front.address().port, host: "127.0.0.1", noDelay: true });
    const link = [outer, inner];
    links.add(link);
    outer.pipe(inner).pipe(outer);
    for (const socket of link) socket.on("error", () => {}).on("close", () => cut(link));
  });
  function cut(link) {
    links.delete(link);
    for (const socket of link) socket.destroy();
  }
  await once(relay.listen(0, "127.0.0.1"), "listening");
  scope.defer(() => {
    links.forEach(cut);
    relay.close();
    front.close();
    agent.destroy();
  });

  return {
    server: `https://127.0.0.1:${relay.address().port}`,
    /** Each is `{method, path, query, watch, time, status}`. */
    requests,
    /** Applies `fault` to the requests for which `match` holds. Returns a function that lifts it. */
    inject(match, fault, { times = Infinity } = {}) {
      const rule = { match, fault, times };
      rules.add(rule);
      return () => void rules.delete(rule);
    },
    /** Closes every open connection. */
    cut: () => links.forEach(cut),
    /** Every open connection stays open and carries nothing more, as when a NAT forgets it. New ones work. */
    silence() {
      for (const link of links) for (const socket of link) socket.unpipe();
    },
  };
}

function endToEnd(headers) {
  const hopByHop = /^(:|host$|connection$|keep-alive$|transfer-encoding$)/;
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !hopByHop.test(name)));
}
