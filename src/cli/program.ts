// The tree of commands.
import { Command } from "commander";
import { requireLinux } from "./platform.ts";
import { version } from "./version.ts";

interface CommandModule {
  define(command: Command): void;
}

/** These work on the machine itself. */
const needLinux = ["daemon", "node", "pull", "unpin"];

const commands: Record<string, { summary: string; load: () => Promise<CommandModule> }> = {
  completion: { summary: "print a shell's completion script", load: () => import("./commands/completion.ts") },
  controller: { summary: "run the cluster side", load: () => import("./commands/controller.ts") },
  convert: { summary: "convert other projects' manifests", load: () => import("./commands/convert.ts") },
  daemon: { summary: "run the node side", load: () => import("./commands/daemon.ts") },
  evict: { summary: "remove an image that nothing holds from the nodes", load: () => import("./commands/evict.ts") },
  grant: { summary: "let the daemons read a team's pull Secret", load: () => import("./commands/grant.ts") },
  host: { summary: "join a host, and install an upgradable agent on it", load: () => import("./commands/host.ts") },
  images: { summary: "list the images that are on the nodes", load: () => import("./commands/images.ts") },
  node: { summary: "join a cluster as a Node that has no kubelet", load: () => import("./commands/node.ts") },
  pull: { summary: "pull images, with no cluster", load: () => import("./commands/pull.ts") },
  reporter: { summary: "report this cluster to a hub", load: () => import("./commands/reporter.ts") },
  fleet: { summary: "admit clusters to a hub, and read their reports", load: () => import("./commands/fleet.ts") },
  status: { summary: "show nodes by images", load: () => import("./commands/status.ts") },
  unpin: { summary: "release this node's pins, after an uninstall", load: () => import("./commands/unpin.ts") },
  wait: { summary: "wait until a cache or a job is done", load: () => import("./commands/wait.ts") },
  warm: { summary: "put a release's images on the nodes", load: () => import("./commands/warm.ts") },
};

/** Only the commands that `isWanted` are loaded and given their flags: a daemon pays no memory for the others. */
export async function createProgram(programName: string, isWanted: (name: string) => boolean): Promise<Command> {
  const program = new Command(programName)
    .description("Puts container images on Kubernetes nodes before pods need them, and keeps them there.")
    .version(version)
    .exitOverride();
  for (const [name, { summary, load }] of Object.entries(commands)) {
    const command = program.command(name).summary(summary);
    if (!isWanted(name)) continue;
    if (needLinux.includes(name)) requireLinux(name);
    (await load()).define(command);
  }
  return program;
}
