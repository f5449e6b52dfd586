import type { Command } from "commander";
import { evictionLifeSeconds } from "../../api/v1alpha1/index.ts";
import { nameOrId } from "../../oci/reference.ts";
import { checked, integer, outputOption } from "../flags.ts";
import { askNodes, isGone, outcomes, outcomeUnasked, withHint, type NodeOutcome } from "../images/evict.ts";
import { addNodeFlags, untilInterrupted, withFleet, type NodeFlags } from "../node-flags.ts";
import { compare } from "../status/fleet-report.ts";
import { readInventories, readNodes } from "../status/follow.ts";
import { readOwners } from "../status/read-owners.ts";
import { plural, shortName } from "../status/words.ts";
import { formatTable } from "../table.ts";

interface Flags extends NodeFlags {
  dryRun?: boolean;
  timeoutSeconds: number;
  output: "text" | "json";
}

const role = "nodeimage-evictor";

export function define(command: Command): void {
  command
    .description("Removes an image from the nodes, unless it is in use, pinned or still wanted, and says who holds it.")
    .argument("<image>", "with its tag or digest, or a whole digest or image ID alone", checked(nameOrId))
    .option("--dry-run", "report what would happen, and remove nothing")
    .option("--timeout-seconds <seconds>", "how long to wait for the nodes", integer(1, evictionLifeSeconds / 2), 60)
    .addOption(outputOption("text", "json"));
  addNodeFlags(command).action((image: string, flags: Flags) =>
    withFleet(command, { ...flags, role }, async (client, choice) => {
      const { dryRun = false, timeoutSeconds } = flags;
      const { owners, forbidden } = await readOwners(client, [], { withJobs: true });
      if (forbidden.length > 0) {
        const unknown = `you may not list ${forbidden.join(" or ")}, which may want the image`;
        throw new Error(`evict takes the ClusterRole ${role} (${unknown})`);
      }
      const inventories = await readInventories(client, choice);
      const heldOn = (node: string) => inventories.get(node)?.images ?? [];
      const chosen = await readNodes(client, choice, (nodeImage) =>
        outcomeUnasked(nodeImage, image, owners, heldOn(nodeImage.metadata.name)),
      );
      if (chosen.length === 0) throw new Error(`no node matches${flags.selector ? ` ${flags.selector}` : ""}`);
      const asked = chosen.filter((each) => typeof each === "string");
      const answers = await askNodes(client, asked, { image, dryRun, timeoutSeconds }, untilInterrupted());
      const hinted = answers.map((answer) => withHint(answer, image, heldOn(answer.name)));
      const nodes = [...chosen.filter((each) => typeof each !== "string"), ...hinted].sort(
        (a, b) => outcomes.indexOf(a.outcome) - outcomes.indexOf(b.outcome) || compare(a.name, b.name),
      );
      const kept = nodes.filter((node) => !isGone(node)).length;
      if (flags.output === "json") console.log(JSON.stringify({ image, dryRun, nodes }, undefined, 2));
      else console.log(render(image, dryRun, nodes).join("\n"));
      if (kept === 0) return;
      // A thrown error would end the process before a long report has left a pipe.
      console.error(
        `nodeimage: ${shortName(image)} ${dryRun ? "would not be" : "was not"} evicted on ${plural(kept, "node")}`,
      );
      process.exitCode = 1;
    }),
  );
}

function render(image: string, dryRun: boolean, nodes: readonly NodeOutcome[]): string[] {
  const counts = [...Map.groupBy(nodes, ({ outcome }) => outcome)].map(([name, { length }]) => `${length} ${name}`);
  const rows = nodes.map(({ name, outcome, heldBy, message = "" }) => [name, outcome, heldBy?.join(", ") ?? message]);
  return [
    ...formatTable([["NODE", "OUTCOME", "DETAIL"], ...rows]),
    "",
    `${shortName(image)}: ${counts.join(", ")}${dryRun ? ". This was a dry run, and nothing was removed." : ""}`,
  ];
}
