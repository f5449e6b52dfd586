// Keeps one namespace's images on the node within its ImageCachePolicy's maxBytesPerNode.
import type { MergedSettings } from "../entries/wanted.ts";
import { PullError } from "../oci/pull-error.ts";
import { formatBytes } from "../telemetry/format.ts";

export interface QuotaHolder {
  readonly wanted: { readonly settings: Pick<MergedSettings, "tenant" | "earlier"> };
  /** Takes its share away. */
  refuse(error: PullError): void;
}

/** Those that came first keep their share, except that images kept for a rollback give way, the oldest first. */
export class Quota {
  /** Compressed sizes, in the order in which they were claimed. */
  readonly #shares = new Map<QuotaHolder, number>();

  /** Gives why the image does not fit, or else counts it. */
  claim(holder: QuotaHolder, bytes: number): PullError | undefined {
    const before = this.#shares.get(holder);
    if (bytes === before) return undefined;
    if (bytes > (before ?? 0)) this.#shares.delete(holder);
    this.#shares.set(holder, bytes);
    const refusal = this.#refusals().get(holder);
    if (refusal) this.release(holder);
    else this.enforce();
    return refusal;
  }

  /** For an image that is on the node already. The next `enforce` checks it. */
  restore(holder: QuotaHolder, bytes: number): void {
    this.#shares.set(holder, bytes);
  }

  release(holder: QuotaHolder): void {
    this.#shares.delete(holder);
  }

  enforce(): void {
    for (const [holder, error] of this.#refusals()) holder.refuse(error);
  }

  #refusals(): Map<QuotaHolder, PullError> {
    const age = ({ wanted }: QuotaHolder) => wanted.settings.earlier ?? -1;
    const refusals = new Map<QuotaHolder, PullError>();
    let used = 0;
    for (const [holder, bytes] of [...this.#shares].sort(([a], [b]) => age(a) - age(b))) {
      const { namespace, maxBytes = Infinity } = holder.wanted.settings.tenant ?? {};
      if (used + bytes <= maxBytes) {
        used += bytes;
        continue;
      }
      const left = `the namespace ${namespace} has ${formatBytes(Math.max(0, maxBytes - used))} of its ${formatBytes(maxBytes)} left on this node`;
      const advice = "keep fewer images warm, or ask for a higher maxBytesPerNode in an ImageCachePolicy";
      refusals.set(holder, new PullError("LimitExceeded", `it takes ${formatBytes(bytes)}, and ${left}; ${advice}`));
    }
    return refusals;
  }
}
