// Decides which host is asked next, and when to give up.
import type { Logger } from "../../telemetry/logger.ts";
import { pauseOrThrow, systemClock } from "../../time/clock.ts";
import { PullError, type Recovery } from "../pull-error.ts";
import { ConnectionError } from "./failures.ts";
import type { Session } from "./session.ts";

export interface FailoverOptions {
  readonly logger: Logger;
  /** Rounds after the first, in which no host gave anything. */
  readonly retries: number;
  /** Before the second round. It doubles with each. */
  readonly backoffMs: number;
  /** How long a mirror that has never answered is waited for, once. */
  readonly mirrorWaitMs: number;
}

/** Serves one repository, and remembers which of its hosts did not answer. */
export class Failover {
  readonly #options: FailoverOptions;
  readonly #silent = new Set<Session>();

  constructor(options: FailoverOptions) {
    this.#options = options;
  }

  /**
   * Asks each session in turn, and then those that may recover in further rounds. `remaining` counts the work that is
   * left: an attempt that lowers it keeps its host, and renews the retries.
   */
  async run<T>(
    sessions: readonly Session[],
    attempt: (session: Session) => Promise<T>,
    signal: AbortSignal,
    remaining: () => number = () => 0,
  ): Promise<T> {
    const { logger, retries, backoffMs } = this.#options;
    const failures = new Map<Session, PullError>();
    // A host that drops packets would otherwise cost a connect timeout for each blob.
    let hopeful = sessions.toSorted((a, b) => Number(this.#silent.has(a)) - Number(this.#silent.has(b)));
    for (let round = 0; ; round++) {
      for (const session of hopeful) {
        for (;;) {
          const before = remaining();
          try {
            const result = await attempt(session);
            session.host.gate.served();
            return result;
          } catch (error) {
            signal.throwIfAborted();
            if (error instanceof LocalFailure) throw PullError.from(error.cause);
            if (!(error instanceof PullError)) throw PullError.from(error);
            logger.debug({ host: session.endpoint.host, err: error }, "a registry request failed");
            failures.set(session, error);
            const progressed = remaining() < before;
            if (progressed) session.host.gate.served();
            if (error.reason !== "RegistryUnavailable") break;
            if (progressed) round = 0;
            else if (!this.#isStarting(session)) {
              if (error instanceof ConnectionError) this.#silent.add(session);
              break;
            }
            await pauseOrThrow(systemClock, jittered(backoffMs), signal);
          }
        }
      }
      hopeful = hopeful.filter((session) => mayRecover(failures.get(session), round));
      const limited = failures.values().some(({ recovery }) => recovery === "waiting");
      if (limited || hopeful.length === 0 || round >= retries) {
        throw summarize(sessions.flatMap((session) => failures.get(session) ?? []));
      }
      await pauseOrThrow(systemClock, jittered(backoffMs * 2 ** round), signal);
    }
  }

  #isStarting({ isMirror, host, endpoint }: Session): boolean {
    const { mirrorWaitMs, logger } = this.#options;
    if (!isMirror || mirrorWaitMs === 0) return false;
    if (host.startingUntil === undefined) {
      logger.info({ host: endpoint.host, seconds: mirrorWaitMs / 1000 }, "waiting for a mirror to start");
      host.startingUntil = Date.now() + mirrorWaitMs;
    }
    return Date.now() < host.startingUntil;
  }
}

/** Wraps an error of this machine, such as a full disk, which no other host would mend. */
export class LocalFailure extends Error {}

function mayRecover(error: PullError | undefined, round: number): boolean {
  if (error instanceof ConnectionError) return !error.aboutCertificate;
  return error?.reason === "RegistryUnavailable" || (error?.reason === "DigestMismatch" && round === 0);
}

function jittered(milliseconds: number): number {
  return milliseconds * (0.5 + Math.random());
}

/**
 * The failure that leaves the most hope says what to do next. The last host, the registry itself, gives the reason
 * if it had a firm one: a mirror that is down must not hide a wrong password.
 */
function summarize(errors: readonly PullError[]): PullError {
  const hope: Record<Recovery, number> = { permanent: 0, retryable: 1, waiting: 2 };
  const last = errors.at(-1);
  const [best] = errors.toReversed().sort((a, b) => hope[b.recovery] - hope[a.recovery]);
  if (!best) return new PullError("PullFailed", 'hosts.toml gives no host the "pull" or "resolve" capability needed');
  const main = last?.recovery === "permanent" && best.recovery !== "waiting" ? last : best;
  const message = [main, ...errors.filter((error) => error !== main)].map((error) => error.message).join("; also, ");
  return new PullError(main.reason, message, { recovery: best.recovery, retryAt: best.retryAt });
}
