// The flags and wiring that every provider of `nodeimage node` shares.
import { isIP } from "node:net";
import { InvalidArgumentError, Option, type Command } from "commander";
import { awaitAddressTowards } from "../virtual-node/address.ts";
import type { VirtualNodeOptions } from "../virtual-node/virtual-node.ts";
import { addDaemonFlags, type DaemonFlags } from "./commands/daemon.ts";
import { integer } from "./flags.ts";
import type { Service } from "./service.ts";
import { version } from "./version.ts";

export interface NodeFlags extends DaemonFlags {
  config?: string;
  address?: string;
  port: number;
  nodeLabel?: Record<string, string>;
  tlsCertFile?: string;
  tlsPrivateKeyFile?: string;
}

export function addNodeFlags(command: Command): Command {
  command
    .option("--config <file>", "the provider's settings, in TOML")
    .addOption(
      new Option("--address <ip>", "the IP to listen on and publish (default: the one that reaches the API server)")
        .env("POD_IP")
        .argParser(address),
    )
    .option("--port <port>", "where to serve logs, exec and stats; 0 for any free port", integer(0, 65_535), 10_250)
    .option("--node-label <name=value>", "a label for the Node (repeatable)", label)
    .option("--tls-cert-file <file>", "the port's certificate, read again each minute (default: self-signed)")
    .option("--tls-private-key-file <file>", "the key of that certificate");
  return addDaemonFlags(command);
}

export async function virtualNodeOptions(
  flags: NodeFlags,
  service: Omit<Service, "signal">,
  signal: AbortSignal,
): Promise<VirtualNodeOptions> {
  const { nodeName, port, nodeLabel: labels = {}, tlsCertFile: cert, tlsPrivateKeyFile: key } = flags;
  if (!cert !== !key) throw new Error("give both --tls-cert-file and --tls-private-key-file, or neither");
  return {
    ...service,
    nodeName,
    address: flags.address ?? (await awaitAddressTowards(service.client.access.cluster.server, service, signal)),
    port,
    labels,
    version,
    certificateFiles: cert && key ? { cert, key } : undefined,
  };
}

function address(text: string): string {
  if (isIP(text) && /[1-9a-f]/i.test(text)) return text;
  throw new InvalidArgumentError("Expected one IP address of this machine, which the API server can reach.");
}

function label(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const word = String.raw`[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?`;
  const [, name, value = ""] = new RegExp(`^((?:[a-z0-9][-a-z0-9.]*/)?${word})=(${word})?$`).exec(text) ?? [];
  if (!name) throw new InvalidArgumentError("Expected a label, such as example.com/site=berlin.");
  return { ...earlier, [name]: value };
}
