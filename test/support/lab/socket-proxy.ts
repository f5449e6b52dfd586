import { once } from "node:events";
import http2 from "node:http2";
import { connect } from "node:net";
import { join } from "node:path";

/** A gRPC proxy before a runtime's socket, which awaits `before(method)` ahead of each call, as in `Snapshots/Commit`. */
export async function startSocketProxy(scope, socket, before) {
  const path = join(scope.tempDir(), "proxy.sock");
  const sessions = new Set();
  const server = http2.createServer().on("session", (session) => sessions.add(session));
  server.on("stream", async (stream, headers) => {
    stream.on("error", () => {});
    await before(headers[":path"].split(".").at(-1));
    if (stream.destroyed) return;
    const upstream = http2.connect("http://runtime", { createConnection: () => connect(socket) });
    const call = upstream.on("error", () => {}).request(headers);
    let trailers = {};
    call.on("error", () => stream.destroy());
    call.on("trailers", (received) => (trailers = received));
    call.on("response", (response) => {
      if (stream.destroyed) return;
      if ("grpc-status" in response) return stream.respond(response, { endStream: true });
      stream.respond(response, { waitForTrailers: true });
      call.pipe(stream.on("wantTrailers", () => stream.sendTrailers(trailers)));
    });
    stream.on("close", () => upstream.destroy()).pipe(call);
  });
  await once(server.listen(path), "listening");
  scope.defer(() => {
    server.close();
    for (const session of sessions) session.destroy();
  });
  return path;
}
