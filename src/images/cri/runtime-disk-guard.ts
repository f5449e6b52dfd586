import { diskPressure, diskRoom, type DiskLimit } from "../../oci/disk-limit.ts";
import { exists } from "../../linux/missing.ts";
import { DiskGuard } from "../pipeline/disk-guard.ts";

const watchEveryMs = 250;

/** The disk guard for pulls whose size we never learn: none starts past the limit, and one that reaches it is cancelled. */
export class RuntimeDiskGuard {
  readonly #maxPercent: number;
  #guard: DiskGuard | undefined;

  constructor(maxPercent: number) {
    this.#maxPercent = maxPercent;
  }

  get limit(): DiskLimit | undefined {
    return this.#guard?.limit;
  }

  /** False if this process cannot see the runtime's image file system. */
  async follow(path: string | undefined): Promise<boolean> {
    if (!path || !(await exists(path).catch(() => false))) this.#guard = undefined;
    else if (this.#guard?.limit.path !== path) this.#guard = new DiskGuard({ path, maxPercent: this.#maxPercent });
    return this.#guard !== undefined;
  }

  async run<Result>(
    image: string,
    signal: AbortSignal,
    pull: (signal: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    const guard = this.#guard;
    if (!guard) return pull(signal);
    using claim = guard.admit(image, () => 1);
    const roomAtStart = diskRoom(guard.limit).bytes;
    const full = new AbortController();
    using _watching = setInterval(() => {
      try {
        const { bytes, inodes } = diskRoom(guard.limit);
        if (bytes >= 0 && inodes >= 0) return;
        claim.outgrew(roomAtStart);
        full.abort(diskPressure(guard.limit, "the image does not fit on the disk"));
      } catch (error) {
        full.abort(error);
      }
    }, watchEveryMs);
    return await pull(AbortSignal.any([signal, full.signal]));
  }
}
