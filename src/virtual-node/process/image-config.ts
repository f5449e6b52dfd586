// What an image says about how to run it.
import { readFileSync } from "node:fs";
import { constants } from "node:os";
import * as z from "zod";
import { resolveIn, statIn } from "../../oci/layer/paths.ts";
import { fsPath, toByteString } from "../../linux/syscalls.ts";
import { configError, NotStarted } from "./spec.ts";

const list = z.array(z.string()).nullish();
const text = z.string().nullish();
const settings = z.object({ Entrypoint: list, Cmd: list, Env: list, User: text, WorkingDir: text, StopSignal: text });
export type ImageConfig = z.infer<typeof settings>;

export function parseImageConfig(bytes: Buffer): ImageConfig {
  const parsed = z.object({ config: settings.nullish() }).safeParse(JSON.parse(bytes.toString()));
  if (parsed.success) return parsed.data.config ?? {};
  throw new NotStarted("CreateContainerError", `the image's ${parsed.error.issues[0]?.path.join(".")} is malformed`);
}

/** glibc's SIGRTMIN, which images of systemd name. */
const firstRealTimeSignal = 34;

export function signalNumber(name: string | null | undefined): number {
  const bare = (name || "TERM").toUpperCase().replace(/^SIG/, "");
  const realTime = /^RTMIN(?:\+(\d+))?$/.exec(bare);
  const named = (constants.signals as Record<string, number>)[`SIG${bare}`];
  const number = named ?? (realTime ? firstRealTimeSignal + Number(realTime[1] ?? 0) : Number(bare));
  if (Number.isInteger(number) && number >= 1 && number <= 64) return number;
  throw new NotStarted("CreateContainerError", `${JSON.stringify(name)} is not a signal to stop a container with`);
}

export interface User {
  readonly uid: number;
  readonly gid: number;
  readonly additionalGids: number[];
}

export interface UserSettings {
  readonly runAsUser?: number;
  readonly runAsGroup?: number;
  readonly runAsNonRoot?: boolean;
  readonly fsGroup?: number;
  readonly supplementalGroups?: number[];
  readonly supplementalGroupsPolicy?: string;
}

/** `accounts` are the image's /etc/passwd and /etc/group. */
export function resolveUser(imageUser: string, asked: UserSettings, accounts: { passwd: string; group: string }): User {
  const rows = (table: string) =>
    table
      .split(/\r?\n/)
      .map((line) => line.split(":"))
      .filter(([, , id]) => isId(id));
  const [users, groups] = [rows(accounts.passwd), rows(accounts.group)];
  const [user, group] = asked.runAsUser === undefined ? imageUser.split(":") : [String(asked.runAsUser)];

  function idOf(name: string, table: string[][], file: string): number {
    const id = isId(name) ? name : table.find((row) => row[0] === name)?.[2];
    if (id !== undefined) return Number(id);
    throw new NotStarted("CreateContainerError", `the image runs as ${JSON.stringify(name)}, which its ${file} lacks`);
  }
  const uid = user ? idOf(user, users, "/etc/passwd") : 0;
  if (asked.runAsNonRoot && uid === 0) throw configError("container has runAsNonRoot and image will run as root");

  const account = users.find((row) => row[0] === user) ?? users.find((row) => Number(row[2]) === uid);
  const ownGroup = isId(account?.[3]) ? Number(account?.[3]) : 0;
  const gid = asked.runAsGroup ?? (group ? idOf(group, groups, "/etc/group") : ownGroup);
  const memberships = groups.filter((row) => account?.[0] && row[3]?.split(",").includes(account[0]));
  const inherited = asked.supplementalGroupsPolicy === "Strict" ? [] : memberships.map((row) => Number(row[2]));
  const additional = [gid, ...inherited, asked.fsGroup ?? gid, ...(asked.supplementalGroups ?? [])];
  return { uid, gid, additionalGids: [...new Set(additional)] };
}

const isId = (field: string | undefined) => /^\d+$/.test(field ?? "") && Number(field) < 2 ** 32 - 1;

const largestTable = 10n << 20n;

/** Symlinks stay within `root`. What is not a file of a sane size counts as empty. */
export function readAccounts(root: string) {
  const base = toByteString(root);
  const read = (name: string) => {
    const path = resolveIn(base, name);
    const stats = statIn(base, path);
    return stats?.isFile() && stats.size <= largestTable ? readFileSync(fsPath(`${base}/${path}`), "utf8") : "";
  };
  return { passwd: read("etc/passwd"), group: read("etc/group") };
}
