// The proxies that HTTPS_PROXY can name. Each leads every name to one server on loopback.
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";

/** `login` is `user:password`, which it then demands. `tls` makes it an HTTPS proxy. `targets` is what it was asked for. */
export async function startHttpProxy(scope, upstream, { login, tls } = {}) {
  const [host, port] = upstream.split(":");
  const targets = new Set();
  const admits = ({ headers }) => headers["proxy-authorization"] === (login && `Basic ${btoa(login)}`);
  const server = (tls ? https : http).createServer({ ...tls }, (incoming, response) => {
    if (!admits(incoming)) return response.writeHead(407).end();
    const { origin, pathname } = new URL(incoming.url);
    targets.add(origin);
    const { method, headers } = incoming;
    http
      .request({ host, port, method, headers, path: pathname, agent: false }, (answer) =>
        answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
      )
      .end();
  });
  server.on("connect", (incoming, socket) => {
    if (!admits(incoming)) return socket.end("HTTP/1.1 407 Login\r\n\r\n");
    targets.add(incoming.url);
    const onward = connect(Number(port), host).once("error", () => socket.end("HTTP/1.1 502 Down\r\n\r\n"));
    onward.once("connect", () => {
      socket.write("HTTP/1.1 200 OK\r\n\r\n");
      pipeline(socket, onward, socket, () => {});
    });
  });
  return { targets, address: await listen(scope, server) };
}

/** RFC 1928, with the login of RFC 1929. */
export async function startSocksProxy(scope, upstream, { login } = {}) {
  const [host, port] = upstream.split(":");
  const targets = new Set();
  async function serve(socket) {
    const reply = async (...bytes) => {
      socket.write(Buffer.from(bytes));
      return (await once(socket, "data"))[0];
    };
    await once(socket, "data");
    let message = await reply(5, login ? 2 : 0);
    if (login) {
      const userEnd = 2 + message[1];
      if (`${message.subarray(2, userEnd)}:${message.subarray(userEnd + 1)}` !== login) return socket.end("\x01\x01");
      message = await reply(1, 0);
    }
    const name = message[3] === 3 ? message.subarray(5, -2).toString() : message.subarray(4, -2).join(".");
    targets.add(`${name}:${message.readUInt16BE(message.length - 2)}`);
    socket.write(Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
    pipeline(socket, connect(Number(port), host), socket, () => {});
  }
  const server = createServer((socket) => serve(socket).catch(() => socket.destroy()));
  return { targets, address: await listen(scope, server) };
}

async function listen(scope, server) {
  const sockets = [];
  server.on("connection", (socket) => sockets.push(socket.on("error", () => {})));
  await once(server.listen(0, "127.0.0.1"), "listening");
  scope.defer(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return `127.0.0.1:${server.address().port}`;
}
