import { errorCode } from "../linux/errno.ts";
import { messageOf } from "../telemetry/message.ts";

/**
 * What to do about a failure:
 * - `permanent`: the same request would fail the same way.
 * - `retryable`: try again after a backoff, using up one attempt.
 * - `waiting`: nothing is wrong with the request; try again at `retryAt`, using up no attempt.
 */
export type Recovery = "permanent" | "retryable" | "waiting";

const usualRecovery = {
  InvalidReference: "permanent",
  NotFound: "permanent",
  Unauthorized: "permanent",
  SecretUnavailable: "permanent",
  PlatformMismatch: "permanent",
  /** Not a container image that we can unpack: schema 1, a Helm chart, an oversized manifest, encrypted layers. */
  UnsupportedImage: "permanent",
  /** The bytes match their digest, but are not what the image says: a broken archive, a wrong diff ID. */
  InvalidImage: "permanent",
  DigestMismatch: "permanent",
  /** The image must stay private, and the runtime, which alone can pull it, would open it to every pod. */
  AccessNotEnforceable: "permanent",
  DeadlineExceeded: "permanent",
  /** It is more than its namespace may have. */
  LimitExceeded: "permanent",
  RegistryUnavailable: "retryable",
  RuntimeUnavailable: "retryable",
  Timeout: "retryable",
  /** Anything that has no better reason. */
  PullFailed: "retryable",
  RateLimited: "waiting",
  DiskPressure: "waiting",
} as const satisfies Record<string, Recovery>;

export type PullReason = keyof typeof usualRecovery;

export interface PullErrorOptions {
  recovery?: Recovery;
  /** Milliseconds since the epoch. */
  retryAt?: number;
  /**
   * Our client failed for a cause that the node's runtime may not share: a route, setting, certificate, proxy or answer
   * that it cannot handle. The runtime then gets a try. Never for a rate limit, an outage or bad content.
   */
  clientLimit?: boolean;
  cause?: unknown;
}

/** The message reaches statuses, Events and logs: it says what to do, and holds no token or signed URL. */
export class PullError extends Error {
  override readonly name = "PullError";
  readonly reason: PullReason;
  readonly recovery: Recovery;
  readonly retryAt: number | undefined;
  readonly clientLimit: boolean;

  constructor(reason: PullReason, message: string, options: PullErrorOptions = {}) {
    // A message may quote an image, which must not send escape codes to a terminal.
    super(message.replace(/[^\P{Cc}\n]/gu, " "), { cause: options.cause });
    this.reason = reason;
    this.recovery = options.recovery ?? usualRecovery[reason];
    this.retryAt = options.retryAt;
    this.clientLimit = options.clientLimit ?? false;
  }

  static from(error: unknown): PullError {
    if (error instanceof PullError) return error;
    if (["ENOSPC", "EDQUOT"].includes(errorCode(error) ?? "")) {
      return new PullError("DiskPressure", `the disk is full: ${messageOf(error)}`, { cause: error });
    }
    return new PullError("PullFailed", messageOf(error), { cause: error });
  }
}

/** containerd cannot pull an artifact, so a pod cannot prove its right to one. */
export class PrivateArtifact extends PullError {
  constructor() {
    const why = "It is an artifact that needs a Secret, and a pod can mount an artifact only if every pod can";
    super("AccessNotEnforceable", `set access: AnyPod if every pod on the node may read it. ${why}`);
  }
}

/** A private image has no record, so pods would go on running the image that has one under its name. */
export class NameTaken extends PullError {
  constructor() {
    const why = "The tag has moved, and the node keeps its earlier image open for another entry or for a pin";
    super("AccessNotEnforceable", `name the image by its digest, or set access: AnyPod. ${why}`);
  }
}

/** A Helm chart or another artifact. A runtime would "pull" it, and no container could start from it. */
export class NotAnImage extends PullError {
  constructor(message: string) {
    super("UnsupportedImage", message);
  }
}
