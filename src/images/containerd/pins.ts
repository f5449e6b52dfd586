// Pins are labels in containerd's own records, since CRI can report a pin but cannot set one.
import { basename } from "node:path";
import { buffer } from "node:stream/consumers";
import { isDigest } from "../../oci/digest.ts";
import { diskRoom } from "../../oci/disk-limit.ts";
import { exists } from "../../linux/missing.ts";
import { pause, systemClock } from "../../time/clock.ts";
import type { Pins } from "../store.ts";
import { CriClient } from "../cri/client.ts";
import { chainOfConfig } from "../image-config.ts";
import type { Connection } from "../runtime/connection.ts";
import { unless } from "../runtime/grpc-error.ts";
import { ContainerdApi } from "./api/containerd-api.ts";

const pinLabel = "io.cri-containerd.pinned";
/** Written together with the pin, so that ours can be told from others' with no record of our own. */
const ownLabel = "nodeimage.dev/pinned";
/** For a snapshotter that does not say what its layers take. */
const assumedExpansion = 3;
const reportedWithinMs = 2000;

/** A pin goes on the record of the image's ID, since a later pull replaces the labels of a tag's. */
export class ContainerdPins implements Pins {
  readonly #api: ContainerdApi;
  readonly #cri: CriClient;

  constructor(connection: Connection) {
    this.#api = new ContainerdApi(connection);
    this.#cri = new CriClient(connection);
  }

  async own(signal: AbortSignal): Promise<string[]> {
    const filter = `labels."${ownLabel}",labels."${pinLabel}"==pinned`;
    const records = await unless("Unimplemented", this.#api.images.list([filter], signal));
    return records?.map(({ name }) => name) ?? [];
  }

  async add(id: string, signal: AbortSignal): Promise<void> {
    if ((await this.#api.images.get(id, signal))?.labels[pinLabel] === "pinned") return;
    await this.#label(id, true, signal);
  }

  release(id: string, signal: AbortSignal): Promise<void> {
    return this.#label(id, false, signal);
  }

  async capacity(signal: AbortSignal): Promise<{ bytes: number } | { why: string }> {
    const { runtimeName } = await this.#cri.version(signal);
    if (runtimeName !== "containerd") return { why: `${runtimeName} takes pins only from its own config` };
    const path = await this.#snapshotDir(signal);
    if (await exists(path).catch(() => false)) return { bytes: diskRoom({ path, maxPercent: 100 }).capacity };
    return { why: `the size of the disk is unknown. Mount ${path} into the daemon at the same path` };
  }

  async footprint(id: string, signal: AbortSignal): Promise<Map<string, number>> {
    const compressed = (await this.#cri.imageStatus(id, signal))?.size ?? 0;
    const snapshots = this.#api.snapshots(basename(await this.#snapshotDir(signal)).replace(/^.*\.v1\./, ""));
    const config = isDigest(id) && (await unless("NotFound", buffer(this.#api.content.read(id, signal))));
    const estimate = new Map([[id, compressed * (1 + assumedExpansion)]]);
    if (!config) return estimate;
    const parts = new Map([[id, compressed]]);
    for (const chainId of chainOfConfig(config)) {
      const bytes = await unless("InvalidArgument", snapshots.usage(chainId, signal));
      if (bytes === undefined) return estimate;
      parts.set(chainId, bytes);
    }
    return parts;
  }

  /** CRI hears of a label through an event. It may never agree: it can be too old, or know of another's pin. */
  async #label(id: string, pinned: boolean, signal: AbortSignal): Promise<void> {
    const labels = { [pinLabel]: pinned ? "pinned" : "", [ownLabel]: pinned ? "true" : "" };
    if (!(await unless("NotFound", this.#api.images.updateLabels(id, labels, signal)))) return;
    const deadline = systemClock.monotonic() + reportedWithinMs;
    while ((await this.#cri.imageStatus(id, signal))?.pinned === !pinned && systemClock.monotonic() < deadline) {
      await pause(systemClock, 20, signal);
    }
  }

  async #snapshotDir(signal: AbortSignal): Promise<string> {
    return (await this.#cri.imageFsInfo(signal))[0]?.mountPoint ?? "";
  }
}
