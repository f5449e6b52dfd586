// Removes images that nothing wants, so that a pull fits. room.ts decides, and this acts.
import type { NoRoom } from "../../images/pipeline/disk-guard.ts";
import type { ImageStore, ListedImage } from "../../images/store.ts";
import { formatBytes } from "../../telemetry/format.ts";
import type { Logger } from "../../telemetry/logger.ts";
import { pause, type Clock } from "../../time/clock.ts";
import type { RecordEvent } from "../shell.ts";
import { noteBrought, ownImages, type Brought } from "./brought.ts";
import type { Claim } from "./claims.ts";
import type { Footprints } from "./footprints.ts";
import { freedBy, isEnough, planRoom, type Disk } from "./room.ts";

/** Which images may go: those that we brought, also those that the kubelet's clean-up would take, or none. */
export const roomPolicies = ["own", "unused", "none"] as const;
export type RoomPolicy = (typeof roomPolicies)[number];

/** The kubelet's default imageMinimumGCAge: a pod's new image may have no container yet. */
const minimumAgeMs = 2 * 60_000;
/** XFS frees a file's blocks a moment after it is removed. */
const freedWithinMs = 2000;

export interface RoomMakerOptions {
  readonly makeRoom: RoomPolicy;
  readonly store: ImageStore;
  readonly footprints: Footprints;
  readonly recordEvent: RecordEvent;
  readonly clock: Clock;
  readonly log: Logger;
}

/** Calls must not overlap. */
export class RoomMaker {
  readonly #options: RoomMakerOptions;
  #brought: readonly Brought[];
  /** By image ID. As for the kubelet, those of the first list are old. */
  #firstSeen: ReadonlyMap<string, number> | undefined;

  constructor(options: RoomMakerOptions, brought: readonly Brought[], claims: readonly Claim[]) {
    this.#options = options;
    this.#brought = noteBrought(brought, claims);
  }

  get brought(): readonly Brought[] {
    return this.#brought;
  }

  follow(claims: readonly Claim[], images: readonly ListedImage[]): void {
    const known = this.#firstSeen;
    const now = known ? this.#options.clock.monotonic() : -Infinity;
    const present = new Map(images.map(({ id }) => [id, known?.get(id) ?? now]));
    this.#firstSeen = present;
    this.#brought = noteBrought(this.#brought, claims).filter(({ id }) => present.has(id));
  }

  /** See `MakeRoom`. `isNeeded` tells the names that entries want. True if images went, or with `dryRun` would go. */
  async makeRoom(refusal: NoRoom, isNeeded: (name: string) => boolean, dryRun: boolean, signal: AbortSignal) {
    const { store, footprints, makeRoom, clock, log, recordEvent } = this.#options;
    const { shortage } = refusal;
    const images = await store.list(signal);
    const candidates = await this.#candidates(images, isNeeded, signal);
    const measured = candidates.unused.length > 0 ? images.map(({ id }) => id) : [];
    const disk = { ...shortage, footprints: await footprints.of(measured, signal), shortfalls: shortage.shortfalls() };
    if (disk.shortfalls.length === 0) return false;

    let removed = false;
    const going = planRoom(candidates[makeRoom], disk);
    if (dryRun && going.length > 0) return true;
    for (const { id, names } of going.flatMap((each) => images.filter((image) => image.id === each))) {
      // An edit or a container may have come meanwhile.
      if (names.some(isNeeded) || !(await store.remove({ id, names, whole: true }, signal))) break;
      removed = true;
      log.info({ id, names }, "removed an image to make room");
      const mayName = !this.#brought.some((image) => image.id === id && image.ofTenants);
      recordEvent("Normal", "MadeRoom", `removed ${(mayName && names[0]) || id} to make room for a pull`);
    }
    if (!removed) throw refusal.withAdvice(adviceFor(makeRoom, candidates, disk));
    const deadline = clock.monotonic() + freedWithinMs;
    while (shortage.shortfalls().length > 0 && clock.monotonic() < deadline && !signal.aborted) {
      await pause(clock, 100, signal);
    }
    return true;
  }

  /** The IDs that each policy may remove, in the order in which they go. */
  async #candidates(images: readonly ListedImage[], isNeeded: (name: string) => boolean, signal: AbortSignal) {
    const { store, clock } = this.#options;
    const inUse = await store.inUse(signal);
    const idle = images.filter(({ id, names, pinned }) => !pinned && !inUse.has(id) && !names.some(isNeeded));
    const own = ownImages(this.#brought, idle).map(({ id }) => id);
    const isOld = (id: string) => clock.monotonic() - (this.#firstSeen?.get(id) ?? Infinity) >= minimumAgeMs;
    const others = idle.map(({ id }) => id).filter((id) => !own.includes(id) && isOld(id));
    const arrivals = others.length > 1 ? await store.arrivals?.(signal) : undefined;
    others.sort((a, b) => (arrivals?.get(a) ?? 0) - (arrivals?.get(b) ?? 0));
    return { none: [], own, unused: [...own, ...others] };
  }
}

function adviceFor(policy: RoomPolicy, candidates: Record<RoomPolicy, string[]>, disk: Disk): string {
  const [shortfall] = disk.shortfalls;
  const helps = (["own", "unused"] as const).find((each) => isEnough(candidates[each], disk));
  if (!shortfall || helps === policy || (helps && policy === "unused")) return "Free that much";
  const { bytes, inodes } = freedBy(candidates[helps ?? "unused"], disk, shortfall);
  const freed = shortfall.bytes > 0 ? formatBytes(bytes) : `${inodes} inodes`;
  if (helps) return `Unused images hold ${freed}: set --make-room=${helps}`;
  return `Unused images hold only ${freed}: remove entries, pins or other files`;
}
