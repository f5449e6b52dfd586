// Decides whether the runtime gets a try after our own client has failed.
import { NotAnImage, PullError } from "../oci/pull-error.ts";
import { Unreached } from "../oci/registry/failures.ts";

const pauseMs = 60_000;

export class RuntimeTries {
  /** When the runtime last failed for a host that takes no connection from us. */
  readonly #failedAt = new Map<string, number>();

  allows(ours: unknown): ours is PullError {
    if (!runtimeMaySucceed(ours)) return false;
    if (ours.clientLimit || !(ours.cause instanceof Unreached)) return true;
    return Date.now() - (this.#failedAt.get(ours.cause.host) ?? -Infinity) >= pauseMs;
  }

  /** A firm answer, such as a missing image, shows that the runtime does reach the host. */
  failed({ cause }: PullError, theirs: PullError): void {
    if (cause instanceof Unreached && theirs.recovery !== "permanent") this.#failedAt.set(cause.host, Date.now());
  }
}

/** Never after a rate limit, a server's error, a full disk or bad content, which the runtime would only meet again. */
export function runtimeMaySucceed(error: unknown): error is PullError {
  if (!(error instanceof PullError) || error instanceof NotAnImage || error.recovery === "waiting") return false;
  return error.clientLimit || error.reason === "UnsupportedImage" || error.cause instanceof Unreached;
}
