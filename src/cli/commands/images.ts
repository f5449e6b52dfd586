import type { Command } from "commander";
import { checked, outputOption, repeated } from "../flags.ts";
import { renderImages } from "../images/render.ts";
import { reportImages, wantsOf } from "../images/report.ts";
import { addNodeFlags, terminalWidth, withFleet, type NodeFlags } from "../node-flags.ts";
import { readInventories, readNodes } from "../status/follow.ts";
import { imageMatcher, type ImageMatcher } from "../status/image-matcher.ts";
import { readOwners, warnOfForbidden } from "../status/read-owners.ts";

interface Flags extends NodeFlags {
  output: "text" | "wide" | "json";
}

const namesOnTerminal = 20;

export function define(command: Command): void {
  command
    .description("Lists the images that are on the nodes, whoever pulled them, and the nodes that lack one.")
    .argument(
      "[image...]",
      "only these images, digests or IDs, or with no tag these repositories",
      repeated(checked(imageMatcher)),
    )
    .addOption(outputOption("text", "wide", "json"));
  addNodeFlags(command).action((matchers: ImageMatcher[], flags: Flags) =>
    withFleet(command, { ...flags, role: "nodeimage-viewer" }, async (client, choice) => {
      const owners = await readOwners(client, [], { withJobs: true });
      const [wants, inventories] = await Promise.all([
        readNodes(client, choice, (nodeImage) => wantsOf(nodeImage, owners.owners)),
        readInventories(client, choice),
      ]);
      warnOfForbidden(owners, "those that have yet to reach a node are left out");
      const report = reportImages(wants, inventories, matchers);
      if (flags.output === "json") return console.log(JSON.stringify(report, undefined, 2));
      const wide = flags.output === "wide";
      const names = wide || !process.stdout.isTTY ? Infinity : namesOnTerminal;
      const layout = { width: terminalWidth(), names, listsMissing: wide || matchers.length > 0 };
      console.log(renderImages(report, layout).join("\n"));
    }),
  );
}
