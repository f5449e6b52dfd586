import { InvalidArgumentError, Option, type Command } from "commander";
import { isNotFound } from "../../kube/api-error.ts";
import { connect, type KubeClient } from "../../kube/client.ts";
import { createLogger, type LogLevel } from "../../telemetry/logger.ts";
import { exitWhenOutputCloses } from "../closed-output.ts";
import {
  addClusterFlags,
  checked,
  integer,
  logLevelOption,
  outputOption,
  repeated,
  type ClusterFlags,
} from "../flags.ts";
import { namespaceName, nodeName } from "../names.ts";
import { refuseBadSelector } from "../selector.ts";
import { reportFleet } from "../status/fleet-report.ts";
import { followNodes, readNodes, type Query, type Snapshot } from "../status/follow.ts";
import { showNamespace } from "../status/namespace.ts";
import { imageMatcher, nodeStates, requestOwner, type ImageMatcher, type NodeState } from "../status/node-report.ts";
import { render, type Layout } from "../status/render.ts";
import { jsonOutput, logOutput, screenOutput } from "../status/watch-output.ts";
import { version } from "../version.ts";

interface Flags extends ClusterFlags {
  namespace?: string;
  watch?: boolean;
  selector?: string;
  image?: ImageMatcher[];
  owner?: string[];
  state?: NodeState[];
  limit?: number;
  output: "text" | "wide" | "json";
  logLevel: LogLevel;
}

const rowsOnTerminal = 20;
const redrawMs = 500;

export function define(command: Command): void {
  command
    .description("Shows which images are on which nodes, with failures first.")
    .argument("[node...]", "only these nodes", repeated(nodeName))
    .addOption(
      new Option("-n, --namespace <name>", "show this namespace's caches instead, which takes only its role view")
        .argParser(namespaceName)
        .conflicts(["selector", "image", "owner", "state", "limit"]),
    )
    .option("-w, --watch", "keep showing changes until interrupted")
    .option("-l, --selector <labels>", "only nodes with these labels, such as pool=gpu")
    .option(
      "--image <name>",
      "only this image, or with no tag this repository (repeatable)",
      repeated(checked(imageMatcher)),
    )
    .option(
      "--owner <kind/name>",
      "only the images of this cache or job, such as imagecache/models (repeatable)",
      repeated(checked(requestOwner)),
    )
    .option("--state <states>", `only nodes in these states: ${nodeStates.join(",").toLowerCase()}`, addStates)
    .option("--limit <rows>", `rows in a table; 0 for all (default: ${rowsOnTerminal}, and all on a pipe)`, integer(0))
    .addOption(outputOption("text", "wide", "json"));
  addClusterFlags(command)
    .addOption(logLevelOption("warn"))
    .action(async (nodes: string[], flags: Flags) => {
      exitWhenOutputCloses();
      if (flags.namespace && nodes.length > 0) command.error("error: give nodes or --namespace, not both");
      const { kubeconfig, context, selector, image = [], owner = [], state = [] } = flags;
      const query = { nodes, labelSelector: selector, images: image, owners: owner, states: state };
      const client = await connect({ kubeconfig, context, userAgent: `nodeimage-status/${version}` });
      createLogger(flags.logLevel).debug({ server: new URL(client.access.cluster.server).host }, "reading NodeImages");
      try {
        if (flags.namespace) {
          const options = { json: flags.output === "json", watch: flags.watch ? untilInterrupted() : undefined };
          return await showNamespace(client, flags.namespace, options);
        }
        await (flags.watch ? watch : print)(client, query, flags);
      } catch (error) {
        refuseBadSelector(command, selector, error);
        throw isNotFound(error) ? new Error("this cluster has no NodeImage kind: install nodeimage first") : error;
      } finally {
        await client.close();
      }
    });
}

async function print(client: KubeClient, query: Query, flags: Flags): Promise<void> {
  const report = reportFleet(await readNodes(client, query));
  console.log(
    flags.output === "json" ? JSON.stringify(report, undefined, 2) : render(report, layoutOf(flags)).join("\n"),
  );
}

function untilInterrupted(): AbortSignal {
  const stop = new AbortController();
  process.once("SIGINT", () => stop.abort()).once("SIGTERM", () => stop.abort());
  return stop.signal;
}

async function watch(client: KubeClient, query: Query, flags: Flags): Promise<void> {
  const canRedraw = process.stdout.isTTY && process.env.TERM !== "dumb";
  const show = flags.output === "json" ? jsonOutput() : (canRedraw ? screenOutput : logOutput)(() => layoutOf(flags));

  let latest: Snapshot | undefined;
  using _redraws = setInterval(() => latest && show(latest), redrawMs);
  for await (const snapshot of followNodes(client, query, untilInterrupted())) {
    if (!latest) show(snapshot);
    latest = snapshot;
  }
}

function layoutOf({ limit, output }: Flags): Layout {
  const { isTTY, columns } = process.stdout;
  return {
    width: isTTY ? columns || 80 : Infinity,
    limit: (limit ?? (isTTY ? rowsOnTerminal : 0)) || Infinity,
    wide: output === "wide",
    now: Date.now(),
  };
}

function addStates(list: string, earlier: NodeState[] = []): NodeState[] {
  const states = list.split(",").map((word) => {
    const state = nodeStates.find((known) => known.toLowerCase() === word.trim().toLowerCase());
    if (!state) throw new InvalidArgumentError(`Expected any of ${nodeStates.join(", ").toLowerCase()}.`);
    return state;
  });
  return [...earlier, ...states];
}
