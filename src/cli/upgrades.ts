// The flags and wiring that let a NodeUpgradeJob replace an agent on a host.
import { resolve } from "node:path";
import type { Command } from "commander";
import { secretReader } from "../daemon/cluster.ts";
import { ClaimsFile } from "../daemon/retention/claims-file.ts";
import type { ListRecords } from "../daemon/upgrade/backup.ts";
import { HostDir } from "../daemon/upgrade/host-dir.ts";
import { HostUpgrader } from "../daemon/upgrade/host-upgrader.ts";
import { trustedRepository } from "../daemon/upgrade/trust.ts";
import { storeRecords } from "../images/native/record-files.ts";
import type { PullQueue } from "../images/pull-queue.ts";
import { bind } from "../linux/syscalls.ts";
import { openNativeEngine, type EngineOptions } from "./engine.ts";
import { checked, integer, repeated } from "./flags.ts";
import type { Service } from "./service.ts";
import { version } from "./version.ts";

export interface UpgradeFlags {
  upgradeFrom?: string[];
  upgradePullSecret?: string[];
  upgradeStartSeconds: number;
  upgradeProveSeconds: number;
}

export function addUpgradeFlags(command: Command): Command {
  const seconds = integer(1, 3600);
  const repositories = repeated(checked(trustedRepository));
  return command
    .option("--upgrade-from <repository>", "on a host install, accept releases from here (repeatable)", repositories)
    .option(
      "--upgrade-pull-secret <name>",
      "a Secret in the agent's namespace, for releases (repeatable)",
      repeated(String),
    )
    .option("--upgrade-start-seconds <seconds>", "how long a new version may take to become ready", seconds, 30)
    .option("--upgrade-prove-seconds <seconds>", "how long it must then stay up", seconds, 15);
}

/** Undefined unless a host install's launcher started this process. `moreRecords` are those that a provider keeps. */
export async function openUpgrader(
  flags: UpgradeFlags & EngineOptions & { nodeName: string },
  queue: PullQueue,
  { client, namespace, readiness, log, clock }: Omit<Service, "signal">,
  moreRecords: ListRecords = async () => [],
): Promise<HostUpgrader | undefined> {
  const { NODEIMAGE_HOST_DIR: dir, NODEIMAGE_LAUNCHER: launcher } = process.env;
  if (!dir) return undefined;
  endWithLauncher(Number(launcher));
  const readSecret = secretReader(client, namespace);
  const claims = (["native", "cri"] as const)
    .map((backend) => new ClaimsFile(resolve(flags.dataDir), flags.nodeName, backend))
    .map((file) => ({ path: file.path, read: () => file.read() }));
  return HostUpgrader.open({
    host: new HostDir(dir),
    version,
    trusted: flags.upgradeFrom ?? [],
    startSeconds: flags.upgradeStartSeconds,
    proveSeconds: flags.upgradeProveSeconds,
    listRecords: async () => [...(await storeRecords(flags.dataDir)), ...claims, ...(await moreRecords())],
    openStore: (dataDir) => openNativeEngine({ ...flags, dataDir }, queue, log),
    readSecrets: (signal) => Promise.all((flags.upgradePullSecret ?? []).map((name) => readSecret({ name }, signal))),
    stop: () => process.kill(process.pid, "SIGTERM"),
    readiness,
    log,
    clock,
  });
}

/** systemd stops only the launcher. If that is killed, an agent that ran on would be in the way of the next. */
function endWithLauncher(pid: number): void {
  const [PR_SET_PDEATHSIG, SIGKILL] = [1, 9];
  bind<[number, number]>("int prctl(int, unsigned long)")(PR_SET_PDEATHSIG, SIGKILL);
  if (process.ppid !== pid) throw new Error("the launcher that started this agent has ended");
}
