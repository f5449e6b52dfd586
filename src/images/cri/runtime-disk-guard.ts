import { exists } from "../../linux/missing.ts";
import { diskRoom, noSpace, totalSpace, type DiskLimit, type Space } from "../../oci/disk-limit.ts";
import { pause, systemClock } from "../../time/clock.ts";
import { DiskGuard, type Demand, type Needs, type Volume } from "../pipeline/disk-guard.ts";
import { withRoom, type MakeRoom } from "../pipeline/with-room.ts";

const watchEveryMs = 250;
/** A pull that was cancelled needs more than it had written. */
const margin = 1.25;
const maxRemembered = 1024;

const anything: Needs = { work: { bytes: 1, inodes: 1 }, blobBytes: 1 };

/**
 * The disk guard for pulls whose size we never learn. None starts past the limit. When one reaches it, room is made,
 * or else the pull is cancelled.
 */
export class RuntimeDiskGuard {
  readonly #maxPercent: number;
  /** By image name. */
  readonly #knownNeeds = new Map<string, Needs>();
  #guard: DiskGuard | undefined;

  constructor(maxPercent: number) {
    this.#maxPercent = maxPercent;
  }

  get limit(): DiskLimit | undefined {
    return this.#guard?.limit;
  }

  get volumes(): Volume[] {
    return this.#guard?.volumes ?? [];
  }

  /** There is no limit if this process cannot see the runtime's image file system. */
  async follow(path: string | undefined, contentDir: () => Promise<string | undefined>): Promise<void> {
    if (!path || !(await exists(path).catch(() => false))) {
      this.#guard = undefined;
    } else if (this.#guard?.limit.path !== path) {
      this.#guard = new DiskGuard({ path, maxPercent: this.#maxPercent }, await contentDir());
    }
  }

  async run<Result>(
    image: string,
    makeRoom: MakeRoom | undefined,
    signal: AbortSignal,
    pull: (signal: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    const guard = this.#guard;
    if (!guard) return pull(signal);
    let needs = this.#knownNeeds.get(image) ?? anything;
    const demand: Demand = { needs: () => needs, parts: [] };
    using _claim = await withRoom(() => guard.admit(demand), makeRoom, signal);
    // What it writes from here on shows on the disk.
    needs = anything;

    const [full, done] = [new AbortController(), new AbortController()];
    const growth = new Growth(guard.volumes);
    const watch = async (stop: AbortSignal) => {
      for (; !stop.aborted; await pause(systemClock, watchEveryMs, stop)) {
        growth.sample();
        await withRoom(() => guard.assertFits(demand), makeRoom, stop);
      }
    };
    const watching = watch(done.signal).catch((error: unknown) => full.abort(error));
    try {
      const result = await pull(AbortSignal.any([signal, full.signal]));
      this.#knownNeeds.delete(image);
      return result;
    } catch (error) {
      if (full.signal.aborted) this.#remember(image, growth.needs());
      throw error;
    } finally {
      done.abort();
      await watching;
    }
  }

  #remember(image: string, needs: Needs): void {
    this.#knownNeeds.set(image, needs);
    const [oldest = image] = this.#knownNeeds.keys();
    if (this.#knownNeeds.size > maxRemembered) this.#knownNeeds.delete(oldest);
  }
}

/** Adds up what the volumes gain, whatever is freed in between. */
class Growth {
  readonly #volumes: { volume: Volume; room: Space; gained: Space }[];

  constructor(volumes: readonly Volume[]) {
    this.#volumes = volumes.map((volume) => ({ volume, room: diskRoom(volume), gained: noSpace }));
  }

  sample(): void {
    for (const each of this.#volumes) {
      const room = diskRoom(each.volume);
      const taken = (of: keyof Space) => (room[of] < each.room[of] ? margin * (each.room[of] - room[of]) : 0);
      each.gained = totalSpace([each.gained, { bytes: taken("bytes"), inodes: taken("inodes") }]);
      each.room = room;
    }
  }

  needs(): Needs {
    const [work, content] = this.#volumes.map(({ gained }) => totalSpace([gained, anything.work]));
    return { work: work ?? anything.work, blobBytes: content?.bytes ?? 1 };
  }
}
