// The life of one pull, as a pure state machine. Times are in milliseconds since the epoch.
import type { PullPhase } from "../api/v1alpha1/index.ts";
import type { MergedSettings } from "../entries/wanted.ts";
import type { LocalImage, Progress, PulledImage, Wait } from "../images/pull.ts";
import { PullError } from "../oci/pull-error.ts";
import { backoffDelay, type Backoff } from "../time/backoff.ts";
import { timestamp } from "../time/clock.ts";

/**
 * What the daemon is doing for a pull: looking for the image on the node, waiting for a slot, pulling, waiting for
 * `wakeAt`, asking whether the tag has moved, or nothing.
 */
export type PullStep = "inspect" | "queue" | "pull" | "sleep" | "check" | "rest";

/** What the status says of a pull. */
export interface PullSummary {
  readonly phase: PullPhase;
  readonly attempts: number;
  readonly startTime?: number;
  readonly completionTime?: number;
  readonly reason?: string;
  readonly message?: string;
  readonly progress?: Progress;
  readonly image?: PulledImage;
}

export interface PullState extends PullSummary {
  readonly step: PullStep;
  /** An image of this name on the node is not enough. */
  readonly askRegistry: boolean;
  /** `attempts` includes the attempt that runs, or that a restart interrupted. */
  readonly counted?: boolean;
  readonly attempt?: Attempt;
  /** The most bytes that the node has had of the image. Only beyond that does an attempt gain ground. */
  readonly mostBytes?: number;
  /** The attempts that share a deadline and a backoff limit. A slow retry is a round of one attempt. */
  readonly round: { readonly attemptsBefore: number; readonly start?: number; readonly slow?: boolean };
  /** Rounds that have failed, and times that the pull was told to wait. Each lengthens the next pause. */
  readonly failures: number;
  readonly waits: number;
  readonly wakeAt?: number;
  /** The last look at the tag in the registry, and its last answer, which a runtime may not report as the digest. */
  readonly checkedAt?: number;
  readonly tagDigest?: string;
  /** Times in a row that the image was removed soon after it came. */
  readonly removals?: number;
}

interface Attempt {
  readonly start: number;
  readonly progress?: Progress;
  /** When it last downloaded or unpacked anything. */
  readonly advancedAt?: number;
  readonly gainedGround?: boolean;
  /** It waits for another pull, which has a timeout of its own. */
  readonly isInLine?: boolean;
}

export type PullEvent =
  | { readonly type: "inspected"; readonly image: LocalImage | undefined }
  | { readonly type: "started" }
  /** A mirror's replica that lags may give another digest than the check which began this pull. */
  | { readonly type: "resolved"; readonly digest: string }
  | { readonly type: "progressed"; readonly progress: Progress }
  /** The runtime's own pull, whose bytes are not counted, is still at work. */
  | { readonly type: "advanced" }
  | { readonly type: "waits"; readonly wait: Wait | undefined }
  | { readonly type: "succeeded"; readonly image: PulledImage }
  | { readonly type: "failed"; readonly error: PullError }
  /** The node no longer has the image that succeeded. It may have another under the name. */
  | { readonly type: "displaced"; readonly image: LocalImage | undefined }
  /** Its image has been made private, or opened for another entry. */
  | { readonly type: "accessChanged"; readonly private: LocalImage["private"] }
  /** With no digest, only a pull can tell whether the tag has moved. */
  | { readonly type: "checked"; readonly digest: string | undefined }
  /** Starts the next check of a tag that is refreshed, ahead of its time. */
  | { readonly type: "checkWanted" }
  /** Its namespace has no room for it, whatever it was doing. */
  | { readonly type: "refused"; readonly error: PullError }
  /** The settings or the credentials are not those that it failed with. */
  | { readonly type: "inputsChanged" }
  /** The entries that wanted the registry asked are gone, and their failure must not stay with the others. */
  | { readonly type: "registryNotNeeded" }
  /** It takes over no result unchecked: a failure is tried again, and an image is looked for again. */
  | { readonly type: "entryAdded" }
  | { readonly type: "runtimeReturned" }
  /** Time has passed. Harmless before `alarmAt`. */
  | { readonly type: "tick" };

export interface Moment {
  readonly now: number;
  /** From 0 to 1, so that a fleet's retries spread out. */
  readonly random: number;
}

const pauses = {
  retry: { initialMs: 1000, maxMs: 60_000 },
  wait: { initialMs: 5000, maxMs: 60_000 },
  slowRetry: { initialMs: 60_000, maxMs: 30 * 60_000 },
  removed: { initialMs: 5 * 60_000, maxMs: 60 * 60_000 },
};

/** An image is pulled again at once this many times. One that stays for `settledMs` starts the count afresh. */
const promptReturns = 2;
const settledMs = 60 * 60_000;

/** A retry of a Failed or Waiting entry shows only once it has lasted this long, so quick refusals never flap. */
const showRetryAfterMs = 2000;

export function newPull(askRegistry: boolean): PullState {
  const round = { attemptsBefore: 0 };
  return { step: "inspect", phase: "Waiting", attempts: 0, askRegistry, round, failures: 0, waits: 0 };
}

export function advance(state: PullState, event: PullEvent, settings: MergedSettings, moment: Moment): PullState {
  const { now } = moment;
  switch (event.type) {
    case "inspected":
      if (isNotEnough(event.image, settings)) return inspected(state, undefined, now);
      // A namespace takes over no image for which its own login was not accepted.
      if (settings.tenant && event.image?.id !== state.image?.id) return inspected(state, undefined, now);
      return inspected(state, event.image, now);
    case "started": {
      const round = { ...state.round, start: state.round.start ?? now };
      const started = { ...state, step: "pull", startTime: state.startTime ?? now, round } as const;
      const quiet = state.phase !== "Pulling" && state.reason !== undefined;
      return { ...(quiet ? started : asPulling(started)), attempt: { start: now } };
    }
    case "resolved":
      return { ...state, tagDigest: event.digest };
    case "progressed":
      return progressed(state, event.progress, now);
    case "advanced":
      return { ...state, attempt: state.attempt && { ...state.attempt, advancedAt: now } };
    case "waits":
      return { ...state, attempt: state.attempt && waitFor(event.wait, state.attempt, now) };
    case "succeeded":
      return succeed(count(state), event.image, now);
    case "failed":
      if (state.step === "check")
        return checkEnded(state, settings, moment, `cannot check whether the tag has moved: ${event.error.message}`);
      // Only the look at the node has failed, and the registry has been asked already.
      if (state.phase === "Succeeded")
        return attemptFailed({ ...state, askRegistry: false }, event.error, settings, moment);
      return attemptFailed(state, event.error, settings, moment);
    case "displaced":
      if (!event.image) return removed(state, moment);
      if (settings.tenant || isNotEnough(event.image, settings)) return newPull(true);
      return succeed({ ...state, tagDigest: undefined }, { ...event.image, method: "present" }, now);
    case "refused":
      return fail(state, event.error, moment);
    case "accessChanged":
      return { ...state, image: state.image && { ...state.image, private: event.private } };
    case "checked": {
      const { digest: tagDigest } = event;
      const moved = !tagDigest || (tagDigest !== state.image?.digest && tagDigest !== state.tagDigest);
      return { ...(moved ? newPull(true) : checkEnded(state, settings, moment)), tagDigest };
    }
    case "checkWanted":
      return checkAt(state, settings) === Infinity ? state : { ...state, step: "check" };
    case "inputsChanged":
      if (isNotEnough(state.image, settings)) return { ...state, step: "inspect" };
      if (state.phase === "Succeeded" && settings.refreshSeconds === undefined) return { ...state, message: undefined };
      if (state.phase !== "Failed") return state.step === "sleep" ? { ...state, step: "inspect" } : state;
      return { ...newPull(state.askRegistry), ...history(state), round: { attemptsBefore: state.attempts } };
    case "registryNotNeeded":
      return advance({ ...state, askRegistry: false }, { type: "inputsChanged" }, settings, moment);
    case "entryAdded":
      if (state.phase === "Succeeded") return { ...state, step: "inspect" };
      return advance(state, { type: "inputsChanged" }, settings, moment);
    case "runtimeReturned":
      return waitsForRuntime(state) ? { ...state, step: "inspect" } : state;
    case "tick":
      return tick(state, settings, moment);
  }
}

/** When the state next needs a tick. Infinity if it needs none. */
export function alarmAt(state: PullState, settings: MergedSettings): number {
  const times = [deadlineAt, timeoutAt, showRetryAt, wakeAt, checkAt];
  return Math.min(...times.map((time) => time(state, settings)));
}

export function slowRetryAt(failures: number, moment: Moment): number {
  return after(pauses.slowRetry, failures, moment);
}

export function waitsForRuntime({ step, phase, reason }: PullState): boolean {
  return step === "sleep" && phase === "Waiting" && reason === "RuntimeUnavailable";
}

/** A private image does not do for an entry that may have it open. One kept for a rollback may only have lost its Secret. */
function isNotEnough(image: LocalImage | undefined, { openSecrets, earlier }: MergedSettings): boolean {
  return !!image?.private && !!openSecrets && (earlier === undefined || openSecrets.length > 0);
}

function deadlineAt({ round }: PullState, { activeDeadlineSeconds = Infinity }: MergedSettings): number {
  return (round.start ?? Infinity) + activeDeadlineSeconds * 1000;
}

function timeoutAt({ attempt }: PullState, { timeoutSeconds }: MergedSettings): number {
  return !attempt || attempt.isInLine ? Infinity : (attempt.advancedAt ?? attempt.start) + timeoutSeconds * 1000;
}

function showRetryAt({ attempt, phase }: PullState): number {
  return attempt && phase !== "Pulling" ? attempt.start + showRetryAfterMs : Infinity;
}

function wakeAt(state: PullState, { permanent }: MergedSettings): number {
  const wakes = state.step === "sleep" && (permanent || state.phase !== "Failed");
  return wakes ? (state.wakeAt ?? Infinity) : Infinity;
}

function checkAt(
  { step, phase, checkedAt, completionTime = 0 }: PullState,
  { refreshSeconds = Infinity }: MergedSettings,
): number {
  return step === "rest" && phase === "Succeeded" ? (checkedAt ?? completionTime) + refreshSeconds * 1000 : Infinity;
}

function tick(state: PullState, settings: MergedSettings, moment: Moment): PullState {
  const due = (time: typeof deadlineAt) => time(state, settings) <= moment.now;
  if (due(deadlineAt)) {
    const last = state.message && state.phase !== "Failed" ? `; the last problem was: ${state.message}` : "";
    const message = `not done within pullPolicy.activeDeadlineSeconds (${settings.activeDeadlineSeconds})${last}`;
    return fail(state.attempt ? count(state) : state, new PullError("DeadlineExceeded", message), moment);
  }
  if (due(timeoutAt)) {
    const message = `the pull made no progress for ${settings.timeoutSeconds} s (pullPolicy.timeoutSeconds)`;
    return attemptFailed(state, new PullError("Timeout", message), settings, moment);
  }
  if (due(showRetryAt)) return { ...asPulling(state), message: undefined };
  if (due(wakeAt)) return { ...state, step: "inspect" };
  if (due(checkAt)) return { ...state, step: "check" };
  return state;
}

/** Up to a tenth of the interval is taken off at random, so that a fleet's checks spread out. */
function checkEnded(
  state: PullState,
  { refreshSeconds = 0 }: MergedSettings,
  { now, random }: Moment,
  message?: string,
): PullState {
  return { ...state, step: "rest", checkedAt: now - 100 * refreshSeconds * random, message };
}

function removed({ removals: earlier = 0, completionTime = 0 }: PullState, moment: Moment): PullState {
  const removals = (moment.now - completionTime < settledMs ? earlier : 0) + 1;
  const again = { ...newPull(false), removals };
  if (removals <= promptReturns) return again;
  const wakeAt = after(pauses.removed, removals - promptReturns, moment);
  const message = `the image was removed ${removals} times in a row, as the kubelet does when the disk is nearly full. It is pulled again at ${timestamp(wakeAt)}; set pin: true to keep it, or free some space`;
  return { ...again, step: "sleep", reason: "ImageRemoved", message, wakeAt };
}

function inspected(state: PullState, image: LocalImage | undefined, now: number): PullState {
  // A Succeeded pull is inspected to see whether its image is still there.
  if (state.phase === "Succeeded") {
    if (image && image.id === state.image?.id) {
      return {
        ...state,
        step: "rest",
        ...(image.private !== state.image.private && { image: { ...state.image, private: image.private } }),
      };
    }
    return inspected(newPull(state.askRegistry), image, now);
  }
  if (!image || state.askRegistry) return { ...state, step: "queue" };
  // Nobody knows how old this image is, so a check of its tag is overdue.
  return { ...succeed(state, { ...image, method: "present" }, now), checkedAt: 0, tagDigest: undefined };
}

function waitFor(wait: Wait | undefined, attempt: Attempt, now: number): Attempt {
  return { ...attempt, isInLine: wait === "Lock" || wait === "Queue", ...(attempt.isInLine && { advancedAt: now }) };
}

/** Another pull, ours or the kubelet's, has its layers. One that also downloads must get on with that. */
function waitedForLayers({ busySeconds: before }: Progress, { busySeconds: after }: Progress): boolean {
  if (!before || !after || after.download > before.download) return false;
  return after.lock > before.lock || after.kubelet > before.kubelet;
}

/** An attempt's first report tells what was there before it. */
function progressed(state: PullState, progress: Progress, now: number): PullState {
  const { attempt, mostBytes = 0 } = state;
  if (!attempt) return state;
  const last = attempt.progress ?? progress;
  const advanced =
    progress.bytesDone > last.bytesDone ||
    progress.bytesUnpacked > last.bytesUnpacked ||
    waitedForLayers(last, progress);
  const gainedGround = attempt.gainedGround || progress.bytesDone > Math.max(last.bytesDone, mostBytes);
  return {
    ...state,
    attempt: { ...attempt, progress, gainedGround, ...(advanced && { advancedAt: now }) },
    mostBytes: Math.max(mostBytes, progress.bytesDone),
    ...(state.phase === "Pulling" && { progress }),
  };
}

function attemptFailed(state: PullState, error: PullError, settings: MergedSettings, moment: Moment): PullState {
  const { reason, message } = error;
  const paused = { step: "sleep", attempt: undefined, counted: false, image: undefined, reason, message } as const;
  const runtimeIsAway = reason === "RuntimeUnavailable";
  if (error.recovery === "waiting" || runtimeIsAway) {
    const waits = state.waits + 1;
    const attempts = state.attempts - (state.counted ? 1 : 0);
    const due = error.retryAt ?? after(runtimeIsAway ? pauses.retry : pauses.wait, waits, moment);
    // A time that has passed must not make a tight loop.
    const wakeAt = Math.max(due, moment.now + pauses.retry.initialMs);
    return { ...state, ...paused, phase: "Waiting", completionTime: undefined, attempts, waits, wakeAt };
  }
  if (error.recovery === "retryable" && state.attempt?.gainedGround) {
    // It stays counted, so the next attempt takes its number.
    return { ...asPulling(state), step: "inspect", attempt: undefined, message };
  }
  const counted = { ...count(state), startTime: state.startTime ?? moment.now };
  const inRound = counted.attempts - state.round.attemptsBefore;
  if (error.recovery === "permanent" || state.round.slow || inRound > settings.backoffLimit) {
    return fail(counted, error, moment);
  }
  const wakeAt = after(pauses.retry, inRound, moment);
  return { ...counted, ...paused, phase: "Pulling", completionTime: undefined, wakeAt };
}

function fail(state: PullState, { reason, message }: PullError, moment: Moment): PullState {
  const failures = state.failures + 1;
  return {
    ...newPull(state.askRegistry),
    ...history(state),
    step: reason === "InvalidReference" ? "rest" : "sleep",
    phase: "Failed",
    completionTime: moment.now,
    reason,
    message,
    round: { attemptsBefore: state.attempts, slow: true },
    failures,
    wakeAt: slowRetryAt(failures, moment),
  };
}

function succeed(
  { attempts, startTime, askRegistry, tagDigest, removals }: PullState,
  image: PulledImage,
  now: number,
): PullState {
  const times = { startTime: startTime ?? now, completionTime: now };
  const round = { attemptsBefore: attempts };
  return {
    ...newPull(askRegistry),
    ...times,
    step: "rest",
    phase: "Succeeded",
    attempts,
    image,
    round,
    tagDigest,
    removals,
  };
}

/** The message of the last failure stays, as the reason for this attempt. */
function asPulling(state: PullState): PullState {
  const progress = state.attempt?.progress ?? state.progress;
  return { ...count(state), phase: "Pulling", reason: undefined, completionTime: undefined, progress };
}

function count(state: PullState): PullState {
  return state.counted ? state : { ...state, attempts: state.attempts + 1, counted: true };
}

function history({ attempts, startTime, progress, removals }: PullState) {
  return { attempts, startTime, progress, removals };
}

function after(backoff: Backoff, nth: number, { now, random }: Moment): number {
  return now + backoffDelay(backoff, nth, () => random);
}
