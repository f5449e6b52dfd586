import { InvalidArgumentError, type Command } from "commander";
import type { PeerSettings } from "../daemon/peering.ts";
import { bytesPerSecond, integer, listenAddress } from "./flags.ts";

export interface PeerFlags {
  peerAddress?: PeerSettings["address"];
  peerMaxBandwidth?: number;
  peerMaxConnections: number;
}

export function addPeerFlags(command: Command): Command {
  return command
    .option(
      "--peer-address <address>",
      "share layers with other nodes: listen here, and publish it (default: no peers)",
      peerAddress,
    )
    .option(
      "--peer-max-bandwidth <bytes>",
      "bytes a second for all uploads to peers, such as 200M (0: no limit)",
      bytesPerSecond,
    )
    .option("--peer-max-connections <count>", "connections from peers at once", integer(1, 4096), 128);
}

export function peerSettings({
  peerAddress: address,
  peerMaxBandwidth = 0,
  peerMaxConnections,
}: PeerFlags): PeerSettings | undefined {
  return address && { address, bytesPerSecond: peerMaxBandwidth, maxConnections: peerMaxConnections };
}

function peerAddress(text: string): PeerSettings["address"] {
  const address = /^(.*:)?\d+$/.test(text) ? listenAddress(text) : "off";
  if (address !== "off" && address.host && /[^0.:]/.test(address.host))
    return { host: address.host, port: address.port };
  throw new InvalidArgumentError("Expected HOST:PORT, with an address of this machine that other nodes can reach.");
}
