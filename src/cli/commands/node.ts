import { Option, type Command } from "commander";
import { addNodeFlags, type NodeFlags } from "../virtual-node.ts";

/** Each module's `run` starts the service, and calls `runVirtualNode` in it. Only the one asked for is loaded. */
const providers: Record<string, () => Promise<{ run(flags: NodeFlags): Promise<void> }>> = {
  process: () => import("../process-node.ts"),
  remote: () => import("../remote-node.ts"),
};

export function define(command: Command): void {
  command.addOption(
    new Option("--provider <name>", "what runs the pods: this machine's processes, or a remote cluster")
      .choices(Object.keys(providers))
      .makeOptionMandatory(),
  );
  addNodeFlags(command)
    .description("Joins a cluster as a Node that has no kubelet, and runs the pods that are bound to it.")
    .action(async (flags: NodeFlags & { provider: string }) => {
      if (flags.provider === "remote") refuseUpgradeFlags(command);
      await (await providers[flags.provider]?.())?.run(flags);
    });
}

function refuseUpgradeFlags(command: Command): void {
  const given = command.options.find(
    (option) => option.long?.startsWith("--upgrade-") && command.getOptionValueSource(option.attributeName()) === "cli",
  );
  if (given) command.error(`error: ${given.long} needs --provider process: a remote node is upgraded with the chart`);
}
