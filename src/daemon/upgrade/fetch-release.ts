import type { NativeBackend } from "../../images/native/native-backend.ts";
import { userCredentials } from "../../oci/credentials/user-credentials.ts";
import { PullError } from "../../oci/pull-error.ts";
import type { Reference } from "../../oci/reference.ts";
import type { Logger } from "../../telemetry/logger.ts";
import { retry } from "../../time/backoff.ts";
import type { Clock } from "../../time/clock.ts";
import { loginsFor, type PullSecret } from "../pull-secrets.ts";

export interface FetchOptions {
  /** Opens a native store with the agent's registry settings. The agent's own store may be a runtime's. */
  readonly openStore: (dataDir: string) => Promise<AsyncDisposable & { backend: NativeBackend }>;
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
  await using store = await openStore(dataDir);
  const { backend } = store;

  async function pull(): Promise<void> {
    const ofSecrets = loginsFor(reference, await readSecrets(signal), true);
    const logins = await userCredentials(reference, signal, { warn: (problem) => log.warn({ problem }, "no login") });
    await backend.pull({ reference, credentials: [...ofSecrets.credentials, ...logins] }, signal).catch((error) => {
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
  const image = await backend.open(reference);
  if (!image) throw new Error("the release was removed before it could be copied");
  await backend.flatten(image, tree, signal);
}
