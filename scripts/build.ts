// Bundles the command line into dist/. Commands are separate chunks, so each loads only what it uses.
import { chmod, rm } from "node:fs/promises";
import { build } from "esbuild";

await rm("dist", { recursive: true, force: true });
await build({
  entryPoints: { nodeimage: "src/cli/main.ts", "layer-worker": "src/oci/workers/layer-worker.ts" },
  outdir: "dist",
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
await chmod("dist/nodeimage.js", 0o755);
