// A pod's own network, in its folder `network`. The attachment is on disk from before the first ADD until after a DEL
// that succeeded, so no crash and no reboot leaks an address.
import { mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { jsonOf } from "../../../files/json.ts";
import { DamagedFile, readStored, storedText } from "../../../files/stored.ts";
import { syncDirectory, writeDurably } from "../../../linux/durable.ts";
import { fileLock } from "../../../linux/file-lock.ts";
import { exists, unlessMissing } from "../../../linux/missing.ts";
import type { BoundPod } from "../../provider.ts";
import type { PodPaths } from "../layout.ts";
import { removeWithMounts } from "../linux/mounts.ts";
import { createNamespace, isNamespace } from "../linux/network-namespace.ts";
import { hostPortsOf } from "../spec.ts";
import { readNetwork, type CniFolders } from "./cni-config.ts";
import {
  addressesIn,
  addToNetwork,
  attachment,
  deleteFromNetwork,
  pluginTimeoutMs,
  type Attachment,
  type Call,
} from "./cni.ts";

const formatVersion = 1;

export const namespaceOf = (paths: PodPaths) => join(paths.namespaces, "net");
const attachmentFile = (paths: PodPaths) => join(paths.network, "attachment.json");
const resultFile = (paths: PodPaths) => join(paths.network, "result.json");
const readResult = async (paths: PodPaths) => jsonOf((await unlessMissing(readFile(resultFile(paths)))) ?? Buffer.of());

/** None unless the pod's network was set up in full, on this boot. */
export async function attachedAddresses(paths: PodPaths): Promise<string[]> {
  return isNamespace(namespaceOf(paths)) ? addressesIn(await readResult(paths)) : [];
}

/** Replaces whatever an earlier try or an earlier boot left, and gives the pod's addresses. */
export async function attach(paths: PodPaths, pod: BoundPod, folders: CniFolders, signal: AbortSignal) {
  await detach(paths, folders, signal);
  const wanted = await attachmentOf(pod, folders);
  await mkdir(paths.network, { recursive: true, mode: 0o700 });
  await Promise.all([
    writeDurably(attachmentFile(paths), storedText(formatVersion, wanted)),
    syncDirectory(paths.dir),
    syncDirectory(join(paths.dir, "..")),
  ]);
  try {
    await mkdir(paths.namespaces, { recursive: true });
    createNamespace(namespaceOf(paths));
    const result = await callPlugins(paths, wanted, addToNetwork, signal);
    const addresses = addressesIn(result);
    if (addresses.length === 0) throw new Error(`the CNI network ${wanted.network.name} gave the pod no address`);
    await writeFile(resultFile(paths), JSON.stringify(result));
    return addresses;
  } catch (error) {
    // If this fails too, the next try begins with it.
    await detach(paths, folders, signal).catch(() => undefined);
    throw error;
  }
}

/** Does nothing for a pod that has no network of its own. */
export async function detach(paths: PodPaths, folders: CniFolders | undefined, signal: AbortSignal): Promise<void> {
  if (!(await exists(paths.network))) return;
  const saved = await readStored(attachmentFile(paths), attachment, { formatVersion }).catch(async (error: unknown) => {
    if (!(error instanceof DamagedFile)) throw error;
    // Plugins know a pod by its ID, so the node's present network is the best that is left.
    return folders && { network: await readNetwork(folders), binDirs: folders.bin_dirs, args: {}, portMappings: [] };
  });
  if (saved) {
    const added = await readResult(paths);
    // The plugins may have moved.
    const binDirs = [...new Set([...(folders?.bin_dirs ?? []), ...saved.binDirs])];
    await callPlugins(paths, { ...saved, binDirs }, (call) => deleteFromNetwork(call, added), signal);
  }
  await removeWithMounts(namespaceOf(paths));
  await removeWithMounts(paths.network);
}

/** The plugins inherit the lock, so one that outlives a killed agent is waited for, and cannot add after our DEL. */
async function callPlugins<Result>(
  paths: PodPaths,
  saved: Attachment,
  action: (call: Call) => Promise<Result>,
  signal: AbortSignal,
): Promise<Result> {
  const [path, deadline] = [join(paths.network, "lock"), performance.now() + pluginTimeoutMs];
  using lock = await fileLock(path, signal, async () => {
    if (performance.now() > deadline) await rm(path, { force: true });
  });
  const namespace = isNamespace(namespaceOf(paths)) ? namespaceOf(paths) : undefined;
  return await action({ ...saved, containerId: paths.uid, namespace, lock: lock.fd });
}

async function attachmentOf(pod: BoundPod, folders: CniFolders): Promise<Attachment> {
  const { name, namespace, uid } = pod.metadata;
  const network = await readNetwork(folders);
  const portMappings = hostPortsOf(pod).map((port) => ({ ...port, protocol: port.protocol.toLowerCase() }));
  if (portMappings.length > 0 && !network.plugins.some(({ capabilities }) => capabilities?.portMappings)) {
    throw new Error(`a hostPort needs a plugin with the capability portMappings, such as portmap, in ${network.name}`);
  }
  const args = { K8S_POD_NAMESPACE: namespace, K8S_POD_NAME: name, K8S_POD_UID: uid, K8S_POD_INFRA_CONTAINER_ID: uid };
  return { network, binDirs: folders.bin_dirs, args, portMappings };
}
