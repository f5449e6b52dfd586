import type { Command } from "commander";
import { ContainerdPins } from "../../images/containerd/pins.ts";
import { Connection } from "../../images/runtime/connection.ts";
import { discoverRuntime, knownSockets } from "../../images/runtime/discovery.ts";
import { runtimeEndpointOption } from "../engine.ts";
import { outputOption } from "../flags.ts";

interface Options {
  readonly runtimeEndpoint?: string;
  readonly output: "text" | "json";
}

export function define(command: Command): void {
  command
    .description(
      "Releases every pin that nodeimage set on this node, and no other. The images stay. Run it after an uninstall: a running daemon pins again.",
    )
    .addOption(runtimeEndpointOption())
    .addOption(outputOption("text", "json"))
    .action(async ({ runtimeEndpoint, output }: Options) => {
      const released = await releaseAll(runtimeEndpoint, new AbortController().signal);
      if (output === "json") console.log(JSON.stringify({ released }));
      else console.log(released.map((id) => `unpinned ${id}`).join("\n") || "nodeimage has no pins on this node");
    });
}

async function releaseAll(endpoint: string | undefined, signal: AbortSignal): Promise<string[]> {
  const { runtime, passedOver } = await discoverRuntime(endpoint ? [endpoint] : knownSockets, signal);
  if (!runtime) {
    throw new Error(`no runtime answers: ${passedOver.map(({ why }) => why).join("; ")}. Set --runtime-endpoint`);
  }
  const connection = new Connection(runtime.socket);
  try {
    const pins = new ContainerdPins(connection);
    const ids = await pins.own(signal);
    await Promise.all(ids.map((id) => pins.release(id, signal)));
    return ids;
  } finally {
    connection.close();
  }
}
