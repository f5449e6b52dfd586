// Real daemons that serve each other, under a real controller.
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { apiVersion } from "../../src/api/v1alpha1/index.ts";
import { nodeImagesPath, startDaemon } from "./daemon.ts";
import { freePort, start } from "./process.ts";
import { until } from "./wait.ts";

/**
 * A TCP proxy before a node's peer port. It cannot read what passes.
 * `link.bytesPerSecond` slows each connection's answers from now on.
 */
async function startLink(scope, port) {
  const link = { bytesPerSecond: Infinity, port: 0 };
  const server = createServer(async (caller) => {
    const source = connect(port, "127.0.0.1");
    for (const [one, other] of [
      [caller, source],
      [source, caller],
    ])
      one.on("error", () => other.destroy());
    caller.on("close", () => source.destroy()).pipe(source);
    try {
      for await (const chunk of source) {
        for (let at = 0; at < chunk.length;) {
          const piece = chunk.subarray(at, (at += Math.min(chunk.length, link.bytesPerSecond / 10)));
          await new Promise((sent) => caller.write(piece, sent));
          if (link.bytesPerSecond < Infinity) await sleep((1000 * piece.length) / link.bytesPerSecond);
        }
      }
    } catch {}
    caller.destroy();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  scope.defer(() => void server.close());
  link.port = server.address().port;
  return link;
}

/** The environment in which a daemon first runs this code. */
export const preloading = (code) => ({ NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(code)}` });

/** Has a daemon publish another port than the one that it listens on. */
export const publishing = (port) =>
  preloading(`import { Server } from "node:https"; Server.prototype.address = () => ({ port: ${port} });`);

/** A listener that never accepts, and whose backlog is full, drops packets as a firewall does. */
export async function blockedPort(scope) {
  const port = await freePort();
  const halt = `console.log("up"); process.kill(process.pid, "SIGSTOP");`;
  const listen = `net.createServer().listen({ port: ${port}, host: "127.0.0.1", backlog: 1 }, () => { ${halt} })`;
  const wall = start(scope, process.execPath, ["--eval", listen]);
  scope.defer(() => wall.stop("SIGKILL"));
  await until("the listener", () => wall.stdout.includes("up"));
  const fillers = [0, 1].map(() => connect(port, "127.0.0.1").on("error", () => {}));
  await Promise.all(fillers.map((socket) => once(socket, "connect")));
  return port;
}

/** `linked` puts a proxy before its port, and `peers: false` gives it none. */
export async function startPeer(
  scope,
  { cluster, kubeconfig },
  name,
  { labels = {}, linked = false, peers = true, flags = [], env, bundle } = {},
) {
  await cluster.api("POST", "/api/v1/nodes", { metadata: { name, labels } });
  const [dataDir, port] = [scope.tempDir(), await freePort()];
  const link = linked ? await startLink(scope, port) : undefined;
  const get = () => cluster.api("GET", `${nodeImagesPath}/${name}`);
  const node = {
    name,
    dataDir,
    port,
    link,
    get,
    daemon: undefined,
    async start(more = []) {
      const address = peers ? ["--peer-address", `127.0.0.1:${port}`] : [];
      const options = {
        dataDir,
        bundle,
        flags: [...address, ...flags, ...more],
        env: link ? publishing(link.port) : env,
      };
      node.daemon = await startDaemon(scope, kubeconfig, name, options);
      await until(`${name} to report`, async () => (await get()).status[peers ? "peer" : "backend"]);
    },
    /** The status line of an image, by its full name. */
    async line(image) {
      const [, repository, tag] = /^(.*):([^:]+)$/.exec(image);
      return (await get()).status.imageStatuses?.[repository]?.tags.find((each) => each.tag === tag);
    },
    has: ({ name: image, manifest }) =>
      until(
        `${name} to have ${image}`,
        async () => {
          const line = await node.line(image);
          return line?.phase === "Succeeded" && line.digest === manifest.digest && line;
        },
        { intervalMs: 200 },
      ).catch(({ message }) => Promise.reject(new Error(`${message}\n${node.daemon.stderr.slice(-3000)}`))),
  };
  await node.start();
  return node;
}

export function applyCache(cluster, name, spec) {
  const path = `/apis/${apiVersion}/imagecaches/${name}?fieldManager=user&force=true`;
  return cluster.api(
    "PATCH",
    path,
    { apiVersion, kind: "ImageCache", metadata: { name }, spec },
    "application/apply-patch+yaml",
  );
}
