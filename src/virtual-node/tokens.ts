import { hasStatus } from "../kube/api-error.ts";
import { serviceAccounts } from "../kube/builtin.ts";
import type { KubeClient } from "../kube/client.ts";
import type { Logger } from "../telemetry/logger.ts";
import { retry } from "../time/backoff.ts";
import type { Clock } from "../time/clock.ts";
import type { BoundPod } from "./provider.ts";

/** A projected volume's `serviceAccountToken` source. */
export interface TokenSource {
  audience?: string;
  expirationSeconds?: number;
}

export interface TokenOptions {
  client: KubeClient;
  log: Logger;
  clock: Clock;
  /** Called when one of a pod's tokens is due, so that whoever holds it asks again. */
  podChanged: (uid: string) => void;
}

interface Held {
  token: string;
  expiresAt: number;
  refreshAt: number;
  cancelTimer: () => void;
}

const longestUseMs = 24 * 3_600_000;
const retryMs = 10_000;

/** Mints service account tokens that are bound to a pod, and so stop working when it is deleted. */
export class PodTokens {
  readonly #options: TokenOptions;
  readonly #held = new Map<string, Map<string, Held>>();

  constructor(options: TokenOptions) {
    this.#options = options;
  }

  /**
   * Gives the same token until 80% of its life, or a day, has passed. While a new one cannot be had, the old one serves
   * until it expires.
   */
  async get(pod: BoundPod, source: TokenSource, signal: AbortSignal): Promise<string> {
    const { clock, log } = this.#options;
    const { uid } = pod.metadata;
    const key = JSON.stringify([source.audience, source.expirationSeconds]);
    const held = this.#held.get(uid)?.get(key);
    if (held && clock.now() < held.refreshAt) return held.token;
    const askedAt = clock.now();
    try {
      const { token, lifeMs } = await retry(() => this.#mint(pod, source, signal), {
        // The Node authorizer learns of a new pod a moment after we do.
        backoff: { initialMs: 25, maxMs: 200 },
        attempts: held ? 1 : 4,
        retryIf: (error) => hasStatus(error, 403),
        signal,
      });
      const refreshAt = askedAt + Math.min(lifeMs * 0.8, longestUseMs);
      return this.#hold(uid, key, { token, expiresAt: askedAt + lifeMs, refreshAt });
    } catch (err) {
      if (!held || clock.now() >= held.expiresAt || signal.aborted) throw err;
      log.warn({ err, uid }, "cannot renew a pod's token");
      return this.#hold(uid, key, { ...held, refreshAt: clock.now() + retryMs });
    }
  }

  release(uid: string): void {
    for (const held of this.#held.get(uid)?.values() ?? []) held.cancelTimer();
    this.#held.delete(uid);
  }

  close(): void {
    for (const uid of this.#held.keys()) this.release(uid);
  }

  #hold(uid: string, key: string, next: Omit<Held, "cancelTimer">): string {
    const { clock, podChanged } = this.#options;
    const ofPod = this.#held.get(uid) ?? new Map<string, Held>();
    ofPod.get(key)?.cancelTimer();
    const held: Held = {
      ...next,
      cancelTimer: clock.after(next.refreshAt - clock.now(), () => {
        // The timer decides, even if the wall clock has gone back.
        held.refreshAt = -Infinity;
        podChanged(uid);
      }),
    };
    this.#held.set(uid, ofPod.set(key, held));
    return held.token;
  }

  async #mint({ metadata, spec }: BoundPod, { audience, expirationSeconds = 3600 }: TokenSource, signal: AbortSignal) {
    const { name, namespace, uid } = metadata;
    const answer = await this.#options.client.post<{
      metadata: { creationTimestamp: string };
      status: { token: string; expirationTimestamp: string };
    }>(
      serviceAccounts,
      { namespace, name: spec.serviceAccountName || "default" },
      {
        apiVersion: "authentication.k8s.io/v1",
        kind: "TokenRequest",
        spec: {
          audiences: audience ? [audience] : [],
          expirationSeconds,
          boundObjectRef: { apiVersion: "v1", kind: "Pod", name, uid },
        },
      },
      { subresource: "token", signal },
    );
    // The server may grant less than was asked for. Both times are its own, so our clock may be wrong.
    const lifeMs = Date.parse(answer.status.expirationTimestamp) - Date.parse(answer.metadata.creationTimestamp);
    return { token: answer.status.token, lifeMs: lifeMs > 0 ? lifeMs : expirationSeconds * 1000 };
  }
}
