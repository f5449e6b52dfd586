import { InvalidArgumentError, type Command } from "commander";
import type { Installed } from "../../daemon/upgrade/install.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { outputOption } from "../flags.ts";
import { defineJoin, defineToken } from "../joining.ts";
import { requireLinux } from "../platform.ts";
import { version } from "../version.ts";

export function define(command: Command): void {
  command.description("Joins a host to a cluster, and installs an agent on it.");
  defineToken(command.command("token"));
  defineJoin(command.command("join"));
  command
    .command("install")
    .summary("install an agent that a NodeUpgradeJob can upgrade")
    .description(
      "Copies this agent and its Node.js to a folder, with a launcher and a systemd unit. It writes nothing elsewhere.",
    )
    .requiredOption("--dir <dir>", "the folder, which may hold an earlier install", folder)
    .addOption(outputOption("text", "json"))
    .argument("[args...]", "after --, what the unit runs: daemon or node, with its flags")
    .action(async (args: string[], { dir, output }: { dir: string; output: string }) => {
      if (args.length > 0 && args[0] !== "daemon" && args[0] !== "node") {
        throw new Error(`the unit can run "daemon" or "node", not ${JSON.stringify(args[0])}`);
      }
      // These load only here, so that "host token" runs on any system.
      requireLinux("host install");
      const { HostDir } = await import("../../daemon/upgrade/host-dir.ts");
      const { install } = await import("../../daemon/upgrade/install.ts");
      // Whoever can write to the install can run code as the agent's user.
      process.umask(0o022);
      const installed = await install(new HostDir(dir), { version, args }, new AbortController().signal).catch(
        (error: unknown) => Promise.reject(new Error(`cannot install: ${messageOf(error)}`)),
      );
      console.log(output === "json" ? JSON.stringify(installed, undefined, 2) : nextSteps(installed));
    });
}

function nextSteps({ unit, running }: Installed): string {
  const path = /^[\w./-]+$/.test(unit) ? unit : `'${unit}'`;
  const steps = running
    ? [
        "The agent that runs has not changed. To restart it:",
        "  systemctl daemon-reload",
        "  systemctl restart nodeimage",
      ]
    : ["Check the agent's flags in the unit's ExecStart line, then enable it:", `  systemctl enable --now ${path}`];
  return [`Installed nodeimage ${version}.`, ...steps].join("\n");
}

function folder(text: string): string {
  if (text) return text;
  throw new InvalidArgumentError("Expected a folder.");
}
