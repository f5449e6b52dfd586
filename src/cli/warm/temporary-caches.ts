// The caches of one `nodeimage warm`. It deletes them when it ends, and the controller does if it is killed.
import { randomBytes } from "node:crypto";
import { cacheKindIn } from "../../api/v1alpha1/index.ts";
import type { KubeClient } from "../../kube/client.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { explainMissingKind, note, type Subject } from "./follow.ts";
import type { PlannedCache } from "./plan.ts";

/** A cache outlives its last renewal by this long. */
const lifeSeconds = 60;
const renewEveryMs = 10_000;
const deleteWithinMs = 10_000;

export class TemporaryCaches implements AsyncDisposable {
  readonly #client: KubeClient;
  readonly #createdAt = new Map<Subject, number>();
  readonly #renewals = setInterval(() => this.#renew(), renewEveryMs);

  constructor(client: KubeClient) {
    this.#client = client;
  }

  async create({ title, namespace, spec }: PlannedCache, signal: AbortSignal): Promise<Subject> {
    const subject = { title, kind: cacheKindIn(namespace), namespace, name: `warm-${randomBytes(6).toString("hex")}` };
    const { kind, name } = subject;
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
    return subject;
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
