// The last release's source, from this repository's history.
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { run } from "./process.ts";
import { projectRoot } from "./tools.ts";

export const previous = { version: "0.1.0", commit: "7f6f524" };

/** Gives its folder, which shares this checkout's packages and tools. */
export async function checkOutPrevious(scope) {
  const folder = scope.tempDir();
  await run("sh", ["-c", 'git archive "$0" | tar -x -C "$1"', previous.commit, folder], { cwd: projectRoot });
  for (const name of ["node_modules", ".tools"]) symlinkSync(join(projectRoot, name), join(folder, name));
  return folder;
}
