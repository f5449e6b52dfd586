import { diskPressure, diskRoom, type DiskLimit, type DiskRoom } from "../../oci/disk-limit.ts";
import { formatBytes } from "../../telemetry/format.ts";

/** One pull's claim on the disk. */
export interface DiskClaim extends Disposable {
  /** The pull met the limit after writing `bytes`, so it needs more than that. */
  outgrew(bytes: number): void;
}

/**
 * Admits a pull only if it fits beside those in flight. An image does not say how large it unpacks, so this goes by
 * the least that it can need. The writers stop at the limit, and what they learn keeps the next try from starting in vain.
 */
export class DiskGuard {
  readonly limit: DiskLimit;
  readonly #room: (limit: DiskLimit) => DiskRoom;
  readonly #inFlight = new Set<() => number>();
  readonly #knownNeeds = new Map<string, number>();

  constructor(limit: DiskLimit, room = diskRoom) {
    this.limit = limit;
    this.#room = room;
  }

  /** `stillNeeds` is asked again whenever another pull wants in. Throws `DiskPressure` if there is no room. */
  admit(image: string, stillNeeds: () => number): DiskClaim {
    const needs = Math.max(stillNeeds(), this.#knownNeeds.get(image) ?? 0);
    const room = this.#room(this.limit);
    const promised = [...this.#inFlight].reduce((total, other) => total + other(), 0);
    if (needs > room.bytes - promised) {
      const others = promised > 0 ? `, and other pulls need ${formatBytes(promised)}` : "";
      const full = `the disk is ${Math.round(room.usedPercent)}% full`;
      throw diskPressure(this.limit, `the image needs at least ${formatBytes(needs)}, but ${full}${others}`);
    }
    if (room.inodes <= 0) throw diskPressure(this.limit, "the disk has too few inodes left");

    const surplus = needs - stillNeeds();
    const claim = () => stillNeeds() + surplus;
    this.#knownNeeds.delete(image);
    this.#inFlight.add(claim);
    return {
      outgrew: (bytes) => this.#knownNeeds.set(image, Math.max(needs, 1.25 * bytes)),
      [Symbol.dispose]: () => this.#inFlight.delete(claim),
    };
  }
}
