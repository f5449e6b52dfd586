// The kubelet's clean-up cannot see a private image, so the daemon does that work for them.
import type { Destination, Footprint, ListedImage, Part, PrivateImage, PrivateImages } from "../../images/store.ts";
import { diskRoom, type DiskLimit } from "../../oci/disk-limit.ts";
import { PullError } from "../../oci/pull-error.ts";
import type { RecordEvent } from "../shell.ts";
import type { Wanted } from "./claims.ts";
import type { Footprints } from "./footprints.ts";
import type { BudgetClaims, Pinner } from "./pinner.ts";

/** Pulls stop at --max-disk-percent, 80 by default, and the kubelet evicts pods from 85. This lies between. */
const giveUpAbovePercent = 3;

export interface PrivateRetentionOptions {
  readonly images: PrivateImages;
  readonly store: Pick<Destination, "volumes" | "inUse" | "blobs">;
  readonly pinner: Pinner;
  readonly footprints: Footprints;
  readonly recordEvent: RecordEvent;
}

/** Calls must not overlap. */
export class PrivateRetention {
  readonly #options: PrivateRetentionOptions;
  /** As of the last survey, oldest first. */
  #wanted: PrivateImage[] = [];
  #unwanted: PrivateImage[] = [];
  /** By name: images that were pulled and did not fit the budget, so that they are not fetched again in vain. */
  readonly #overBudget = new Map<string, { footprint: Footprint; digest: string | undefined }>();

  constructor(options: PrivateRetentionOptions) {
    this.#options = options;
  }

  get isEmpty(): boolean {
    return this.#wanted.length + this.#unwanted.length === 0;
  }

  /** Of the names that are needed. */
  has(name: string): boolean {
    return this.#wanted.some((image) => image.name === name);
  }

  /** Lets go of an image whose name a pod has moved on, and of one that is not needed here and that the kubelet knows. */
  async survey(needed: ReadonlySet<string>, signal: AbortSignal): Promise<void> {
    const { images } = this.#options;
    const all = (await images.list(signal)).sort((a, b) => a.since - b.since);
    const ended = all.filter(({ name, record }) => record === "other" || (record === "same" && !needed.has(name)));
    for (const { name } of ended) await images.release(name, signal);
    const kept = all.filter((image) => !ended.includes(image));
    this.#wanted = kept.filter(({ name }) => needed.has(name));
    this.#unwanted = kept.filter(({ name }) => !needed.has(name));
  }

  budgetClaims(listed: readonly ListedImage[]): Omit<BudgetClaims, "pins"> {
    const hidden = new Set(
      [...this.#wanted, ...this.#unwanted].filter(({ record }) => record === "none").map(({ name }) => name),
    );
    const unrecorded = listed.filter(({ names }) => names.length > 0 && names.every((name) => hidden.has(name)));
    return {
      wanted: this.#wanted.map(({ id }) => id),
      unwanted: this.#unwanted.map(({ id }) => id).reverse(),
      unrecorded: new Set(unrecorded.map(({ id }) => id)),
    };
  }

  /** Gives up the images that the budget has refused. True if there was one. */
  async enforceBudget(refused: ReadonlyMap<string, string>, wanted: Wanted, signal: AbortSignal): Promise<boolean> {
    for (const name of this.#overBudget.keys()) if (!wanted.has(name)) this.#overBudget.delete(name);
    const over = [...this.#wanted, ...this.#unwanted].filter(({ id }) => refused.has(id));
    const footprints = await this.#options.footprints.of(
      over.map(({ id }) => id),
      signal,
    );
    for (const image of over) {
      const footprint = footprints.get(image.id);
      if (wanted.has(image.name) && footprint) this.#overBudget.set(image.name, { footprint, digest: image.digest });
      await this.#giveUp(image, refused.get(image.id) ?? "", signal);
    }
    return over.length > 0;
  }

  /** Rejects if the image of this name is known not to fit the budget, and the name still points at that one. */
  async assertFits(name: string, digestNow: () => Promise<string | undefined>): Promise<void> {
    const known = this.#overBudget.get(name);
    const refusal = known && this.#options.pinner.refusalOf(known.footprint);
    if (refusal && known.digest === (await digestNow())) {
      throw new PullError("DiskPressure", `a private image counts as pinned: ${refusal}`);
    }
    this.#overBudget.delete(name);
  }

  /** Gives up images while the disk is nearly full: the unwanted first, then by priority. True if any went. */
  async relieve(pinned: ReadonlySet<string>, wanted: Wanted, signal: AbortSignal): Promise<boolean> {
    const { store, footprints } = this.#options;
    let crowded = await this.#onNearlyFullVolumes(signal);
    if (crowded.length === 0) return false;
    // What is kept only for other nodes goes first. The next call sees whether that was enough.
    if (await (await store.blobs?.(signal))?.kept?.release("all", signal)) return false;
    const inUse = await store.inUse(signal);
    const priority = ({ name }: PrivateImage) => wanted.get(name)?.settings.priority ?? 0;
    const order = [...this.#unwanted, ...this.#wanted.toSorted((a, b) => priority(a) - priority(b))];
    const free = order.filter(({ id }) => !pinned.has(id) && !inUse.has(id));
    let gaveUp = false;
    for (const image of free) {
      const [footprint] = (await footprints.of([image.id], signal)).values();
      if (!footprint?.values().some(({ kind }) => crowded.includes(kind))) continue;
      await this.#giveUp(image, "the disk is nearly full; set pin: true to keep it", signal);
      gaveUp = true;
      crowded = await this.#onNearlyFullVolumes(signal);
    }
    return gaveUp;
  }

  async #onNearlyFullVolumes(signal: AbortSignal): Promise<Part["kind"][]> {
    return ((await this.#options.store.volumes?.(signal)) ?? []).filter(isNearlyFull).flatMap(({ holds }) => holds);
  }

  async #giveUp(image: PrivateImage, why: string, signal: AbortSignal): Promise<void> {
    await this.#options.images.release(image.name, signal);
    this.#wanted = this.#wanted.filter((each) => each !== image);
    this.#unwanted = this.#unwanted.filter((each) => each !== image);
    this.#options.recordEvent("Normal", "GaveUpImage", `gave up the private image ${image.name}: ${why}`);
  }
}

function isNearlyFull(limit: DiskLimit): boolean {
  if (limit.maxPercent === 100) return false;
  const maxPercent = Math.min(limit.maxPercent + giveUpAbovePercent, (limit.maxPercent + 100) / 2);
  const { bytes, inodes } = diskRoom({ ...limit, maxPercent });
  return bytes < 0 || inodes < 0;
}
