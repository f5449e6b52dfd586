import { PullError } from "../../oci/pull-error.ts";
import { NoRoom } from "./disk-guard.ts";

/** Finds out more of what a pull needs, without downloading it. */
export type LookCloser = (signal: AbortSignal) => Promise<void>;

/**
 * Resolves once it has freed something, or the pull fits. Otherwise it rejects, and says what would help. Given
 * `lookCloser`, it calls that in place of removing an image, and is then asked again.
 */
export type MakeRoom = (refusal: NoRoom, signal: AbortSignal, lookCloser?: LookCloser) => Promise<void>;

export const makeNoRoom: MakeRoom = (refusal) => Promise.reject(refusal);

const maxOverruns = 3;

/**
 * Runs `action` again when it was refused and room has been made. So it does, a few times, when a writer met the limit:
 * the guard then knows more, and refuses it or finds that it fits.
 */
export async function withRoom<Result>(
  action: () => Result | Promise<Result>,
  makeRoom: MakeRoom | undefined,
  signal: AbortSignal,
): Promise<Result> {
  for (let overruns = 0; ; signal.throwIfAborted()) {
    try {
      return await action();
    } catch (error) {
      if (error instanceof NoRoom) await (makeRoom ?? makeNoRoom)(error, signal);
      else if (PullError.from(error).reason !== "DiskPressure" || ++overruns > maxOverruns) throw error;
    }
  }
}
