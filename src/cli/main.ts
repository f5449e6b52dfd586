import { basename } from "node:path";
import { Command, CommanderError } from "commander";
import { version } from "./version.ts";

interface CommandModule {
  define(command: Command): void;
}

const commands: Record<string, { summary: string; load: () => Promise<CommandModule> }> = {
  controller: { summary: "run the cluster side", load: () => import("./commands/controller.ts") },
  convert: { summary: "convert other projects' manifests", load: () => import("./commands/convert.ts") },
  daemon: { summary: "run the node side", load: () => import("./commands/daemon.ts") },
  host: { summary: "install an upgradable agent on a host", load: () => import("./commands/host.ts") },
  node: { summary: "join a cluster as a Node that has no kubelet", load: () => import("./commands/node.ts") },
  pull: { summary: "pull images, with no cluster", load: () => import("./commands/pull.ts") },
  reporter: { summary: "report this cluster to a hub", load: () => import("./commands/reporter.ts") },
  fleet: { summary: "admit clusters to a hub, and read their reports", load: () => import("./commands/fleet.ts") },
  status: { summary: "show nodes by images", load: () => import("./commands/status.ts") },
  unpin: { summary: "release this node's pins, after an uninstall", load: () => import("./commands/unpin.ts") },
};

const isKubectlPlugin = basename(process.argv[1] ?? "") === "kubectl-nodeimage";

const program = new Command(isKubectlPlugin ? "kubectl nodeimage" : "nodeimage")
  .description("Puts container images on Kubernetes nodes before pods need them, and keeps them there.")
  .version(version)
  .exitOverride();

// Only the command that was asked for is loaded: a daemon pays no memory for the others.
const [first, second] = process.argv.slice(2);
const wanted = first === "help" ? second : first;

try {
  for (const [name, { summary, load }] of Object.entries(commands)) {
    const command = program.command(name).summary(summary);
    if (name === wanted) (await load()).define(command);
  }
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) process.exit(error.exitCode === 0 ? 0 : 2);
  console.error(`nodeimage: ${error instanceof Error ? error.message : String(error)}`);
  process.exit(1);
}
