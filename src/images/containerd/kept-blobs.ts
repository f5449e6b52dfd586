// Where containerd discards a layer's blob once it is unpacked, a lease keeps the blob for other nodes for a while.
import { splitDigest } from "../../oci/digest.ts";
import type { ResolvedImage } from "../../oci/registry/repository.ts";
import type { KeptBlobs } from "../store.ts";
import type { ContainerdApi } from "./api/containerd-api.ts";
import { expiresAt } from "./api/leases.ts";

const label = "nodeimage.dev/kept-for-peers";
const seconds = 3600;

export function keptBlobs(api: ContainerdApi): KeptBlobs {
  return {
    seconds,
    async keep({ manifest, layers }: ResolvedImage, signal) {
      const id = `nodeimage-peers-${splitDigest(manifest.digest).hex.slice(0, 32)}-${Date.now()}`;
      const until = new Date(Date.now() + 1000 * seconds);
      await api.leases.create(id, { [label]: String(until.getTime()), ...expiresAt(until) }, signal);
      for (const { digest } of layers) await api.leases.addResource(id, { type: "content", id: digest }, signal);
    },
    // containerd notices that a lease has expired only when something else makes it collect garbage.
    async release(which, signal) {
      const leases = await api.leases.list([`labels."${label}"`], signal);
      const going = leases.filter(({ labels }) => which === "all" || Number(labels[label]) < Date.now());
      for (const { id } of going) await api.leases.delete(id, signal, { sync: true });
      return going.length > 0;
    },
  };
}
