// One image's way into containerd: a lease, its documents, its layers, and last its records.
import { digestOf, type Digest } from "../../oci/digest.ts";
import { NameTaken, PrivateArtifact, PullError } from "../../oci/pull-error.ts";
import { canonicalName, type Reference } from "../../oci/reference.ts";
import type { ResolvedImage } from "../../oci/registry/repository.ts";
import { retry } from "../../time/backoff.ts";
import type { RuntimePuller } from "../cri/runtime-puller.ts";
import { chainOfConfig, documentsOf, layersUnder } from "../image-config.ts";
import { localImageOf } from "../pipeline/pipeline.ts";
import type { WorkArea } from "../pipeline/work-area.ts";
import type { PulledImage, PullRequest } from "../pull.ts";
import type { Delivery, ImageStore } from "../store.ts";
import type { ContainerdApi } from "./api/containerd-api.ts";
import type { Labels } from "./api/session.ts";
import { readDocument } from "./documents.ts";
import { HandOver } from "./hand-over.ts";
import { dropLeases, leasedDigests, takeLease } from "./leases.ts";
import { partsOf, type ContainerdPrivateImages } from "./private-images.ts";
import { writeRecords } from "./records.ts";
import { snapshotter, type Setup } from "./setup.ts";

/** On an image's config, followed by the name of each snapshotter that holds its layers. */
export const snapshotLabel = "containerd.io/gc.ref.snapshot.";

export interface DeliveryContext {
  readonly api: ContainerdApi;
  readonly setup: Setup;
  readonly work: WorkArea;
  readonly store: Pick<ImageStore, "inspect"> & {
    readonly runtime: RuntimePuller;
    readonly privateImages: ContainerdPrivateImages;
  };
}

export async function beginDelivery(
  { api, setup, work, store }: DeliveryContext,
  request: PullRequest,
  image: ResolvedImage,
  signal: AbortSignal,
): Promise<Delivery> {
  const { reference } = request;
  const name = canonicalName(reference);
  const { artifact } = image;
  // A pod could not use it without a record, since containerd cannot pull it.
  if (artifact && request.private) throw new PrivateArtifact();
  using locks = new DisposableStack();
  locks.use(await work.lock("pull", digestOf(name), signal, async () => request.onWait?.("Lock")));
  request.onWait?.(undefined);
  const openImage = async (stop: AbortSignal) => request.private && store.privateImages.openUnder(name, stop);
  const open = await openImage(signal);
  if (open && open !== image.config.digest && !request.takesName) throw new NameTaken();
  // The tag may have moved since an unfinished pull.
  const wanted = image.layers.map(({ digest }) => digest);
  await dropDownloads(api, work, name, wanted, signal);
  const target = new HandOver(
    api,
    await takeLease(api, name, (artifact?.manifest ?? image.target).digest, Date.now(), signal),
    setup,
    reference,
  );
  const before = await store.inspect(reference, signal);
  // These go first: each is a synced write, which would otherwise queue behind the layers.
  await Promise.all(documentsOf(image).map((each) => target.keepDocument(each, signal)));

  async function record(fetched: boolean, stop: AbortSignal): Promise<PulledImage> {
    const local = localImageOf(image);
    const isThere = before?.digest === local.digest && (request.private || !before?.private);
    if (!fetched && isThere) return { ...local, private: before?.private, method: "present" };
    // containerd 2 sets this only for a config that names the node's platform. Without it the snapshots are collected.
    const chain = chainOfConfig(image.config.bytes);
    const top = chain.at(-1);
    // An artifact's archives are no parents of its layer, and are kept for its next version.
    const archives = artifact ? chain.slice(0, -1).map((id, at) => [`${snapshotLabel}${snapshotter}/${at}`, id]) : [];
    const labels = Object.fromEntries([[snapshotLabel + snapshotter, top], ...archives]) as Labels;
    if (top) await api.content.updateLabels(image.config.digest, labels, stop);
    // Whoever opened it decides whether it stays open.
    if ((await openImage(stop)) === local.id) return { ...local, method: "present" };
    if (request.private) {
      const blobs = [...documentsOf(image), ...(target.keepsBlobs ? image.layers : [])].map(({ digest }) => digest);
      await store.privateImages.keep(name, local, partsOf(blobs, top), stop);
      return { ...local, private: true, method: "stream" };
    }
    // Stock containerd ignores rewrites. It would ask the mirror for the wrong path, and then the origin.
    if (image.rewritten || artifact) {
      await writeRecords(api, reference, image, target.keepsBlobs, stop);
      await retry(() => confirmAdopted(local.id, stop), {
        backoff: { initialMs: 5, maxMs: 2000 },
        attempts: 15,
        signal: stop,
      });
      return { ...local, method: "stream" };
    }
    const recorded = await store.runtime.pullUnguarded(request, stop).catch((error: unknown) => {
      throw explainLastCall(error, reference);
    });
    // The tag may have moved since we resolved it. The runtime has then pulled the newer image.
    return recorded.id === local.id ? { ...local, method: "stream" } : { ...recorded, method: "runtime" };
  }

  /** CRI hears of a new record through an event. */
  async function confirmAdopted(id: string, stop: AbortSignal): Promise<void> {
    if ((await store.inspect(reference, stop))?.id === id) return;
    throw new PullError("RuntimeUnavailable", "containerd has the image, but its CRI plugin does not list it");
  }

  const held = locks.move();
  return {
    target,
    async commit(fetched, stop) {
      const pulled = await record(fetched, stop);
      await dropLeases(api, name, stop);
      return pulled;
    },
    discard: (stop) => dropLeases(api, name, stop, { sync: true }),
    [Symbol.dispose]: () => held.dispose(),
  };
}

/** Removes the partial blobs of this name's unfinished pulls, except those that are `wanted`. */
export async function dropDownloads(
  api: ContainerdApi,
  work: WorkArea,
  name: string,
  wanted: readonly Digest[],
  signal: AbortSignal,
): Promise<void> {
  for (const target of await leasedDigests(api, name, signal)) {
    const layers = await layersUnder(target, (digest) => readDocument(api, digest, signal));
    for (const layer of layers) if (!wanted.includes(layer)) await work.dropBlob(layer);
  }
}

/** We have just read the image, so a runtime that cannot has other settings than we have. */
function explainLastCall(error: unknown, { host }: Reference): unknown {
  if (!(error instanceof PullError) || !["RegistryUnavailable", "Unauthorized", "NotFound"].includes(error.reason))
    return error;
  const setting = `the ca, skip_verify or server of ${host}/hosts.toml under containerd's registry config_path, or its proxy`;
  const message = `the layers are in place, but containerd cannot check the image itself: set ${setting}. ${error.message}`;
  return new PullError(error.reason, message, { recovery: error.recovery, cause: error });
}
