// A switch of version, as the agent and the launcher share it on disk. Two links say how far it has come:
//
//   next/current      the launcher has yet to switch: it moves this link into place
//   fallback/current  the new version is on trial: it removes this link, or the launcher moves it into place
//
// Both ends of a trial use up the same link, so exactly one of them happens.
import { unlinkSync } from "node:fs";
import { lstat, mkdir, readFile, rename, rm, symlink } from "node:fs/promises";
import { dirname, join } from "node:path";
import * as z from "zod";
import { syncDirectory, writeDurably } from "../../linux/durable.ts";
import { unlessMissing } from "../../linux/missing.ts";
import { readInstallFile, writeInstallFile, type HostDir } from "./host-dir.ts";

const trialFile = z.object({
  /** The upgrade's. */
  id: z.string(),
  from: z.string(),
  to: z.string(),
  attempt: z.int(),
  /** The old version sets these for the launcher and the new version alike. */
  startSeconds: z.int(),
  proveSeconds: z.int(),
});
export type Trial = z.infer<typeof trialFile>;

const next = "next/current";
const fallback = "fallback/current";

/** So that a new version that is alive gives its own account before the launcher's time is up. */
const graceSeconds = 5;

export function readTrial(host: HostDir): Promise<Trial | undefined> {
  return readInstallFile(host.path("trial", "trial.json"), trialFile);
}

/** From here on, the launcher switches as soon as no agent runs. If this rejects, it does not. */
export async function beginTrial(host: HostDir, trial: Trial): Promise<void> {
  const folder = await host.scratch("trial");
  await addLink(join(folder, next), host.linkTo(trial.to));
  await addLink(join(folder, fallback), host.linkTo(trial.from));
  await writeDurably(join(folder, "seconds"), `${trial.startSeconds + trial.proveSeconds + graceSeconds}\n`);
  await writeInstallFile(join(folder, "trial.json"), trial);
  await host.discard(host.path("trial"));
  await rename(folder, host.path("trial"));
  await syncDirectory(host.root).catch(async (error: unknown) => {
    await host.discard(host.path("trial"));
    throw error;
  });
}

export async function isTrialOpen(host: HostDir): Promise<boolean> {
  return (await unlessMissing(lstat(host.path("trial", fallback)))) !== undefined;
}

/** Rejects if the launcher has rolled back already. It has taken effect by the time that it first waits. */
export async function passTrial(host: HostDir): Promise<void> {
  unlinkSync(host.path("trial", fallback));
  await syncDirectory(dirname(host.path("trial", fallback)));
}

/** The launcher rolls back when this agent ends, even if it had passed. `reason` follows the version's name. */
export async function failTrial(host: HostDir, trial: Trial, reason: string): Promise<void> {
  if (!(await isTrialOpen(host))) await addLink(host.path("trial", fallback), host.linkTo(trial.from));
  await leaveReason(host, reason);
}

/** Says why an open trial will be rolled back. */
export function leaveReason(host: HostDir, reason: string): Promise<void> {
  return leaveNote(host, "reason", reason);
}

/** Like `leaveReason`, for a cause that may lie outside the release. */
export function leaveUndecided(host: HostDir, reason: string): Promise<void> {
  return leaveNote(host, "undecided", reason);
}

/** Only while no launcher runs. */
export async function abandonTrial(host: HostDir): Promise<void> {
  for (const link of [next, fallback]) await rm(host.path("trial", link), { force: true });
  await leaveReason(host, 'was replaced by "nodeimage host install"');
}

/** Why a trial was rolled back. */
export async function readVerdict(host: HostDir): Promise<{ reason: string; undecided: boolean }> {
  const read = async (name: string) => (await unlessMissing(readFile(host.path("trial", name), "utf8")))?.trim();
  const undecided = await read("undecided");
  return { reason: undecided || (await read("reason")) || "did not prove itself", undecided: Boolean(undecided) };
}

/** A full disk must not stand in the way of a rollback. */
function leaveNote(host: HostDir, name: string, text: string): Promise<void> {
  return writeDurably(host.path("trial", name), `${text}\n`).catch(() => undefined);
}

async function addLink(path: string, target: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  await symlink(target, path);
  await syncDirectory(dirname(path));
}
