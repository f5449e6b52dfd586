// What conmon runs in place of an OCI runtime under host isolation: `create --bundle DIR --pid-file FILE ID`.
// It starts the program and ends at once, which makes the program conmon's child. A shell could not do this: it
// drops variables with unusual names, and leaves signals ignored.
/* oxlint-disable no-restricted-properties -- This file is a program of its own. */
import { spawn } from "node:child_process";
import { readFileSync, writeFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import type { HostProcess } from "./host.ts";

const flag = (name: string) => process.argv[process.argv.indexOf(name) + 1] ?? "";

const { file, args, cwd, env, oomScore } = JSON.parse(
  readFileSync(join(flag("--bundle"), "process.json"), "utf8"),
) as HostProcess;
// The program inherits it. Only root may lower it.
const scoreFile = "/proc/self/oom_score_adj";
if (oomScore && oomScore > Number(readFileSync(scoreFile, "utf8"))) writeFileSync(scoreFile, String(oomScore));
const child = spawn(file, args.slice(1), { argv0: args[0], cwd, env, stdio: "inherit", detached: true });
child.on("error", (error) => {
  writeSync(2, error.message);
  process.exit(1);
});
if (child.pid !== undefined) {
  writeFileSync(flag("--pid-file"), String(child.pid));
  // Before the event loop turns, or it could take the exit code of a quick program.
  process.exit(0);
}
