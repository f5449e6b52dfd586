import { execFileSync } from "node:child_process";
import { chmod, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { build } from "esbuild";
import { bundledNotices, noticesText } from "./notices.ts";
import { projectRoot } from "./project.ts";

/** The npm package's dist/: the bundle, and the resources' schemas and types. */
export async function buildDist(outdir: string): Promise<void> {
  await bundle(outdir);
  const tsc = [join(projectRoot, "node_modules/typescript/bin/tsc"), "-p", "tsconfig.api.json"];
  execFileSync(process.execPath, [...tsc, "--outDir", join(outdir, "api")], { cwd: projectRoot, stdio: "inherit" });
}

/**
 * Bundles the command line into `outdir`. Commands are separate chunks, so each loads only what it uses.
 * `version` replaces that of package.json.
 */
export async function bundle(outdir: string, version?: string): Promise<void> {
  await rm(outdir, { recursive: true, force: true });
  const { metafile } = await build({
    entryPoints: {
      nodeimage: "src/cli/bin.ts",
      "kubectl-complete": "src/cli/kubectl-complete.ts",
      "host-launcher": "src/virtual-node/process/runtime/host-launcher.ts",
      "layer-worker": "src/oci/workers/layer-worker.ts",
    },
    absWorkingDir: projectRoot,
    outdir,
    ...(version && { define: { STAMPED_VERSION: JSON.stringify(version) } }),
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
    metafile: true,
    logLevel: "warning",
  });
  for (const bin of ["nodeimage.js", "kubectl-complete.js"]) await chmod(join(outdir, bin), 0o755);
  const notices = noticesText("The code in this folder includes these packages.", bundledNotices(metafile));
  await writeFile(join(outdir, "THIRD-PARTY-NOTICES.txt"), notices);
}
