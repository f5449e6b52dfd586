// containerd as the pipeline's target: blobs go into its content store, and layers become its snapshots.
import { createReadStream } from "node:fs";
import { chmod, link, rename } from "node:fs/promises";
import { dirname, join } from "node:path";
import { syncDirectory } from "../../linux/durable.ts";
import { errorCode } from "../../linux/errno.ts";
import { exists } from "../../linux/missing.ts";
import { splitDigest, type Digest } from "../../oci/digest.ts";
import { PullError } from "../../oci/pull-error.ts";
import type { Reference } from "../../oci/reference.ts";
import type { Document, Layer } from "../../oci/registry/repository.ts";
import type { ArtifactTarget } from "../pipeline/artifact-tree.ts";
import type { StagedLayer } from "../pipeline/layer-target.ts";
import type { RuntimeDownloads } from "../pipeline/shared-download.ts";
import { hasStatus, unless } from "../runtime/grpc-error.ts";
import type { ContainerdApi } from "./api/containerd-api.ts";
import type { LeaseResource } from "./api/leases.ts";
import type { Mount, Snapshots } from "./api/snapshots.ts";
import { runtimeDownloads } from "./runtime-downloads.ts";
import { snapshotter, type Setup } from "./setup.ts";

/** Our ingests and unfinished snapshots have names of their own, so that they never block the kubelet's pull. */
export const ownPrefix = "nodeimage-";

export class HandOver implements ArtifactTarget {
  readonly keepsBlobs: boolean;
  readonly runtimeDownloads: RuntimeDownloads;
  readonly #api: ContainerdApi;
  readonly #snapshots: Snapshots;
  readonly #lease: string;
  readonly #setup: Setup;
  readonly #reference: Reference;
  readonly #held = new Set<string>();

  constructor(api: ContainerdApi, lease: string, setup: Setup, reference: Reference) {
    this.keepsBlobs = !setup.discardUnpackedLayers;
    this.#api = api.withLease(lease);
    this.#snapshots = this.#api.snapshots(snapshotter);
    this.runtimeDownloads = runtimeDownloads(this.#api.content);
    this.#lease = lease;
    this.#setup = setup;
    this.#reference = reference;
  }

  hasLayer(chainId: Digest, signal: AbortSignal): Promise<boolean> {
    return this.#hold(
      { type: `snapshots/${snapshotter}`, id: chainId },
      () => this.#snapshots.stat(chainId, signal),
      signal,
    );
  }

  async findBlob({ digest }: Layer, signal: AbortSignal): Promise<string | undefined> {
    const has = await this.#hold({ type: "content", id: digest }, () => this.#api.content.info(digest, signal), signal);
    return has && (await exists(this.#blobPath(digest))) ? this.#blobPath(digest) : undefined;
  }

  /**
   * Writing a blob over gRPC costs a second copy and a second hash. But containerd adopts a file that is already in
   * its blob folder, which is how its namespaces share content. So the verified file is linked there first.
   * Where that fails, or containerd collects the file or does not adopt it, the write sends the bytes after all.
   */
  async keepBlob({ digest, size, diffId, placement }: Layer, path: string, signal: AbortSignal): Promise<void> {
    await chmod(path, 0o444);
    try {
      await link(path, this.#blobPath(digest));
      await syncDirectory(dirname(this.#blobPath(digest)));
    } catch (error) {
      if (!["EEXIST", "EXDEV", "ENOENT", "EPERM", "EROFS"].includes(errorCode(error) ?? "")) throw error;
    }
    const labels = { ...sourceLabel(this.#reference), ...(!placement && { "containerd.io/uncompressed": diffId }) };
    const source = (start: number) => createReadStream(path, { start, highWaterMark: 1 << 20 });
    await this.#api.content.write({ ref: ownPrefix + digest, digest, size, labels, source }, signal);
  }

  /** With these, containerd's own pull needs no manifest GET, which is what registries count. */
  async keepDocument({ digest, size, bytes }: Document, signal: AbortSignal): Promise<void> {
    const ref = `${this.#lease}-${digest}`;
    await this.#api.content.write({ ref, digest, size, source: (start) => [bytes.subarray(start)] }, signal);
  }

  async commitLayer(staged: StagedLayer, signal: AbortSignal): Promise<void> {
    const { chainId, parents, notes } = staged;
    if (notes.unlikeContainerd)
      throw new PullError("UnsupportedImage", `a layer is unusual: ${notes.unlikeContainerd}`);
    const key = ownPrefix + chainId;
    const labels = { "containerd.io/snapshot.ref": chainId };
    const prepare = () => this.#snapshots.prepare({ key, parent: parents[0], labels }, signal);

    let mounts = await unless("AlreadyExists", prepare());
    if (!mounts) {
      // Either the kubelet's pull has committed this layer meanwhile, or a pull that died left the key.
      await this.#snapshots.remove(key, signal);
      if (await this.hasLayer(chainId, signal)) return;
      mounts = await prepare();
    }
    try {
      const { upper, lower } = directoriesOf(mounts);
      await staged.inheritFrom(lower);
      await rename(join(staged.directory, "fs"), upper);
      await syncDirectory(dirname(upper));
      await this.#snapshots.commit({ key, name: chainId, labels }, signal);
    } catch (error) {
      // If containerd is away, the next attempt or the sweep removes it.
      await this.#snapshots.remove(key, AbortSignal.timeout(5000)).catch(() => undefined);
      if (errorCode(error) === "EXDEV")
        throw new PullError("UnsupportedImage", "its snapshots are on a file system of their own");
      if (!hasStatus(error, "AlreadyExists") || !(await this.hasLayer(chainId, signal))) throw error;
    }
  }

  async layerDirectory(chainId: Digest, signal: AbortSignal): Promise<string> {
    const key = `${this.#lease}-view`;
    await this.#snapshots.remove(key, signal);
    const mounts = await this.#snapshots.view({ key, parent: chainId }, signal);
    await this.#snapshots.remove(key, signal);
    return directoriesOf(mounts).upper;
  }

  /** True if the resource is there and our lease now holds it. It can be collected until then, hence the second look. */
  async #hold(resource: LeaseResource, find: () => Promise<unknown>, signal: AbortSignal): Promise<boolean> {
    const key = `${resource.type} ${resource.id}`;
    if (this.#held.has(key)) return true;
    if (!(await find())) return false;
    await this.#api.leases.addResource(this.#lease, resource, signal);
    if (await find()) this.#held.add(key);
    return this.#held.has(key);
  }

  #blobPath(digest: Digest): string {
    const { algorithm, hex } = splitDigest(digest);
    return join(this.#setup.blobDir, algorithm, hex);
  }
}

/** Peer mirrors find blobs by this label. */
export function sourceLabel({ host, path }: Reference): Record<string, string> {
  return { [`containerd.io/distribution.source.${new URL(`https://${host}`).hostname}`]: path };
}

/** A first layer is a bind mount, and any other an overlay. */
function directoriesOf([mount, ...others]: readonly Mount[]): { upper: string; lower: string[] } {
  const option = (name: string) => mount?.options.find((each) => each.startsWith(`${name}=`))?.slice(name.length + 1);
  const [upper, lower] = mount?.type === "bind" ? [mount.source, undefined] : [option("upperdir"), option("lowerdir")];
  // With userxattr, overlayfs marks opaque directories in another way.
  if (!upper || others.length > 0 || mount?.options.includes("userxattr")) {
    throw new PullError(
      "UnsupportedImage",
      `the fast path does not know its mounts (${mount?.type} ${mount?.options.join()})`,
    );
  }
  return { upper, lower: lower?.split(":") ?? [] };
}
