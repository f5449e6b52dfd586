// Pins are labels in containerd's own records, since CRI can report a pin but cannot set one.
import { exists } from "../../linux/missing.ts";
import { diskRoom } from "../../oci/disk-limit.ts";
import { pause, systemClock } from "../../time/clock.ts";
import { CriClient } from "../cri/client.ts";
import type { Connection } from "../runtime/connection.ts";
import { unless } from "../runtime/grpc-error.ts";
import type { Pins } from "../store.ts";
import { ContainerdApi } from "./api/containerd-api.ts";

const pinLabel = "io.cri-containerd.pinned";
/** Written together with the pin, so that ours can be told from others' with no record of our own. */
const ownLabel = "nodeimage.dev/pinned";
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
