// Decides which host is asked next, and when to give up.
import type { Logger } from "../../telemetry/logger.ts";
import { backoffDelay, retry } from "../../time/backoff.ts";
import { pauseOrThrow, systemClock } from "../../time/clock.ts";
import { PullError, type Recovery } from "../pull-error.ts";
import { ConnectionError, LocalFailure, Unreached, UnusableMirror, unusableSetUp } from "./failures.ts";
import type { Session } from "./session.ts";

export interface FailoverOptions {
  readonly logger: Logger;
  /** Rounds after the first, in which no host gave anything. */
  readonly retries: number;
  /** Before the second round. It doubles with each. */
  readonly backoffMs: number;
  /** How long a mirror that has never answered is waited for, once. */
  readonly mirrorWaitMs: number;
  /** Whether a container runtime would take over this pull, were it to fail now with `clientLimit`. */
  readonly canHandOver: () => boolean;
}

/** What a blob's download knows besides. */
interface BlobWork {
  /** The bytes that are missing. An attempt that lowers this keeps its host, and renews the retries. */
  readonly remaining: () => number;
  /** The host has sent wrong bytes for this blob. */
  readonly isDistrusted: (session: Session) => boolean;
}

/** Serves one repository, and remembers which of its hosts did not answer. */
export class Failover {
  readonly #options: FailoverOptions;
  readonly #silent = new Set<Session>();

  constructor(options: FailoverOptions) {
    this.#options = options;
  }

  /** Asks each session in turn, and then those that may recover in further rounds. */
  async run<T>(
    sessions: readonly Session[],
    attempt: (session: Session) => Promise<T>,
    signal: AbortSignal,
    { remaining = () => 0, isDistrusted = () => false }: Partial<BlobWork> = {},
  ): Promise<T> {
    const { retries, backoffMs, canHandOver } = this.#options;
    const failures = new Map<Session, PullError>();
    let hopeful = this.#inOrder(sessions, isDistrusted);
    for (let round = 0; ; round++) {
      for (const session of hopeful) {
        const before = remaining();
        try {
          return await this.#ask(session, attempt, remaining, signal);
        } catch (error) {
          signal.throwIfAborted();
          if (error instanceof LocalFailure) throw PullError.from(error.cause);
          // PullFailed is about this node's set-up, such as a mirror's missing certificate. Going on would bypass it.
          if (!(error instanceof PullError) || error.reason === "PullFailed") throw PullError.from(error);
          // The runtime may have no trouble with this mirror, and then it would never ask the next host.
          const passesMirror = session.isMirror && session !== sessions.at(-1) && error.clientLimit;
          if (passesMirror && canHandOver() && !failures.values().some(barsRuntime)) throw new UnusableMirror(error);
          if (error instanceof ConnectionError) this.#silent.add(session);
          if (remaining() < before) round = 0;
          failures.set(session, error);
        }
      }
      hopeful = hopeful.filter((session) => mayRecover(failures.get(session), round));
      const limited = failures.values().some(({ recovery }) => recovery === "waiting");
      if (limited || hopeful.length === 0 || round >= retries) {
        throw summarize(sessions.flatMap((session) => failures.get(session) ?? []));
      }
      await pauseOrThrow(systemClock, backoffDelay({ initialMs: backoffMs, maxMs: Infinity }, round + 1), signal);
    }
  }

  /**
   * A host that drops packets would cost a connect timeout for each blob, so it goes after the others. Those that sent
   * wrong bytes go after even that, the registry itself being a better bet than its mirrors.
   */
  #inOrder(sessions: readonly Session[], isDistrusted: BlobWork["isDistrusted"]): Session[] {
    const trusted = sessions.filter((session) => !isDistrusted(session));
    return [
      ...trusted.sort((a, b) => Number(this.#silent.has(a)) - Number(this.#silent.has(b))),
      ...sessions.filter(isDistrusted).reverse(),
    ];
  }

  /** Stays with one host for as long as it makes progress, or is a mirror that is starting. */
  #ask<T>(
    session: Session,
    attempt: (session: Session) => Promise<T>,
    remaining: BlobWork["remaining"],
    signal: AbortSignal,
  ): Promise<T> {
    const { logger, backoffMs } = this.#options;
    let progressed = false;
    const once = async () => {
      const before = remaining();
      try {
        const result = await attempt(session);
        session.host.gate.served();
        this.#silent.delete(session);
        return result;
      } catch (error) {
        logger.debug({ host: session.endpoint.host, err: error }, "a registry request failed");
        progressed = remaining() < before;
        if (progressed) session.host.gate.served();
        throw error;
      }
    };
    const retryIf = (error: unknown) =>
      error instanceof PullError && error.reason === "RegistryUnavailable" && (progressed || this.#isStarting(session));
    return retry(once, { backoff: { initialMs: backoffMs, maxMs: backoffMs }, retryIf, signal });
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

function mayRecover(error: PullError | undefined, round: number): boolean {
  if (error instanceof Unreached) return !error.dropped;
  if (error instanceof ConnectionError) return !error.aboutCertificate && !error.timedOut;
  return error?.reason === "RegistryUnavailable" || (error?.reason === "DigestMismatch" && round === 0);
}

/** The runtime would ask a host that limits us at once, and would be sent the same wrong bytes. */
function barsRuntime({ reason }: PullError): boolean {
  return reason === "RateLimited" || reason === "DigestMismatch";
}

/**
 * The failure that leaves the most hope says what to do next. The last host, the registry itself, gives the reason
 * if it had a firm one: a mirror that is down must not hide a wrong password. Its failure is the `cause`, unless
 * the runtime must get no try.
 */
function summarize(errors: readonly PullError[]): PullError {
  const hope: Record<Recovery, number> = { permanent: 0, retryable: 1, waiting: 2 };
  const last = errors.at(-1);
  const [best] = errors.toReversed().sort((a, b) => hope[b.recovery] - hope[a.recovery]);
  if (!best) return unusableSetUp('hosts.toml gives no host the "pull" or "resolve" capability needed');
  const main = last?.recovery === "permanent" && best.recovery !== "waiting" ? last : best;
  const message = [...new Set([main, ...errors].map((error) => error.message))].join("; also, ");
  const forRuntime = !errors.some(barsRuntime) && {
    clientLimit: errors.some((error) => error.clientLimit),
    cause: last,
  };
  return new PullError(main.reason, message, { recovery: best.recovery, retryAt: best.retryAt, ...forRuntime });
}
