// The steps of an upgrade on a host install. All that one process tells the next is in the install's folder.
import { readdir, rm } from "node:fs/promises";
import { sameVersion } from "../../api/v1alpha1/index.ts";
import { fileLock } from "../../linux/file-lock.ts";
import { exists } from "../../linux/missing.ts";
import { canonicalName } from "../../oci/reference.ts";
import { messageOf } from "../../telemetry/logger.ts";
import type { Readiness } from "../../telemetry/server.ts";
import { aborted, pause } from "../../time/clock.ts";
import type { Upgrade, UpgradeHandler } from "../tasks/upgrade-handler.ts";
import { backUpState, restoreState, type ListRecords } from "./backup.ts";
import { fetchRelease, type FetchOptions } from "./fetch-release.ts";
import type { HostDir } from "./host-dir.ts";
import { examineRelease } from "./release.ts";
import {
  beginTrial,
  failTrial,
  isTrialOpen,
  leaveReason,
  leaveUndecided,
  passTrial,
  readTrial,
  readVerdict,
  type Trial,
} from "./trial.ts";
import { releaseReference } from "./trust.ts";

export interface UpgraderOptions extends FetchOptions, Pick<Trial, "startSeconds" | "proveSeconds"> {
  readonly host: HostDir;
  readonly version: string;
  /** From `trustedRepository`. */
  readonly trusted: readonly string[];
  readonly listRecords: ListRecords;
  readonly readiness: Readiness;
  /** Begins a clean stop of this process. The launcher then starts the next. */
  readonly stop: () => void;
}

/** A later attempt begins just as the old version has reached the API server, so it is a fair one. */
const attemptsWhenUndecided = 2;
const readinessPollMs = 100;

export class HostUpgrader implements UpgradeHandler, AsyncDisposable {
  readonly #options: UpgraderOptions;
  readonly #host: HostDir;
  readonly #awaited = new Set(["the NodeTask watch", "the daemon's Lease"]);
  readonly #endProof = new AbortController();
  /** Settles when this process is not on trial, or no longer. */
  #proof: Promise<void> = Promise.resolve();
  #leaving: "forward" | "back" | undefined;

  /** Call it before anything reads the agent's state, and dispose of it after the last write. */
  static async open(options: UpgraderOptions): Promise<HostUpgrader> {
    const upgrader = new HostUpgrader(options);
    // The agent has other work. An upgrade's check meets the same fault, and reports it.
    await upgrader.#resume().catch((err: unknown) => options.log.error({ err }, "cannot read the host install"));
    return upgrader;
  }

  private constructor(options: UpgraderOptions) {
    this.#options = options;
    this.#host = options.host;
  }

  connected(): void {
    this.#awaited.delete("the NodeTask watch");
  }

  reported(): void {
    this.#awaited.delete("the daemon's Lease");
  }

  async settled(signal: AbortSignal): Promise<void> {
    await Promise.race([this.#proof, aborted(signal)]);
    if (this.#leaving) await aborted(signal);
    signal.throwIfAborted();
  }

  async check(upgrade: Upgrade, signal: AbortSignal): Promise<void> {
    const host = this.#host;
    const reference = releaseReference(upgrade, this.#options.trusted);
    await this.settled(signal);
    // The running version's files are never replaced: a kill in between would leave nothing to start.
    if (sameVersion(this.#options.version, upgrade.toVersion)) {
      throw new Error(`${this.#options.version} has been installed by hand since this upgrade began`);
    }
    using _lock = await this.#lockForChange(signal);
    try {
      const tree = await host.scratch("image");
      await fetchRelease(reference, { dataDir: host.path("staging", "store"), tree }, this.#options, signal);
      const { folder, version } = await examineRelease(tree, upgrade.toVersion, signal);
      await host.discard(host.path("trial"));
      await rm(host.path("backup"), { force: true });
      await host.keepVersions();
      await host.addVersion(version, folder);
    } catch (error) {
      throw new Error(`${canonicalName(reference)}: ${messageOf(error)}`, { cause: error });
    } finally {
      if (!signal.aborted) host.clearStaging();
    }
  }

  async backUp(upgrade: Upgrade, signal: AbortSignal): Promise<void> {
    // The agent may have been restarted with other flags since the check.
    releaseReference(upgrade, this.#options.trusted);
    using _lock = await this.#lockForChange(signal);
    try {
      await backUpState(this.#host, this.#options.listRecords);
    } catch (error) {
      await this.#host.keepVersions();
      throw new Error(`cannot back up the agent's state: ${messageOf(error)}`, { cause: error });
    }
  }

  async upgrade(upgrade: Upgrade, signal: AbortSignal): Promise<void> {
    const { version, startSeconds, proveSeconds, listRecords } = this.#options;
    const host = this.#host;
    await this.settled(signal);
    if (sameVersion(version, upgrade.toVersion)) return;

    const earlier = await this.#trialOf(upgrade);
    if (earlier) {
      const { reason, undecided } = await readVerdict(host);
      if (!undecided || earlier.attempt >= attemptsWhenUndecided) throw new Error(`${earlier.to} ${reason}`);
    }
    // The agent may have been restarted with other flags since the backup.
    releaseReference(upgrade, this.#options.trusted);
    {
      using _lock = await this.#lockForChange(signal);
      const to = (await readdir(host.path("versions"))).find((name) => sameVersion(name, upgrade.toVersion));
      if (!to) throw new Error(`${upgrade.toVersion} has been removed from the host since its check`);
      if (!(await exists(host.path("backup")))) await backUpState(host, listRecords);
      signal.throwIfAborted();
      const attempt = (earlier?.attempt ?? 0) + 1;
      await beginTrial(host, { id: upgrade.id, from: version, to, attempt, startSeconds, proveSeconds });
      this.#leave("forward");
    }
    await aborted(signal);
  }

  async rollBack(upgrade: Upgrade, signal: AbortSignal): Promise<void> {
    const host = this.#host;
    this.#endProof.abort();
    await this.settled(signal);
    {
      using _lock = await fileLock(host.path("lock"), signal);
      if (sameVersion(this.#options.version, upgrade.fromVersion))
        return await host.keepVersions(this.#options.version);
      const trial = await this.#trialOf(upgrade);
      if (!trial || !(await exists(host.path("versions", trial.from)))) {
        throw new Error(`${upgrade.fromVersion} is no longer on the host`);
      }
      await failTrial(host, trial, "was called back by its job");
      this.#leave("back");
    }
    await aborted(signal);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#endProof.abort();
    await this.#proof;
    if (this.#leaving !== "forward") return;
    // Now nothing writes the records. If this fails, the backup from a moment ago stays.
    await backUpState(this.#host, this.#options.listRecords).catch((err: unknown) =>
      this.#options.log.warn({ err }, "cannot refresh the backup"),
    );
  }

  /** Takes up a switch where the last process left it. This needs no task, since a task can be deleted. */
  async #resume(): Promise<void> {
    const { version, listRecords, log } = this.#options;
    const host = this.#host;
    if (await isTrialOpen(host)) {
      // The launcher will undo a trial that is not passed, so whatever goes wrong, this process must not report success.
      this.#proof = this.#prove().catch(async (err: unknown) => {
        log.error({ err }, "cannot end the trial");
        await leaveReason(host, `could not end its trial: ${messageOf(err)}`);
        this.#leave("back");
      });
      return;
    }
    const trial = await this.#readTrial();
    if (trial?.from === version && (await exists(host.path("backup")))) {
      const { reason, undecided } = await readVerdict(host);
      // First, since the restore may need the space.
      if (!undecided) await host.keepVersions();
      log.warn({ version: trial.to, reason, restored: await restoreState(host, listRecords) }, "rolled back");
    }
  }

  async #prove(): Promise<void> {
    const { version, readiness, log, clock } = this.#options;
    const trial = await this.#readTrial();
    if (trial?.to !== version) throw new Error(`the trial is not one of ${version}`);
    const { startSeconds, proveSeconds } = trial;
    const { signal } = this.#endProof;
    const missing = () => [...this.#awaited, ...readiness.failing()];
    // The launcher also counts from the start of the process.
    while (missing().length > 0 && !signal.aborted) {
      if (process.uptime() > startSeconds) {
        const reason = `was not ready within ${startSeconds} s, for want of ${missing().join(", ")}`;
        await leaveUndecided(this.#host, reason);
        return this.#leave("back");
      }
      await pause(clock, readinessPollMs, signal);
    }
    await pause(clock, proveSeconds * 1000, signal);
    if (signal.aborted) return;
    await passTrial(this.#host);
    log.info("this version has proved itself");
  }

  #leave(direction: "forward" | "back"): void {
    this.#leaving = direction;
    this.#options.log.info({ direction }, "making way for another version");
    this.#options.stop();
  }

  async #readTrial(): Promise<Trial | undefined> {
    return (await this.#host.isInstalled()) ? readTrial(this.#host) : undefined;
  }

  async #trialOf({ id }: Upgrade): Promise<Trial | undefined> {
    const trial = await this.#readTrial();
    return trial?.id === id ? trial : undefined;
  }

  /** Rejects unless the install is one that we understand, and selects the running version. */
  async #lockForChange(signal: AbortSignal): Promise<Disposable> {
    const host = this.#host;
    if (!(await host.isInstalled())) throw new Error(`the install in ${host.root} has been removed`);
    using held = new DisposableStack();
    held.use(await fileLock(host.path("lock"), signal));
    const current = await host.currentVersion();
    if (current !== this.#options.version) throw new Error(`the host now has ${current} installed: restart the agent`);
    return held.move();
  }
}
