// What an image takes on the disk, from containerd's own records.
import { basename } from "node:path";
import { artifactOrigin } from "../../oci/artifact/local-image.ts";
import { isDigest } from "../../oci/digest.ts";
import { CriClient } from "../cri/client.ts";
import { fullId } from "../cri/images.ts";
import { chainOfConfig, layersUnder } from "../image-config.ts";
import type { Connection } from "../runtime/connection.ts";
import { unless } from "../runtime/grpc-error.ts";
import type { Footprint, Part } from "../store.ts";
import { ContainerdApi } from "./api/containerd-api.ts";
import { readDocument } from "./documents.ts";
import { ContainerdPrivateImages } from "./private-images.ts";

/** For a snapshotter that does not say what its layers take. */
const assumedExpansion = 3;

export async function footprintOf(connection: Connection, id: string, signal: AbortSignal): Promise<Footprint> {
  const [api, cri] = [new ContainerdApi(connection), new CriClient(connection)];
  if ((await cri.version(signal)).runtimeName !== "containerd") {
    const size = (await cri.listImages(signal)).find((image) => fullId(image.id) === id)?.size ?? 0;
    return new Map([[id, { kind: "layer", bytes: size, inodes: 0 }]]);
  }

  const parts = new Map<string, Part>();
  const record = await api.images.get(id, signal);
  const target = record?.target.digest ?? (await new ContainerdPrivateImages(connection).targetOf(id, signal)) ?? "";
  for (const digest of isDigest(target) ? await layersUnder(target, (each) => readDocument(api, each, signal)) : []) {
    const blob = await api.content.info(digest, signal);
    if (blob) parts.set(`blob ${digest}`, { kind: "blob", bytes: blob.size, inodes: 1 });
  }

  const snapshotDir = (await cri.imageFsInfo(signal))[0]?.mountPoint ?? "";
  const snapshots = api.snapshots(basename(snapshotDir).replace(/^.*\.v1\./, ""));
  const config = isDigest(id) ? await readDocument(api, id, signal) : undefined;
  const chain = config ? chainOfConfig(config) : [];
  const usages = await Promise.all(chain.map((chainId) => unless("InvalidArgument", snapshots.usage(chainId, signal))));
  if (!config || usages.includes(undefined)) {
    const compressed = (await cri.imageStatus(id, signal))?.size ?? 0;
    return parts.set(id, { kind: "layer", bytes: assumedExpansion * compressed, inodes: 0 });
  }
  // An artifact's last layer only links to its other parts.
  const counted = artifactOrigin(config) ? usages.slice(0, -1) : usages;
  for (const [at, usage] of counted.entries()) if (usage) parts.set(`layer ${chain[at]}`, { kind: "layer", ...usage });
  return parts;
}
