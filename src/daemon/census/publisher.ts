// Keeps the node's NodeInventory true, with no write while nothing changes.
import { isDeepStrictEqual } from "node:util";
import {
  nodeImageKind,
  nodeInventoryKind,
  type DiskUse,
  type NodeImage,
  type NodeInventory,
  type NodeInventoryStatus,
} from "../../api/v1alpha1/index.ts";
import { entriesOf, hasMore } from "../../entries/entry.ts";
import { ignoreConflict } from "../../kube/api-error.ts";
import { Cache } from "../../kube/cache.ts";
import { ownerReference } from "../../kube/resource.ts";
import { runTogether, type Runnable } from "../../reconcile/run-together.ts";
import { pause } from "../../time/clock.ts";
import { oneAtATime } from "../../time/one-at-a-time.ts";
import { ProblemLog } from "../problem-log.ts";
import type { ShellHooks, ShellOptions } from "../shell.ts";
import { fullBudget, inventoryShare, spend, waitMs } from "../write-budget.ts";

export interface PublisherOptions
  extends Pick<ShellOptions, "nodeName" | "client" | "log" | "metrics" | "clock">, Pick<ShellHooks, "onOtherWrite"> {
  readonly look: (signal: AbortSignal) => Promise<NodeInventoryStatus>;
  readonly isPulling: () => boolean;
}

const tickMs = 500;
/** A node that pulls fifty images writes its inventory a few times, and not fifty. */
const whilePullingMs = 60_000;

export class InventoryPublisher implements Runnable {
  readonly #options: PublisherOptions;
  readonly #cache: Cache<NodeInventory>;
  readonly #problems: ProblemLog;
  readonly #stopping = new AbortController();
  readonly #refresh = oneAtATime(() => this.#lookAndWrite());
  #owner: NodeImage | undefined;
  #truth: NodeInventoryStatus | undefined;
  #budget = fullBudget;
  /** While pulls run, the next look waits until then. */
  #dueAt = -Infinity;
  #stale = false;
  #urgent = false;

  constructor(options: PublisherOptions) {
    const { client, nodeName, log, metrics, clock } = options;
    this.#options = options;
    this.#cache = new Cache(client, nodeInventoryKind, { fieldSelector: `metadata.name=${nodeName}`, log, clock });
    this.#problems = new ProblemLog(log);
    const show = (field: keyof DiskUse) => (gauge: { set(value: number): void; remove(): void }) =>
      this.#truth ? gauge.set(this.#truth[field] ?? 0) : gauge.remove();
    metrics.gauge(
      { name: "nodeimage_image_disk_bytes", help: "What our images take on the disk." },
      show("imageBytes"),
    );
    metrics.gauge(
      { name: "nodeimage_pinned_bytes", help: "What our pinned and private images take." },
      show("pinnedBytes"),
    );
    metrics.gauge(
      { name: "nodeimage_pin_budget_bytes", help: "What pinned and private images may take." },
      show("pinBudgetBytes"),
    );
  }

  /** The inventory is collected with its NodeImage, and there is none without one. */
  follow(nodeImage: NodeImage | undefined): void {
    // Once an entry has gone, only the inventory tells of its image.
    if (hasMore(entriesOf(this.#owner?.spec), entriesOf(nodeImage?.spec))) this.#dueAt = -Infinity;
    this.#owner = nodeImage;
  }

  /** The node's images may have changed. */
  invalidate(): void {
    this.#stale = true;
  }

  /** Looks and writes now, whatever the budget. Never rejects. */
  flush(): Promise<void> {
    this.#urgent = true;
    return this.#refresh();
  }

  async run(signal: AbortSignal): Promise<void> {
    const { clock, isPulling } = this.#options;
    signal.addEventListener("abort", () => this.#stopping.abort());
    const publish = async (stop: AbortSignal) => {
      await this.#cache.whenSynced(stop);
      for (; !stop.aborted; await pause(clock, tickMs, stop)) {
        if (this.#stale && (!isPulling() || clock.monotonic() > this.#dueAt)) await this.#refresh();
      }
    };
    await runTogether([this.#cache, { run: publish }], signal);
  }

  /** What fails, or is over the budget, is left to the next look. */
  async #lookAndWrite(): Promise<void> {
    const { signal } = this.#stopping;
    const urgent = this.#urgent;
    this.#urgent = this.#stale = false;
    this.#dueAt = this.#options.clock.monotonic() + whilePullingMs;
    const truth = await this.#problems.attempt("cannot take stock of the images", this.#options.look(signal), signal);
    if (!truth) return;
    this.#truth = truth;
    const writing = this.#write(truth, urgent, signal).catch(ignoreConflict);
    await this.#problems.attempt("cannot write the node's inventory", writing, signal);
  }

  async #write(status: NodeInventoryStatus, urgent: boolean, signal: AbortSignal): Promise<void> {
    const { client, nodeName: name, clock, onOtherWrite } = this.#options;
    const stored = this.#cache.get(name);
    if (!this.#owner || !this.#cache.synced || isDeepStrictEqual(stored?.status, status)) return;
    const size = JSON.stringify(status).length;
    const wait = urgent ? 0 : waitMs(this.#budget, size, clock.monotonic(), inventoryShare);
    if (wait > 0) {
      if (wait <= inventoryShare.intervalMs) [this.#stale, this.#dueAt] = [true, -Infinity];
      return;
    }
    const ownerReferences = [ownerReference(nodeImageKind, this.#owner)];
    const { metadata } =
      stored ?? (await client.create(nodeInventoryKind, { metadata: { name, ownerReferences } }, { signal }));
    const options = { subresource: "status", signal };
    this.#cache.remember(await client.replace(nodeInventoryKind, { metadata, status }, options));
    this.#budget = spend(this.#budget, size, clock.monotonic(), inventoryShare);
    onOtherWrite(size);
  }
}
