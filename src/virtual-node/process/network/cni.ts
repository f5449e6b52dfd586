// Calls CNI plugins, by sections 2 and 3 of the CNI specification.
import { isIP } from "node:net";
import { delimiter } from "node:path";
import * as z from "zod";
import { jsonOf } from "../../../files/json.ts";
import { runProgram } from "../../../linux/program.ts";
import { helperEnv } from "../runtime/isolation.ts";
import { findPlugin, networkList, type Plugin } from "./cni-config.ts";

/** All that ADD is called with. DEL must get the same, whatever has since become of the pod and the node's settings. */
export const attachment = z.object({
  network: networkList,
  binDirs: z.array(z.string()).readonly(),
  args: z.record(z.string(), z.string()),
  portMappings: z.array(
    z.object({ hostPort: z.int(), containerPort: z.int(), protocol: z.string(), hostIP: z.string().optional() }),
  ),
});
export type Attachment = z.infer<typeof attachment>;

export interface Call extends Attachment {
  readonly containerId: string;
  /** DEL works without one, as after a reboot. */
  readonly namespace: string | undefined;
  /** A descriptor that each plugin inherits. */
  readonly lock: number;
}

export const pluginTimeoutMs = 60_000;
/** A plugin that is cut short may leave what even its DEL does not find. */
const never = new AbortController().signal;
const interfaceName = "eth0";

const complaint = z.object({ msg: z.string(), details: z.string().optional() });
const legacyAddress = z.object({ ip: z.string() }).optional();
const result = z.object({
  interfaces: z.array(z.object({ name: z.string() })).optional(),
  ips: z.array(z.object({ address: z.string(), interface: z.int().optional() })).optional(),
  // Before version 0.3.0.
  ip4: legacyAddress,
  ip6: legacyAddress,
});

/** Gives the last plugin's result. */
export async function addToNetwork(call: Call): Promise<unknown> {
  let previous: unknown;
  for (const plugin of call.network.plugins) previous = await invoke("ADD", plugin, call, previous);
  return previous;
}

/** Every plugin is called, so that one which fails does not keep the next from giving up the address. */
export async function deleteFromNetwork(call: Call, added: unknown): Promise<void> {
  const failures: unknown[] = [];
  const previous = /^0\.[0-3]\./.test(call.network.cniVersion) ? undefined : added;
  for (const plugin of call.network.plugins.toReversed()) {
    await invoke("DEL", plugin, call, previous).catch((error: unknown) => failures.push(error));
  }
  if (failures.length > 0) throw failures[0];
}

/** The pod's addresses in a result: at most one of each family, IPv4 first. */
export function addressesIn(added: unknown): string[] {
  const { interfaces = [], ips = [], ip4, ip6 } = result.safeParse(added).data ?? {};
  const own = ips.filter((ip) => (interfaces[ip.interface ?? -1]?.name ?? interfaceName) === interfaceName);
  const all = [...own.map(({ address }) => address), ip4?.ip, ip6?.ip].map((cidr) => cidr?.split("/")[0] ?? "");
  return [4, 6].flatMap((family) => all.find((address) => isIP(address) === family) ?? []);
}

async function invoke(command: "ADD" | "DEL", plugin: Plugin, call: Call, prevResult: unknown): Promise<unknown> {
  const { network, portMappings } = call;
  const { capabilities, ...settings } = plugin;
  const runtimeConfig = capabilities?.portMappings && portMappings.length > 0 ? { portMappings } : undefined;
  const input = { ...settings, cniVersion: network.cniVersion, name: network.name, runtimeConfig, prevResult };
  const env = {
    // For iptables.
    PATH: [helperEnv.PATH, "/usr/sbin", "/sbin"].filter(Boolean).join(delimiter),
    CNI_COMMAND: command,
    CNI_CONTAINERID: call.containerId,
    CNI_NETNS: call.namespace ?? "",
    CNI_IFNAME: interfaceName,
    CNI_PATH: call.binDirs.join(delimiter),
    CNI_ARGS: Object.entries({ IgnoreUnknown: "1", ...call.args })
      .map((pair) => pair.join("="))
      .join(";"),
  };
  const program = { command: findPlugin(plugin.type, call.binDirs), args: [], env, input: JSON.stringify(input) };
  const { stdout, failure } = await runProgram(
    { ...program, inherits: [call.lock], timeoutMs: pluginTimeoutMs },
    never,
  );
  const answer = jsonOf(Buffer.from(stdout));
  if (!failure) return answer;
  const { msg, details } = complaint.safeParse(answer).data ?? {};
  const why = [msg, details].filter(Boolean).join(": ") || `it ${failure}`;
  throw new Error(`the CNI plugin ${plugin.type} failed to ${command}: ${why}`);
}
