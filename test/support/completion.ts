import { symlinkSync } from "node:fs";
import { delimiter, join } from "node:path";
import manifest from "../../package.json" with { type: "json" };
import { projectRoot, toolPath } from "./tools.ts";

/** A PATH with the package's commands, linked as npm links them. */
export function pathWithBins(scope) {
  const folder = scope.tempDir();
  for (const [name, file] of Object.entries(manifest.bin)) symlinkSync(join(projectRoot, file), join(folder, name));
  return [folder, toolPath].join(delimiter);
}
