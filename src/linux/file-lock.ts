import { closeSync, fstatSync, openSync, rmSync, statSync } from "node:fs";
import { backoffDelay } from "../time/backoff.ts";
import { pause, systemClock } from "../time/clock.ts";
import { tryLock } from "./syscalls.ts";

/** Excludes other holders in this process and in others. A holder that dies lets go. */
export interface FileLock extends Disposable {
  /** A child that inherits it keeps the lock if the holder dies. */
  readonly fd: number;
}

export function tryFileLock(path: string): FileLock | undefined {
  for (;;) {
    using attempt = new DisposableStack();
    const fd = attempt.adopt(openSync(path, "a", 0o600), closeSync);
    if (!tryLock(fd)) return undefined;
    // A holder removes the file as it lets go, so the one that we opened may no longer be the lock.
    if (statSync(path, { throwIfNoEntry: false })?.ino !== fstatSync(fd).ino) continue;
    attempt.defer(() => rmSync(path, { force: true }));
    return Object.assign(attempt.move(), { fd });
  }
}

export async function fileLock(
  path: string,
  signal: AbortSignal,
  whileWaiting?: () => Promise<void>,
): Promise<FileLock> {
  for (let attempt = 1; ; attempt++) {
    signal.throwIfAborted();
    const lock = tryFileLock(path);
    if (lock) return lock;
    await whileWaiting?.();
    await pause(systemClock, backoffDelay({ initialMs: 5, maxMs: 200 }, attempt), signal);
  }
}
