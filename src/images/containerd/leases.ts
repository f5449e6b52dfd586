// The leases that keep an unfinished pull's blobs and snapshots from containerd's garbage collector.
import { digestOf, isDigest, splitDigest, type Digest } from "../../oci/digest.ts";
import { keepUnfinishedMs } from "../pipeline/work-area.ts";
import { unless } from "../runtime/grpc-error.ts";
import type { ContainerdApi } from "./api/containerd-api.ts";
import { expiresAt } from "./api/leases.ts";

const nameLabel = "nodeimage.dev/image";
const digestLabel = "nodeimage.dev/digest";

/**
 * A lease outlives a failed attempt, so that the next finds its work, and containerd ends it if none comes.
 * Its expiry cannot be renewed, so attempts share one for half of its life and then take another.
 */
export async function takeLease(
  api: ContainerdApi,
  name: string,
  digest: Digest,
  now: number,
  signal: AbortSignal,
): Promise<string> {
  const period = Math.floor(now / (keepUnfinishedMs / 2));
  const id = `nodeimage-${splitDigest(digestOf(`${name} ${digest}`)).hex.slice(0, 32)}-${period}`;
  const labels = { [nameLabel]: name, [digestLabel]: digest, ...expiresAt(new Date(now + keepUnfinishedMs)) };
  await unless("AlreadyExists", api.leases.create(id, labels, signal));
  return id;
}

/** What the unfinished pulls of this name were after. */
export async function leasedDigests(api: ContainerdApi, name: string, signal: AbortSignal): Promise<Digest[]> {
  return (await leasesOf(api, name, signal)).map(({ labels }) => labels[digestLabel] ?? "").filter(isDigest);
}

function leasesOf(api: ContainerdApi, name: string, signal: AbortSignal) {
  return api.leases.list([`labels."${nameLabel}"=="${name}"`], signal);
}

/** With `sync`, what only they held is gone when this returns. */
export async function dropLeases(api: ContainerdApi, name: string, signal: AbortSignal, { sync = false } = {}) {
  for (const { id } of await leasesOf(api, name, signal)) {
    await api.leases.delete(id, signal, { sync });
  }
}

/** Drops the leases of pulls that died after their image was recorded. */
export async function sweepLeases(
  api: ContainerdApi,
  tryLockPull: (name: string) => Disposable | undefined,
  signal: AbortSignal,
): Promise<void> {
  for (const { id, labels } of await api.leases.list([`labels."${nameLabel}"`], signal)) {
    const name = labels[nameLabel] ?? "";
    using lock = tryLockPull(name);
    const isRecorded = lock && (await api.images.get(name, signal))?.target.digest === labels[digestLabel];
    if (isRecorded) await api.leases.delete(id, signal);
  }
}
