// The seam between the task runner, which keeps an upgrade's state in the API, and the code that changes the host.

/** One attempt to upgrade this node. Every step of it gets the same values, in whichever process it runs. */
export interface Upgrade {
  /** A UUID, shown as the task's `historyID`. Key whatever is kept on disk by it. */
  readonly id: string;
  readonly fromVersion: string;
  readonly toVersion: string;
  /** The job's `image`, unchecked: it may have a tag, which `toVersion` replaces, or a digest. */
  readonly image: string | undefined;
  /** A digest that the release must have, given apart from `image`. */
  readonly digest: string | undefined;
}

/**
 * The steps run in this order, never two at once. One that rejects has failed, and its message becomes the task's
 * reason. A step is stored before it starts, so if the process ends within one, **the next process is called with the
 * same step again**: each must be safe to repeat.
 *
 * `signal` aborts when the daemon stops, the step times out or the task is deleted. The step must then settle soon, and
 * its result is ignored. No rollback follows a deletion, so the host must stay safe without one.
 */
export interface UpgradeHandler {
  /** Called once in each process, when it has first read its tasks from the API server. */
  connected?(): void;
  /** Called each time that this process has written its version to the daemon's Lease. */
  reported?(): void;
  /** Resolves once the running version is there to stay. One that is on trial for a deleted task may yet be undone. */
  settled?(signal: AbortSignal): Promise<void>;
  /** Changes nothing that runs. It does all that can fail early, such as fetching and examining the release. */
  check(upgrade: Upgrade, signal: AbortSignal): Promise<void>;
  /** Runs after the confirmation and the drain, which may be long after `check`. */
  backUp(upgrade: Upgrade, signal: AbortSignal): Promise<void>;
  /**
   * The old process has itself replaced, and does not resolve. The new one resolves once it has proved itself.
   * If the old version was restored instead, that process rejects with the cause. Resolving in a process that does not
   * run `toVersion` is a failure.
   */
  upgrade(upgrade: Upgrade, signal: AbortSignal): Promise<void>;
  /**
   * Follows an `upgrade` that failed or timed out, at any point: before the switch, after it, or already undone.
   * It resolves in a process that runs `fromVersion`, and may have this one replaced to get there.
   */
  rollBack(upgrade: Upgrade, signal: AbortSignal): Promise<void>;
}
