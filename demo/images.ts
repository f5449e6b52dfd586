// The demo's images hold real programs: the tools that its cluster runs on.
import { readFile } from "node:fs/promises";
import { promisify } from "node:util";
import { gzip } from "node:zlib";
import { image, layer } from "../test/support/image.ts";
import { tar } from "../test/support/tar.ts";
import { toolFile } from "../test/support/tools.ts";

/** Each program is a layer. */
const programsByImage = { etcd: ["etcd", "etcdctl"], kubectl: ["kubectl"], crane: ["crane"] };

/** Pushes `tools/NAME:v1` for each image. */
export async function pushImages(registry) {
  for (const [name, programs] of Object.entries(programsByImage)) {
    const layers = await Promise.all(programs.map(programLayer));
    await registry.push(`tools/${name}:v1`, image(layers, { config: { Entrypoint: [`/bin/${name}`] } }));
  }
}

async function programLayer(program) {
  const content = await readFile(toolFile(`cluster/bin/${program}`));
  const archive = tar([{ name: "bin/" }, { name: `bin/${program}`, content, mode: 0o755 }]);
  const compressed = await promisify(gzip)(archive, { level: 1 });
  return layer(archive, { compress: () => compressed });
}
