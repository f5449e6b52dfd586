import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createSecureServer } from "node:https";
import { test } from "node:test";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import { ManualClock } from "../../../test/support/clock.ts";
import { freePort } from "../../../test/support/process.ts";
import { aborted } from "../../time/clock.ts";
import { selfSignedKeyPair } from "../../kube/x509.ts";
import { perform } from "./actions.ts";
import { dial } from "./network/host-ports.ts";
import { verdicts } from "./probes.ts";

const target = { address: "127.0.0.1", container: {}, connect: dial };

test("a probe waits for its delay, counts streaks, and fails a try that takes too long", async () => {
  const [clock, stop] = [new ManualClock(), new AbortController()];
  const results = [0, 0, 1, 0, "hang", 1];
  async function exec(_command, _streams, signal) {
    const result = results.shift();
    if (result === "hang") await aborted(signal).then(() => signal.throwIfAborted());
    return result;
  }
  const probe = { exec: {}, initialDelaySeconds: 5, periodSeconds: 10, successThreshold: 2, failureThreshold: 2 };
  const [seen, failures] = [[], []];
  const run = { target: { ...target, clock, exec }, startedAt: clock.now(), onFailure: (text) => failures.push(text) };
  const loop = (async () => {
    for await (const passed of verdicts(probe, run, stop.signal)) seen.push([clock.monotonic() / 1000, passed]);
  })();
  await clock.advance(60_000);
  stop.abort();
  await loop;
  assert.deepEqual(seen, [
    [15, true],
    [55, false],
  ]);
  assert.deepEqual(failures, ["the command exited with 1", "no answer within 1 s", "the command exited with 1"]);
});

test("HTTP and TCP probes ask a real server", async (t) => {
  const server = createServer(({ url, headers }, response) => {
    const location = { "/moved": "/broken", "/loop": "/loop" }[url];
    response
      .writeHead(location ? 302 : url === "/ok" && headers["x-key"] === "1" ? 204 : 503, location && { location })
      .end();
  }).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  const named = { ...target, container: { ports: [{ name: "web", containerPort: server.address().port }] } };
  const get = (path, port = "web") =>
    perform({ httpGet: { path, port, httpHeaders: [{ name: "X-Key", value: "1" }] } }, named, t.signal);
  await get("ok");
  await assert.rejects(get("/moved"), /statuscode: 503/);
  await assert.rejects(get("/loop"), /10 redirects/);
  await assert.rejects(get("/ok", "other"), /no port named other/);
  await perform({ tcpSocket: { port: "web" } }, named, t.signal);
  await assert.rejects(perform({ tcpSocket: { port: await freePort() } }, named, t.signal), /ECONNREFUSED/);
});

test("over HTTPS with any certificate, a probe needs a good status, and a hook only the whole answer", async (t) => {
  let answered = 0;
  const server = createSecureServer(selfSignedKeyPair("pod"), ({ url }, response) => {
    response.writeHead(Number(url.slice(1))).flushHeaders();
    if (url !== "/500") return response.end();
    setTimeout(() => response.end(String(++answered)), 20);
  }).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  const get = (path, purpose) =>
    perform({ httpGet: { scheme: "HTTPS", path, port: server.address().port } }, target, t.signal, purpose);
  await get("/200", "probe");
  await assert.rejects(get("/404", "probe"), /statuscode: 404/);
  await get("/500", "lifecycle");
  assert.equal(answered, 1);
});

test("a gRPC probe asks a real server", async (t) => {
  const server = new Server();
  t.after(() => server.forceShutdown());
  const asIs = (bytes) => bytes;
  const answer = ({ request }, done) => done(null, Buffer.of(8, request.subarray(2).toString() === "up" ? 1 : 2));
  server.register("/grpc.health.v1.Health/Check", answer, asIs, asIs, "unary");
  const port = await new Promise((resolve) =>
    server.bindAsync("127.0.0.1:0", ServerCredentials.createInsecure(), (_, bound) => resolve(bound)),
  );
  await perform({ grpc: { port, service: "up" } }, target, t.signal);
  await assert.rejects(perform({ grpc: { port, service: "down" } }, target, t.signal), /SERVING/);
  await assert.rejects(perform({ grpc: { port: await freePort() } }, target, t.signal), /ECONNREFUSED/);
});
