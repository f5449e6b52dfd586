import type { NativeStore } from "../../images/native/native-store.ts";
import { urgent } from "../../images/pull-queue.ts";
import type { Puller } from "../../images/puller.ts";
import { userCredentials } from "../../oci/credentials/user-credentials.ts";
import { PullError } from "../../oci/pull-error.ts";
import type { Reference } from "../../oci/reference.ts";
import type { Logger } from "../../telemetry/logger.ts";
import { retry } from "../../time/backoff.ts";
import type { Clock } from "../../time/clock.ts";
import { loginsFor, type PullSecret } from "../pull-secrets.ts";

export interface FetchOptions {
  /** Opens a native store with the agent's registry settings and queue. The agent's own store may be a runtime's. */
  readonly openStore: (dataDir: string) => Promise<AsyncDisposable & { puller: Puller<NativeStore> }>;
  readonly readSecrets: (signal: AbortSignal) => Promise<PullSecret[]>;
  readonly log: Logger;
  readonly clock: Clock;
}

/** Writes an image's files to the empty folder `tree`. A later call with the same `dataDir` resumes the download. */
export async function fetchRelease(
  reference: Reference,
  { dataDir, tree }: { dataDir: string; tree: string },
  { openStore, readSecrets, log, clock }: FetchOptions,
  signal: AbortSignal,
): Promise<void> {
  await using engine = await openStore(dataDir);
  const { puller } = engine;

  async function pull(): Promise<void> {
    using slot = await puller.queue.take(urgent, signal);
    const ofSecrets = loginsFor(reference, await readSecrets(signal), true);
    const logins = await userCredentials(reference, signal, { warn: (problem) => log.warn({ problem }, "no login") });
    await puller
      .pull({ reference, credentials: [...ofSecrets.credentials, ...logins] }, slot, signal)
      .catch((error) => {
        throw ofSecrets.explain(PullError.from(error));
      });
  }
  await retry(pull, {
    backoff: { initialMs: 1000, maxMs: 15_000 },
    attempts: 6,
    retryIf: (error) =>
      PullError.from(error).recovery !== "permanent" && PullError.from(error).reason !== "DiskPressure",
    leastDelayMs: (error) => (PullError.from(error).retryAt ?? 0) - clock.now(),
    onRetry: (err) => log.warn({ err }, "cannot fetch the release"),
    clock,
    signal,
  });
  const image = await puller.store.open(reference);
  if (!image) throw new Error("the release was removed before it could be copied");
  await puller.store.flatten(image, tree, signal);
}
