import { chmod, rm } from "node:fs/promises";
import { join } from "node:path";
import { build } from "esbuild";
import { projectRoot } from "./project.ts";

/**
 * Bundles the command line into `outdir`. Commands are separate chunks, so each loads only what it uses.
 * `version` replaces that of package.json.
 */
export async function bundle(outdir: string, version?: string): Promise<void> {
  await rm(outdir, { recursive: true, force: true });
  await build({
    entryPoints: {
      nodeimage: "src/cli/bin.ts",
      "host-launcher": "src/virtual-node/process/runtime/host-launcher.ts",
      "layer-worker": "src/oci/workers/layer-worker.ts",
    },
    absWorkingDir: projectRoot,
    outdir,
    define: version ? { STAMPED_VERSION: JSON.stringify(version) } : {},
    bundle: true,
    splitting: true,
    format: "esm",
    platform: "node",
    target: "node24",
    // koffi loads a native binding from its own package.
    external: ["koffi"],
    // V8 keeps each source text in memory, at two bytes a character unless it is all ASCII.
    minifyWhitespace: true,
    legalComments: "external",
    banner: {
      js: 'import{createRequire as __createRequire}from"node:module";const require=__createRequire(import.meta.url);',
    },
    logLevel: "warning",
  });
  await chmod(join(outdir, "nodeimage.js"), 0o755);
}
