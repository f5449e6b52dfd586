import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { freePort, start } from "../../../../test/support/process.ts";
import { testScope } from "../../../../test/support/scope.ts";
import { until } from "../../../../test/support/wait.ts";
import { socketsOf } from "../linux/processes.ts";
import { HostPorts } from "./host-ports.ts";

/** The pod is a child process that listens as `own` says, and this process is another that listens as `other` says. */
async function portWith(t, { own, other }) {
  const port = await freePort();
  const seen = { conflicts: 0, reachedOther: 0 };
  if (other) {
    const server = createServer((socket) => socket.on("error", () => {}).end("other")).listen({ port, ...other });
    t.after(() => server.close());
    await once(
      server.on("connection", () => seen.reachedOther++),
      "listening",
    );
  }
  const script = `net.createServer((socket) => socket.on("error", () => {}).end("own"))
    .listen(${JSON.stringify({ port, ...own })}, () => console.log("up"))`;
  const pod = own && start(testScope(t), process.execPath, ["-e", script]);
  if (pod) await until("the pod to listen", () => pod.stdout.includes("up"));
  const ports = new HostPorts({ sockets: () => socketsOf(pod ? [pod] : []), onConflict: () => seen.conflicts++ });
  const answer = async (connecting) => {
    const socket = await connecting;
    return text(socket).finally(() => socket.destroy());
  };
  return {
    seen,
    pod,
    port,
    ask: (host) => answer(ports.connect(host, port, t.signal)),
    forward: () => answer(ports.forward(port, t.signal)),
  };
}

test("another's listener is not reached, by any name of this machine", async (t) => {
  const { ask, forward, seen } = await portWith(t, { other: { host: "127.0.0.1" } });
  for (const host of ["127.0.0.1", "localhost", "0.0.0.0", "::ffff:7f00:1"]) {
    await assert.rejects(ask(host), /no process of the pod listens on port/);
  }
  await assert.rejects(forward(), /no process of the pod listens/);
  assert.deepEqual(seen, { conflicts: 4, reachedOther: 0 });
});

test("a pod's listener counts only at its own address", async (t) => {
  for (const host of ["127.0.0.2", "::ffff:127.0.0.2"]) {
    const { ask, forward } = await portWith(t, { own: { host }, other: { host: "127.0.0.1" } });
    assert.deepEqual([await ask("127.0.0.2"), await forward()], ["own", "own"]);
    await assert.rejects(ask("127.0.0.1"), /which another process holds/);
  }
});

test("a port that has changed hands is no longer the pod's", async (t) => {
  const { ask, pod, port } = await portWith(t, { own: { host: "127.0.0.1" } });
  assert.equal(await ask("127.0.0.1"), "own");
  await pod.stop();
  const server = createServer().listen(port, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  await assert.rejects(ask("127.0.0.1"), /which another process holds/);
});

test("on a port that is shared by SO_REUSEPORT, only the pod answers", async (t) => {
  const shared = { host: "127.0.0.1", reusePort: true };
  const { ask } = await portWith(t, { own: shared, other: shared });
  for (let round = 0; round < 12; round++) assert.equal(await ask("127.0.0.1"), "own");
});
