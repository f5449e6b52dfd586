// For a node that keeps no images itself, and has others pull them.
import type { Login } from "../oci/credentials/logins.ts";
import type { Digest } from "../oci/digest.ts";

/** The images that name the same Secrets as one request, with the most generous of their settings. */
export interface DelegatedRequest {
  /** Canonical names, sorted. */
  readonly images: readonly string[];
  /** Each has only its logins that match one of the images. `source` names it, and they are sorted by that. */
  readonly secrets: readonly { readonly source: string; readonly logins: readonly Login[] }[];
  /** Changes when any entry's does. */
  readonly version: number;
  readonly always: boolean;
  readonly priority: number;
  readonly pin: boolean;
  readonly reclaim: boolean;
  /** Every entry has `access: AnyPod`. */
  readonly anyPod: boolean;
  readonly timeoutSeconds: number;
  readonly backoffLimit: number;
  readonly activeDeadlineSeconds: number | undefined;
  readonly refreshSeconds: number | undefined;
}

export interface DelegatedPull {
  readonly phase: "Waiting" | "Pulling" | "Succeeded" | "Failed";
  readonly reason?: string;
  readonly message?: string;
  readonly attempts?: number;
  readonly digest?: Digest;
  readonly imageId?: string;
  /** The mean of those who pull. */
  readonly bytes?: { readonly done: number; readonly total: number };
}

export interface PullDelegate {
  /** Replaces the last requests. No image is in two of them. */
  request(requests: readonly DelegatedRequest[]): void;
  /** Where each image of the last requests stands, or undefined while that is not known. */
  pulls(): ReadonlyMap<string, DelegatedPull> | undefined;
  /** Works until `signal` aborts, and calls `changed` whenever `pulls` may have. */
  run(changed: () => void, signal: AbortSignal): Promise<void>;
}
