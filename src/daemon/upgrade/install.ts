// `nodeimage host install`. Running it again finishes or repairs an earlier run.
import { chmod, mkdir, open, rename, rm, symlink, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { syncDirectory, writeDurably } from "../../linux/durable.ts";
import { fileLock } from "../../linux/file-lock.ts";
import { exists } from "../../linux/missing.ts";
import { tryLock } from "../../linux/syscalls.ts";
import { writeInstallFile, type HostDir } from "./host-dir.ts";
import { launcherScript } from "./launcher.ts";
import { copyRunningAgent, requireStart } from "./release.ts";
import { abandonTrial, isTrialOpen } from "./trial.ts";
import { checkUnitPath, unitFile } from "./unit.ts";

export interface Installed {
  readonly version: string;
  readonly launcher: string;
  readonly unit: string;
  /** An agent runs from the folder. It goes on as it is until it is restarted. */
  readonly running: boolean;
}

/** Installs the running code. `args` are the agent's; without any, a unit that exists is kept. */
export async function install(
  host: HostDir,
  { version, args }: { version: string; args: readonly string[] },
  signal: AbortSignal,
): Promise<Installed> {
  const [launcher, unit] = [host.path("launcher"), host.path("unit")];
  checkUnitPath(launcher);
  if (!(await host.isInstalled())) {
    await mkdir(host.root, { recursive: true });
    await writeInstallFile(host.path("format"));
  }
  using _lock = await fileLock(host.path("lock"), signal);
  // This is the launcher's lock, so none starts while we hold it.
  await using folder = await open(host.root, "r");
  const running = !tryLock(folder.fd);
  const trialOpen = await isTrialOpen(host);
  if (running && trialOpen) throw new Error(`${host.root} is in an upgrade: wait for its end, or stop the agent`);

  const previous = await host.currentVersion();
  try {
    // A running agent loads more of its files as it goes.
    if (!running || !(await exists(host.path("versions", version)))) {
      const copy = await host.scratch("agent");
      await copyRunningAgent(copy, version);
      await requireStart(copy, version, signal);
      await host.addVersion(version, copy);
    }
    await replace(host, launcher, async (path) => {
      await writeFile(path, launcherScript, { flush: true });
      await chmod(path, 0o755);
    });
    if (args.length > 0 || !(await exists(unit))) {
      await writeDurably(unit, unitFile(launcher, args, process.geteuid?.() ?? 0));
    }
    if (trialOpen) await abandonTrial(host);
    // A backup from an earlier upgrade must not be restored for a version that is chosen by hand.
    else if (previous !== version) await rm(host.path("backup"), { force: true });
    await replace(host, host.path("current"), (path) => symlink(host.linkTo(version), path));
    if (!running && previous !== version) await host.keepVersions(previous);
  } finally {
    host.clearStaging();
  }
  return { version, launcher, unit, running };
}

async function replace(host: HostDir, path: string, create: (path: string) => Promise<void>): Promise<void> {
  const staged = join(await host.scratch("file"), basename(path));
  await create(staged);
  await rename(staged, path);
  await syncDirectory(host.root);
}
