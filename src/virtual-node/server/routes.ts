// The kubelet's paths, for a caller who has been admitted.
import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { allContainers } from "../dependencies.ts";
import { RequestError, type BoundPod, type NodeContext, type Provider } from "../provider.ts";
import type { Permission } from "./gatekeeper.ts";
import { servePortForward } from "./port-forward.ts";
import { logQuery, wantedStreams } from "./query.ts";
import { serveCommand, type Command } from "./remote-command.ts";
import { StatsReader } from "./stats.ts";
import type { Upgrade } from "./upgrade.ts";

export interface Served {
  provider: Provider;
  pods: { readonly synced: boolean; list(): BoundPod[]; find(namespace: string, name: string): BoundPod | undefined };
}

type Options = Pick<NodeContext, "nodeName" | "log" | "clock">;

const streamPaths = ["exec", "attach", "portForward"];

/** A WebSocket opens with GET, yet runs commands, so every upgrade needs `create`. */
export function permissionFor(method: string | undefined, { pathname }: URL, upgrade: boolean): Permission {
  const [, first = ""] = pathname.split("/");
  if (upgrade || method !== "GET" || streamPaths.includes(first)) return { verb: "create", subresources: ["proxy"] };
  // The kubelet's narrower subresources, which are all that metrics-server and Prometheus are usually given.
  const narrow = ["stats", "metrics", "pods", "healthz"].filter((name) => name === first);
  return { verb: "get", subresources: [...narrow, "proxy"] };
}

/** kubectl takes a connection that just closes for success, so a command that we cut short must end with a status. */
function failingWhen(stopping: AbortSignal, command: Command): Command {
  return (streams, left) =>
    command(streams, AbortSignal.any([left, stopping])).finally(() => {
      if (stopping.aborted) throw new Error("the node's agent stopped");
    });
}

export class Routes {
  readonly #served: Served;
  readonly #options: Options;
  readonly #stats: StatsReader;
  readonly #stopping: AbortSignal;
  readonly #commands = new Set<Promise<void>>();

  /** When `stopping` aborts, each exec and attach fails. */
  constructor(served: Served, options: Options, stopping: AbortSignal) {
    this.#stopping = stopping;
    this.#served = served;
    this.#options = options;
    this.#stats = new StatsReader(served.provider, options);
  }

  async answer(request: IncomingMessage, url: URL, response: ServerResponse, signal: AbortSignal): Promise<void> {
    const [first = "", ...rest] = url.pathname.split("/").filter(Boolean);
    const send = (type: string, body: string) => void response.writeHead(200, { "content-type": type }).end(body);
    const sendJson = (body: object) => send("application/json", JSON.stringify(body));
    if (streamPaths.includes(first)) throw new RequestError(400, "this path needs an upgrade to SPDY or WebSocket");
    if (request.method !== "GET") throw new RequestError(405, "only GET is served here");
    if (first === "containerLogs") return this.#logs(rest, url.searchParams, response, signal);
    switch ([first, ...rest].join("/")) {
      case "healthz":
        return send("text/plain", "ok");
      case "pods":
        return sendJson({ apiVersion: "v1", kind: "PodList", metadata: {}, items: this.#pods().list() });
      case "stats/summary":
        return sendJson(await this.#stats.summary(this.#pods().list(), signal));
      case "metrics/resource":
        return send("text/plain; version=0.0.4", await this.#stats.metrics(this.#pods().list(), signal));
      default:
        throw new RequestError(404, `${url.pathname} is not served by this node`);
    }
  }

  /** Throws only before it has answered. The session goes on in the background. */
  upgrade(upgrade: Upgrade, { pathname, searchParams }: URL): void {
    const { provider } = this.#served;
    const { log } = this.#options;
    const [action = "", ...path] = pathname.split("/").filter(Boolean);
    if (!streamPaths.includes(action)) throw new RequestError(404, `${pathname} takes no upgrade`);
    const broke = (err: unknown) => {
      log.debug({ err, path: pathname }, "a stream broke");
      upgrade.socket.destroy();
    };
    if (action === "portForward") {
      const pod = this.#pod(path);
      servePortForward(upgrade, searchParams, (port, signal) => provider.portForward(pod, port, signal)).catch(broke);
      return;
    }
    const { pod, container } = this.#container(path);
    const words = searchParams.getAll("command");
    if (action === "exec" && words.length === 0) throw new RequestError(400, "exec needs a command");
    const command: Command = (streams, signal) =>
      action === "exec"
        ? provider.exec(pod, container, words, streams, signal)
        : provider.attach(pod, container, streams, signal).then(() => 0);
    const session = serveCommand(upgrade, wantedStreams(searchParams), failingWhen(this.#stopping, command))
      .catch(broke)
      .finally(() => this.#commands.delete(session));
    this.#commands.add(session);
  }

  async commandsEnded(): Promise<void> {
    await Promise.all(this.#commands);
  }

  async #logs(path: string[], query: URLSearchParams, response: ServerResponse, signal: AbortSignal): Promise<void> {
    const { pod, container } = this.#container(path);
    const { limitBytes = Infinity, ...options } = logQuery(query, this.#options.clock.now());
    const chunks = await this.#served.provider.logs(pod, container, options, signal);
    response.writeHead(200, { "content-type": "text/plain" }).flushHeaders();
    let left = limitBytes;
    for await (const chunk of chunks) {
      const room = response.write(chunk.subarray(0, left));
      left -= chunk.length;
      if (left <= 0) break;
      if (!room) await once(response, "drain", { signal });
    }
    response.end();
  }

  #pods(): Served["pods"] {
    if (!this.#served.pods.synced) throw new RequestError(503, "the node has not listed its pods yet");
    return this.#served.pods;
  }

  #pod([namespace = "", name = "", uid]: string[]): BoundPod {
    const pod = this.#pods().find(namespace, name);
    if (pod && (uid === undefined || uid === pod.metadata.uid)) return pod;
    throw new RequestError(404, `pod ${namespace}/${name} is not on this node`);
  }

  /** The path is `namespace/pod/container`, with the pod's UID before the container or not. */
  #container(path: string[]): { pod: BoundPod; container: string } {
    const pod = this.#pod(path.slice(0, -1));
    const container = path.at(-1) ?? "";
    if (allContainers(pod.spec).some(({ name }) => name === container)) return { pod, container };
    throw new RequestError(404, `pod ${pod.metadata.name} has no container ${container}`);
  }
}
