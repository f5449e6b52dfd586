// Finds out how this node's containerd keeps images, and whether the fast path understands that.
import { existsSync, statSync } from "node:fs";
import { access, constants } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { z } from "zod";
import { errorCode } from "../../linux/errno.ts";
import { isPrivileged } from "../../oci/layer/attributes.ts";
import { parseRelease } from "../../oci/registry/release.ts";
import { parseRuntimeRegistryConfig } from "../../oci/registry/runtime-config.ts";
import { messageOf } from "../../telemetry/logger.ts";
import type { CriClient } from "../cri/client.ts";
import type { NotUnderstood } from "../store.ts";
import { defaultConfigPath, readImageSettings, type ImageSettings } from "./config-file.ts";

export const snapshotter = "overlayfs";
const contentFolder = "io.containerd.content.v1.content";

export interface Setup extends ImageSettings {
  /** The snapshotter's own folder. */
  readonly snapshotDir: string;
  /** Holds `ALGORITHM/HEX` for each blob of the content store. */
  readonly blobDir: string;
}

const status = z.object({
  containerdRootDir: z.string(),
  containerd: z.object({ discardUnpackedLayers: z.boolean().optional() }),
  registry: z.unknown().optional(),
  imagePullProgressTimeout: z.string().optional(),
});

/** Rejects if the runtime does not answer. */
export async function readSetup(
  cri: CriClient,
  configFile: string | undefined,
  signal: AbortSignal,
): Promise<Setup | NotUnderstood> {
  const { runtimeName, runtimeVersion } = await cri.version(signal);
  if (runtimeName !== "containerd") return { why: `it is ${runtimeName}, not containerd` };
  const [major, minor] = parseRelease(runtimeVersion);
  if (minor === undefined || !(major === 2 || (major === 1 && minor >= 6))) {
    return { why: `the fast path knows containerd 1.6 to 2.x, and this is ${runtimeVersion}` };
  }

  const [imageFs] = await cri.imageFsInfo(signal);
  const snapshotDir = imageFs?.mountPoint ?? "";
  if (basename(snapshotDir) !== `io.containerd.snapshotter.v1.${snapshotter}`) {
    return {
      why: `its snapshots are in ${snapshotDir}, and the fast path knows only the ${snapshotter} snapshotter's own folder`,
    };
  }
  if (!isPrivileged()) return { why: "the fast path needs root" };
  try {
    await access(join(snapshotDir, "snapshots"), constants.W_OK);
  } catch (error) {
    return { why: whyNotWritable(snapshotDir, errorCode(error)) };
  }

  const settings = await readSettings(cri, runtimeVersion, configFile, signal);
  if ("why" in settings) return settings;
  const { root, ...imageSettings } = settings;
  const hidden = foldersOutOfSight(settings.registry.configPath ?? "", "KUBERNETES_SERVICE_HOST" in process.env);
  if (hidden.length > 0) {
    return {
      why: `its registry settings are in ${hidden.join(" and ")}, which cannot be seen here. Mount it at the same path`,
    };
  }
  return { ...imageSettings, snapshotDir, blobDir: join(root, contentFolder, "blobs") };
}

/** Undefined for another runtime. */
export async function readContentDir(cri: CriClient, signal: AbortSignal): Promise<string | undefined> {
  const config = await readStatus(cri, signal);
  return config && join(config.containerdRootDir, contentFolder);
}

async function readStatus(cri: CriClient, signal: AbortSignal) {
  const { info } = await cri.status(signal);
  return status.safeParse(JSON.parse(info["config"] ?? "null")).data;
}

/** `code` is that of the failed system call. */
export function whyNotWritable(folder: string, code: string | undefined): string {
  switch (code) {
    case "ENOENT":
    case "ENOTDIR":
      return `${folder} cannot be seen here. Mount containerd's root folder at the same path`;
    case "EROFS":
      return `${folder} is mounted read-only`;
    case "EACCES":
    case "EPERM":
      return `writing to ${folder} is denied (${code}). Check the daemon's SELinux type, AppArmor profile and capabilities`;
    default:
      return `${folder} is not writable (${code})`;
  }
}

/**
 * A hosts folder that is missing means no mirrors, so one that is only not mounted would send pulls past them. In a pod,
 * a folder is known to be missing only if it would be inside a mount. Elsewhere a missing parent tells the two apart,
 * except for containerd's own folder, which is named even where nothing of it exists.
 */
export function foldersOutOfSight(configPath: string, inPod: boolean): string[] {
  const isHidden = (folder: string) =>
    inPod ? deviceOf(folder) === deviceOf("/") : dirname(folder) !== "/etc/containerd" && !existsSync(dirname(folder));
  // containerd 2 names Docker's folder by default. Few nodes have it, and the default preset cannot mount it.
  const folders = configPath === defaultConfigPath ? configPath.split(":", 1) : configPath.split(":");
  return folders.filter((folder) => folder && !existsSync(folder) && isHidden(folder));
}

/** The file system that `path` is on, or would be on. */
function deviceOf(path: string): number {
  return existsSync(path) ? statSync(path).dev : deviceOf(dirname(path));
}

/** The part of the setup that holds whatever the snapshotter. `root` is containerd's data folder. */
export async function readSettings(
  cri: CriClient,
  runtimeVersion: string,
  configFile: string | undefined,
  signal: AbortSignal,
): Promise<(ImageSettings & { root: string }) | NotUnderstood> {
  const release = parseRelease(runtimeVersion);
  const config = await readStatus(cri, signal);
  if (!config) return { why: "it does not report its config" };
  const root = config.containerdRootDir;
  try {
    if (release[0] === 2) return { root, ...(await readImageSettings(root, release, configFile)) };
    const { discardUnpackedLayers = false } = config.containerd;
    const traits = { release, progressTimeout: config.imagePullProgressTimeout };
    return { root, registry: parseRuntimeRegistryConfig(config.registry, traits), discardUnpackedLayers };
  } catch (error) {
    return { why: `its registry settings are unknown: ${messageOf(error)}. Name its config with --containerd-config` };
  }
}
