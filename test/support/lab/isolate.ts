import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { constants } from "node:os";
import { basename, join } from "node:path";
import { test } from "node:test";
import { needsRoot, toolPath } from "../tools.ts";
import { createCgroups } from "./cgroups.ts";

/**
 * `await isolate();` as a file's first statement runs the rest of the file in the lab: its own network, processes,
 * cgroups, /run, /etc, /var/lib, /var/log and temporary folder. All of that goes when the file ends.
 */
export async function isolate() {
  if (process.env.NODEIMAGE_LAB) return;
  if (needsRoot.skip) await skipFile();
  if (process.getuid() !== 0) throw new Error("the lab needs root");
  process.exit(await runInLab([process.execPath, ...process.execArgv, ...process.argv.slice(1)]));
}

/** Guards whatever would touch the machine's own runtime, mounts or network if it ran outside. */
export function assertIsolated() {
  if (!process.env.NODEIMAGE_LAB) throw new Error('this runs only in the lab: begin the file with "await isolate();"');
}

async function skipFile() {
  test(basename(process.argv[1]), needsRoot);
  // The test runner writes its report when the event loop first runs dry, and is done when it does so again.
  await once(process, "beforeExit");
  setImmediate(() => {});
  await once(process, "beforeExit");
  process.exit(0);
}

async function runInLab(command) {
  // /tmp is often memory, and snapshots need a real disk.
  const scratch = mkdtempSync("/var/tmp/nodeimage-lab-");
  let cgroups;
  try {
    cgroups = createCgroups(basename(scratch));
    const script = join(import.meta.dirname, "enter.sh");
    const lab = spawn("setpriv", ["--pdeathsig", "KILL", "bash", script, "enter", ...command], {
      stdio: "inherit",
      env: {
        ...process.env,
        PATH: `/run/lab/bin:${toolPath}:/usr/sbin:/sbin`,
        NODEIMAGE_LAB: scratch,
        LAB_CGROUPS: cgroups.list,
      },
    });
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => lab.kill("SIGKILL"));
    const [code, signal] = await once(lab, "exit");
    return code ?? 128 + constants.signals[signal];
  } finally {
    await cgroups?.remove();
    rmSync(scratch, { recursive: true, force: true, maxRetries: 3 });
  }
}
