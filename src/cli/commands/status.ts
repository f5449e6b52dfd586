import { InvalidArgumentError, Option, type Command } from "commander";
import type { KubeClient } from "../../kube/client.ts";
import { addClusterFlags, checked, integer, logLevelOption, outputOption, repeated } from "../flags.ts";
import { namespaceName, nodeName } from "../names.ts";
import { terminalWidth, untilInterrupted, withFleet, type NodeFlags } from "../node-flags.ts";
import { followFleet, readFleet, type Query } from "../status/follow.ts";
import { exactImageMatcher, type ImageMatcher } from "../status/image-matcher.ts";
import { showNamespace } from "../status/namespace.ts";
import { nodeStates, requestOwner, type NodeState } from "../status/node-report.ts";
import { render, type Layout } from "../status/render.ts";
import { jsonOutput, logOutput, screenOutput } from "../status/watch-output.ts";
import { shortName } from "../status/words.ts";

interface Flags extends NodeFlags {
  namespace?: string;
  watch?: boolean;
  image?: ImageMatcher[];
  owner?: string[];
  state?: NodeState[];
  limit?: number;
  output: "text" | "wide" | "json";
}

const rowsOnTerminal = 20;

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
      repeated(checked(exactImageMatcher)),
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
    .action((nodes: string[], flags: Flags) => {
      const { namespace, image = [], owner = [], state = [] } = flags;
      if (namespace && nodes.length > 0) command.error("error: give nodes or --namespace, not both");
      const role = namespace ? undefined : "nodeimage-viewer";
      return withFleet(command, { ...flags, node: nodes, role }, (client, choice) => {
        if (!namespace)
          return (flags.watch ? watch : print)(
            client,
            { ...choice, images: image, owners: owner, states: state },
            flags,
          );
        const options = { json: flags.output === "json", watch: flags.watch ? untilInterrupted() : undefined };
        return showNamespace(client, namespace, options);
      });
    });
}

async function print(client: KubeClient, query: Query, flags: Flags): Promise<void> {
  const report = await readFleet(client, query);
  console.log(
    flags.output === "json" ? JSON.stringify(report, undefined, 2) : render(report, layoutOf(flags)).join("\n"),
  );
}

function watch(client: KubeClient, query: Query, flags: Flags): Promise<void> {
  const canRedraw = process.stdout.isTTY && process.env.TERM !== "dumb";
  const show = flags.output === "json" ? jsonOutput() : (canRedraw ? screenOutput : logOutput)(() => layoutOf(flags));
  return followFleet(client, query, show, untilInterrupted());
}

/** This command shows only what is asked for, and a node may have an image all the same. */
function whenNothing({ image = [], state }: Flags): string | undefined {
  if (state) return `No node is ${state.join(" or ")}.`;
  if (image.length === 0) return undefined;
  const names = image.map(({ name }) => shortName(name));
  return `Nothing asks for ${names.join(" or ")} on these nodes. To see which have it anyway: nodeimage images ${names.join(" ")}`;
}

function layoutOf(flags: Flags): Layout {
  const { limit, output } = flags;
  const { isTTY } = process.stdout;
  return {
    width: terminalWidth(),
    limit: (limit ?? (isTTY ? rowsOnTerminal : 0)) || Infinity,
    wide: output === "wide",
    now: Date.now(),
    nothing: whenNothing(flags),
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
