import { existsSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { diskRoom, totalSpace, type DiskLimit, type DiskRoom, type Space } from "../../oci/disk-limit.ts";
import { PullError } from "../../oci/pull-error.ts";
import { formatBytes } from "../../telemetry/format.ts";
import type { Part } from "../store.ts";
import { LayerSizes } from "./layer-sizes.ts";

/** What a pull has yet to write. */
export interface Needs {
  /** Where it downloads and unpacks. */
  readonly work: Space;
  /** Of the blobs that the store has yet to take. They are copied if it keeps them on another file system. */
  readonly blobBytes: number;
}

export function totalNeeds(all: readonly Needs[]): Needs {
  const blobBytes = all.reduce((total, each) => total + each.blobBytes, 0);
  return { work: totalSpace(all.map(({ work }) => work)), blobBytes };
}

export interface Demand {
  /** Asked again whenever another pull wants in. */
  needs(): Needs;
  /** The image's parts, as in a `Footprint`. Removing another image frees none of them. */
  readonly parts: readonly string[];
}

/** A file system that pulls write to. */
export interface Volume extends DiskLimit {
  /** Of the store's images. */
  readonly holds: readonly Part["kind"][];
}

/** How much more must be free on a volume. */
export interface Shortfall extends Space {
  readonly holds: Volume["holds"];
}

export interface Shortage {
  /** Measures afresh. Empty once the pull fits. */
  shortfalls(): Shortfall[];
  /** The parts that pulls hold. */
  readonly held: ReadonlySet<string>;
}

/** The pull does not fit now. */
export class NoRoom extends PullError {
  readonly shortage: Shortage;
  readonly #facts: string;

  constructor(facts: string, shortage: Shortage, advice = "Free that much") {
    super("DiskPressure", `${facts}. ${advice}, or raise --max-disk-percent`);
    this.shortage = shortage;
    this.#facts = facts;
  }

  withAdvice(advice: string): NoRoom {
    return new NoRoom(this.#facts, this.shortage, advice);
  }
}

/**
 * Admits a pull only if it fits beside those in flight. An image does not say how large it unpacks, so at first this
 * goes by the least that it can need. The writers stop at the limit, and `layerSizes` then learns the true size.
 */
export class DiskGuard {
  readonly limit: DiskLimit;
  readonly layerSizes = new LayerSizes();
  readonly #contentDir: string | undefined;
  readonly #room: (limit: DiskLimit) => DiskRoom;
  readonly #inFlight = new Set<Demand>();

  /** `contentDir` is where the store keeps blobs, if that may be another file system than the limit's. */
  constructor(limit: DiskLimit, contentDir?: string, room = diskRoom) {
    this.limit = limit;
    this.#contentDir = contentDir;
    this.#room = room;
  }

  get volumes(): Volume[] {
    const device = (path: string) => statSync(path, { throwIfNoEntry: false })?.dev;
    // containerd makes the folder with its first blob.
    const path = this.#contentDir && (existsSync(this.#contentDir) ? this.#contentDir : dirname(this.#contentDir));
    if (!path || [undefined, device(this.limit.path)].includes(device(path))) {
      return [{ ...this.limit, holds: ["layer", "blob"] }];
    }
    return [
      { ...this.limit, holds: ["layer"] },
      { ...this.limit, path, holds: ["blob"] },
    ];
  }

  /** Claims the disk until the result is disposed. Throws `NoRoom`. */
  admit(demand: Demand): Disposable {
    this.assertFits(demand);
    this.#inFlight.add(demand);
    return { [Symbol.dispose]: () => this.#inFlight.delete(demand) };
  }

  /** `apart` looks only at a file system that holds nothing but blobs, where no writer of ours watches the limit. */
  assertFits(demand: Demand, { apart = false } = {}): void {
    const first = this.#lacking(demand).find(({ volume }) => !apart || !volume.holds.includes("layer"));
    if (!first) return;
    const { volume, room, own, others, short } = first;
    const amount = ({ bytes, inodes }: Space) => (short.bytes > 0 ? formatBytes(bytes) : `${Math.ceil(inodes)} inodes`);
    const state = short.bytes > 0 ? `is ${Math.round(room.usedPercent)}% full` : "has too few inodes";
    const facts = [
      own.bytes > 1 ? `the image needs at least ${amount(own)}` : "the image's size is not known",
      ...(others.bytes > 0 ? [`other pulls need ${amount(others)}`] : []),
      `and ${volume.path} ${state}: ${amount(short)} short under the limit of ${volume.maxPercent}%`,
    ];
    throw new NoRoom(facts.join(", "), {
      shortfalls: () => this.#lacking(demand).map((each) => ({ ...each.short, holds: each.volume.holds })),
      held: new Set([demand, ...this.#inFlight].flatMap(({ parts }) => parts)),
    });
  }

  #lacking(demand: Demand) {
    const rivals = [...this.#inFlight].filter((other) => other !== demand);
    return this.volumes.flatMap((volume) => {
      const on = ({ work, blobBytes }: Needs) =>
        volume.holds.includes("layer") ? work : { bytes: blobBytes, inodes: Math.min(blobBytes, 1) };
      const [own, others] = [on(demand.needs()), totalSpace(rivals.map((other) => on(other.needs())))];
      const room = this.#room(volume);
      const lacks = (of: keyof Space) => Math.max(0, Math.ceil(own[of] + others[of] - room[of]));
      const short = { bytes: lacks("bytes"), inodes: lacks("inodes") };
      const writesHere = volume.holds.includes("layer") || own.bytes > 0;
      return writesHere && short.bytes + short.inodes > 0 ? { volume, room, own, others, short } : [];
    });
  }
}
