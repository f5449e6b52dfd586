// A private image is a lease on its blobs and snapshots, with no image record. The kubelet sees no image, so it has
// each pod log in at the registry, and containerd then finds nothing to download or unpack.
import { artifactOrigin } from "../../oci/artifact/local-image.ts";
import { digestOf, isDigest, splitDigest } from "../../oci/digest.ts";
import { repositoryOf } from "../../oci/reference.ts";
import { pause, systemClock, type Clock } from "../../time/clock.ts";
import { CriClient } from "../cri/client.ts";
import { chainOfConfig } from "../image-config.ts";
import type { LocalImage } from "../pull.ts";
import type { Connection } from "../runtime/connection.ts";
import { unless } from "../runtime/grpc-error.ts";
import type { PrivateImage, PrivateImages } from "../store.ts";
import { ContainerdApi } from "./api/containerd-api.ts";
import { expiresAt, type Lease, type LeaseResource } from "./api/leases.ts";
import type { Labels } from "./api/session.ts";
import { readDocument } from "./documents.ts";
import { snapshotter } from "./setup.ts";

const label = {
  name: "nodeimage.dev/private-image",
  id: "nodeimage.dev/id",
  digest: "nodeimage.dev/digest",
  size: "nodeimage.dev/size",
  since: "nodeimage.dev/since",
} as const;

/** Nothing else can free the space, so containerd does if no daemon renews the lease. */
const lifeMs = 7 * 24 * 3600_000;
const renewAfterMs = 24 * 3600_000;
const reportedWithinMs = 2000;

export class ContainerdPrivateImages implements PrivateImages {
  readonly #api: ContainerdApi;
  readonly #cri: CriClient;
  readonly #clock: Pick<Clock, "now">;

  constructor(connection: Connection, clock: Pick<Clock, "now"> = systemClock) {
    this.#clock = clock;
    this.#api = new ContainerdApi(connection);
    this.#cri = new CriClient(connection);
  }

  async list(signal: AbortSignal): Promise<PrivateImage[]> {
    const newest = new Map((await this.#leases(undefined, signal)).map(({ labels }) => [labels[label.name], labels]));
    return Promise.all(
      [...newest].map(async ([name = "", labels]) => {
        const image = imageOf(labels);
        const recorded = await this.#cri.imageStatus(name, signal);
        const record = !recorded ? "none" : recorded.id === image.id ? "same" : "other";
        return { ...image, name, since: Number(labels[label.since]), record } as const;
      }),
    );
  }

  /** It may have lost its layers. */
  async find(name: string, signal: AbortSignal): Promise<LocalImage | undefined> {
    const lease = (await this.#leases(name, signal)).at(-1);
    return lease && imageOf(lease.labels);
  }

  /** What the name of one of the private images with this ID pointed at. */
  async targetOf(id: string, signal: AbortSignal): Promise<string | undefined> {
    const [lease] = await this.#api.leases.list([`labels."${label.name}",labels."${label.id}"=="${id}"`], signal);
    return lease?.labels[label.digest];
  }

  /** The ID of the image that the runtime has under this name, unless a pod took that from a private one. */
  async openUnder(name: string, signal: AbortSignal): Promise<string | undefined> {
    const [listed, kept] = await Promise.all([this.#cri.imageStatus(name, signal), this.find(name, signal)]);
    return listed?.id === kept?.id ? undefined : listed?.id;
  }

  /** Another lease must hold `parts` meanwhile. A record of an older image under the name would be run, and goes. */
  async keep(name: string, image: LocalImage, parts: readonly LeaseResource[], signal: AbortSignal): Promise<void> {
    const listed = await this.#cri.imageStatus(name, signal);
    if (listed && listed.id !== image.id) await this.#deleteRecord(name, signal);
    const earlier = await this.#leases(name, signal);
    const since = earlier.findLast(({ labels }) => labels[label.id] === image.id)?.labels[label.since];
    const labels = {
      [label.name]: name,
      [label.id]: image.id,
      [label.digest]: image.digest ?? "",
      [label.size]: String(image.size),
      [label.since]: since ?? String(this.#clock.now()),
    };
    await this.#replace(earlier, labels, parts, signal);
  }

  async release(name: string, signal: AbortSignal): Promise<void> {
    for (const { id } of await this.#leases(name, signal)) await this.#api.leases.delete(id, signal, { sync: true });
  }

  async close(name: string, staying: ReadonlySet<string>, signal: AbortSignal): Promise<boolean> {
    const { images, leases } = this.#api;
    const [record, listed] = await Promise.all([
      unless("Unimplemented", images.get(name, signal)),
      this.#cri.imageStatus(name, signal),
    ]);
    if (!record || !listed || !isDigest(listed.id) || !isDigest(record.target.digest)) return false;
    const config = await readDocument(this.#api, listed.id, signal);
    const top = config && !artifactOrigin(config) && chainOfConfig(config).at(-1);
    if (!top || !(await this.#api.snapshots(snapshotter).stat(top, signal))) return false;
    // A pull has labelled the target with all that hangs from it.
    const parts = partsOf([record.target.digest, listed.id], top);
    const image = { id: listed.id, digest: record.target.digest, size: listed.size };

    const bridge = await leases.create("", expiresAt(new Date(this.#clock.now() + 3600_000)), signal);
    for (const part of parts) await leases.addResource(bridge.id, part, signal);
    // The name goes last, so that after a crash the image is still seen to be open.
    for (const alias of aliasesOf(name, listed, staying)) await images.delete(alias, signal);
    await this.#deleteRecord(name, signal);
    await this.keep(name, image, parts, signal);
    await leases.delete(bridge.id, signal);
    return true;
  }

  /** A lease's expiry cannot be changed, so another takes its place. */
  async renew(tryLock: (name: string) => Disposable | undefined, signal: AbortSignal): Promise<void> {
    const names = new Set((await this.#leases(undefined, signal)).map(({ labels }) => labels[label.name] ?? ""));
    for (const name of names) {
      using lock = tryLock(name);
      const leases = lock ? await this.#leases(name, signal) : [];
      const newest = leases.at(-1);
      if (!newest || this.#clock.now() - takenAt(newest) < renewAfterMs) continue;
      await this.#replace(leases, newest.labels, await this.#api.leases.listResources(newest.id, signal), signal);
    }
  }

  async #deleteRecord(name: string, signal: AbortSignal): Promise<void> {
    await this.#api.images.delete(name, signal);
    const deadline = systemClock.monotonic() + reportedWithinMs;
    // CRI hears of it through an event.
    while ((await this.#cri.imageStatus(name, signal)) && systemClock.monotonic() < deadline) {
      await pause(systemClock, 20, signal);
    }
  }

  async #replace(earlier: readonly Lease[], labels: Labels, parts: readonly LeaseResource[], signal: AbortSignal) {
    const { leases } = this.#api;
    const now = this.#clock.now();
    const order = Math.max(now, ...earlier.map((lease) => takenAt(lease) + 1));
    const id = `nodeimage.private.${splitDigest(digestOf(labels[label.name] ?? "")).hex.slice(0, 32)}.${order}`;
    await leases.create(id, { ...labels, ...expiresAt(new Date(now + lifeMs)) }, signal);
    for (const part of parts) await leases.addResource(id, part, signal);
    for (const lease of earlier) await leases.delete(lease.id, signal);
  }

  /** Oldest first. A name has two only after a crash. */
  async #leases(name: string | undefined, signal: AbortSignal): Promise<Lease[]> {
    const filter = `labels."${label.name}"${name === undefined ? "" : `=="${name}"`}`;
    const leases = await unless("Unimplemented", this.#api.leases.list([filter], signal));
    return (leases ?? []).sort((a, b) => takenAt(a) - takenAt(b));
  }
}

/** A snapshot holds those below it. */
export function partsOf(blobs: readonly string[], topSnapshot: string | undefined): LeaseResource[] {
  const snapshots = topSnapshot ? [{ type: `snapshots/${snapshotter}`, id: topSnapshot } as const] : [];
  return [...snapshots, ...blobs.map((id) => ({ type: "content", id }) as const)];
}

/** The records that came with `name`, and by which a pod could still run the image: its digests, and its ID. */
function aliasesOf(
  name: string,
  image: { id: string; repoTags: string[]; repoDigests: string[] },
  staying: ReadonlySet<string>,
): string[] {
  const otherTags = image.repoTags.filter((tag) => tag !== name);
  const repository = repositoryOf(name);
  if (otherTags.some((tag) => repositoryOf(tag) === repository)) return [];
  const digests = image.repoDigests.filter((digest) => repositoryOf(digest) === repository && !staying.has(digest));
  const isLast = otherTags.length === 0 && digests.length === image.repoDigests.length;
  return [...(isLast ? [image.id] : []), ...digests.filter((digest) => digest !== name)];
}

function imageOf(labels: Labels): LocalImage {
  const digest = labels[label.digest] ?? "";
  const size = Number(labels[label.size]);
  return { id: labels[label.id] ?? "", digest: isDigest(digest) ? digest : undefined, size, private: true };
}

function takenAt({ id }: Lease): number {
  return Number(id.split(".").at(-1));
}
