import type { Command } from "commander";
import { ContainerdPins } from "../../images/containerd/pins.ts";
import { ContainerdPrivateImages } from "../../images/containerd/private-images.ts";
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
      "Releases every pin that nodeimage set on this node, and no other, and frees the private images that no pod has pulled. Other images stay. Run it after an uninstall: a running daemon pins again.",
    )
    .addOption(runtimeEndpointOption())
    .addOption(outputOption("text", "json"))
    .action(async ({ runtimeEndpoint, output }: Options) => {
      const { released, privateImages } = await releaseAll(runtimeEndpoint, new AbortController().signal);
      const lines = [...released.map((id) => `unpinned ${id}`), ...privateImages.map((name) => `released ${name}`)];
      if (output === "json") console.log(JSON.stringify({ released, privateImages }));
      else console.log(lines.join("\n") || "nodeimage has no pins on this node");
    });
}

async function releaseAll(endpoint: string | undefined, signal: AbortSignal) {
  const { runtime, passedOver } = await discoverRuntime(endpoint ? [endpoint] : knownSockets, signal);
  if (!runtime) {
    throw new Error(`no runtime answers: ${passedOver.map(({ why }) => why).join("; ")}. Set --runtime-endpoint`);
  }
  const connection = new Connection(runtime.socket);
  try {
    const pins = new ContainerdPins(connection);
    const ids = await pins.own(signal);
    await Promise.all(ids.map((id) => pins.release(id, signal)));
    const images = new ContainerdPrivateImages(connection);
    const names = (await images.list(signal)).map(({ name }) => name);
    for (const name of names) await images.release(name, signal);
    return { released: ids, privateImages: names };
  } finally {
    connection.close();
  }
}
