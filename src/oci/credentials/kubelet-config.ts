// The logins of the node's own Docker config, which the kubelet offers for every pod: its pkg/credentialprovider.
import { stat } from "node:fs/promises";
import { basename } from "node:path";
import { readTextFile } from "../../files/text.ts";
import { errorCode } from "../../linux/errno.ts";
import { messageOf, type Logger } from "../../telemetry/logger.ts";
import type { Reference } from "../reference.ts";
import { parseDockerConfig, parseLegacyDockerConfig } from "./docker-config.ts";
import { matchCredentials, type FoundCredentials, type Login } from "./logins.ts";

/** Where a kubelet that runs as root looks, in its order. Under systemd it may have no HOME. */
export const kubeletDockerConfigs = [
  "/var/lib/kubelet/config.json",
  "/root/.docker/config.json",
  "/.docker/config.json",
  "/var/lib/kubelet/.dockercfg",
  "/root/.dockercfg",
  "/.dockercfg",
];

/** The first file that can be used decides, whether or not it knows the registry. They are read anew each time. */
export async function kubeletCredentials(
  files: readonly string[],
  reference: Reference,
  logger: Logger,
): Promise<FoundCredentials> {
  const problems: string[] = [];
  for (const file of files) {
    try {
      const logins = await readLogins(file, problems);
      if (logins) return { credentials: matchCredentials(logins, reference), problems };
    } catch (error) {
      logger.warn({ problem: messageOf(error) }, "cannot use the kubelet's Docker config");
      problems.push(messageOf(error));
    }
  }
  return { credentials: [], problems };
}

/** Mounting a file that the node lacks leaves an empty file or a folder in its place, which count as absent. */
async function readLogins(file: string, problems: string[]): Promise<Login[] | undefined> {
  const found = await stat(file).catch((error: unknown) => {
    // A user other than root cannot look into root's folders, and is not meant to.
    if (!["ENOENT", "ENOTDIR", "EACCES"].includes(errorCode(error) ?? "")) throw error;
  });
  if (!found || found.isDirectory()) return undefined;
  // A mount of one file goes on showing it after the node has put another in its place.
  if (found.nlink === 0)
    problems.push(`${file} has been replaced on the node: restart the daemon's pod to use the new one`);
  const content = await readTextFile(file, { lenient: true });
  if (content.trim() === "") return undefined;
  const isLegacy = basename(file) === ".dockercfg";
  return isLegacy ? parseLegacyDockerConfig(content, file) : parseDockerConfig(content, file).logins;
}
