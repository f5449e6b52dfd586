// The caches of one `nodeimage warm`. It deletes them when it ends, and the controller does if it is killed.
import { randomBytes } from "node:crypto";
import { cacheKindIn } from "../../api/v1alpha1/index.ts";
import type { KubeClient } from "../../kube/client.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { explainMissingKind, note, type Subject } from "./follow.ts";
import type { PlannedCache } from "./plan.ts";
import { fitTogether } from "./share.ts";

/** A cache outlives its last renewal by this long. */
const lifeSeconds = 60;
const renewEveryMs = 10_000;
const deleteWithinMs = 10_000;

export type TemporaryCache = PlannedCache & Subject;

export function withName(planned: PlannedCache): TemporaryCache {
  return { ...planned, kind: cacheKindIn(planned.namespace), name: `warm-${randomBytes(6).toString("hex")}` };
}

export class TemporaryCaches implements AsyncDisposable {
  readonly #client: KubeClient;
  readonly #createdAt = new Map<TemporaryCache, number>();
  readonly #renewals = setInterval(() => this.#renew(), renewEveryMs);

  constructor(client: KubeClient) {
    this.#client = client;
  }

  /** Gives false if there is no room yet. A cache guards its images, so one that is `done` goes only to make room. */
  async createIfRoom(subject: TemporaryCache, done: readonly TemporaryCache[], signal: AbortSignal): Promise<boolean> {
    const { namespace } = subject;
    const present = () => [...this.#createdAt.keys()].filter((each) => each.namespace === namespace);
    while (!fitTogether(namespace, [...present(), subject])) {
      const spare = present().find((each) => done.includes(each));
      if (!spare) return false;
      await this.#client.delete(spare.kind, spare, { signal });
      this.#createdAt.delete(spare);
    }
    await this.create(subject, signal);
    return true;
  }

  async create(subject: TemporaryCache, signal: AbortSignal): Promise<void> {
    const { kind, name, namespace, spec } = subject;
    const metadata = { name, namespace, labels: { "app.kubernetes.io/managed-by": "nodeimage-warm" } };
    const startedAt = Date.now();
    try {
      await this.#client.create(
        kind,
        { metadata, spec: { ...spec, ttlSecondsAfterCreation: lifeSeconds } },
        { signal },
      );
    } catch (error) {
      // The server may have stored it all the same.
      if (signal.aborted) this.#createdAt.set(subject, startedAt);
      throw explainMissingKind(kind, error);
    }
    this.#createdAt.set(subject, startedAt);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    clearInterval(this.#renewals);
    const signal = AbortSignal.timeout(deleteWithinMs);
    const remove = (subject: Subject) =>
      this.#client.delete(subject.kind, subject, { signal }).catch((error: unknown) => {
        note(`${subject.kind.kind} ${subject.name} expires in a minute; it cannot be deleted now: ${messageOf(error)}`);
      });
    await Promise.all(this.#createdAt.keys().map(remove));
  }

  /** The watch reports an outage, and a cache that has expired in one. */
  #renew(): void {
    for (const [subject, createdAt] of this.#createdAt) {
      const ttlSecondsAfterCreation = Math.ceil(Math.max(Date.now() - createdAt, 0) / 1000) + lifeSeconds;
      this.#client.patch(subject.kind, subject, { spec: { ttlSecondsAfterCreation } }).catch(() => undefined);
    }
  }
}
