// The shell around one pull's state machine: it does the work that the state asks for, and keeps its alarm.
import { isDeepStrictEqual } from "node:util";
import type PQueue from "p-queue";
import type { ImageBackend } from "../images/backend.ts";
import { PullError } from "../oci/pull-error.ts";
import type { Reference } from "../oci/reference.ts";
import type { Clock } from "../time/clock.ts";
import { readAccess, type ReadSecret } from "./pull-secrets.ts";
import { advance, alarmAt, newPull, type PullEvent, type PullState } from "./pull-state.ts";
import { asksAgain, hasMore, mayNeedRegistry, type Settings, type WantedPull } from "./wanted.ts";

export interface PullContext {
  readonly backend: ImageBackend;
  readonly readSecret: ReadSecret;
  readonly clock: Clock;
  /** One at a time, so that pulls reach `slots` in the order of their priority. */
  readonly inspections: PQueue;
  readonly slots: PQueue;
  readonly onChange: (pull: Pull, before: PullState) => void;
  readonly onNotice: (pull: Pull, reason: string, message: string) => void;
}

const inspectTimeoutMs = 30_000;

export class Pull {
  readonly #context: PullContext;
  #wanted: WantedPull;
  #state: PullState;
  #work = new AbortController();
  #cancelAlarm: (() => void) | undefined;
  /** Of the credentials that the last attempt had. */
  #fingerprint: string | undefined;

  constructor(wanted: WantedPull, state: PullState, context: PullContext) {
    this.#wanted = wanted;
    this.#state = state;
    this.#context = context;
    this.#startStep();
    this.#setAlarm();
  }

  get wanted(): WantedPull {
    return this.#wanted;
  }

  get state(): PullState {
    return this.#state;
  }

  /** Follows an edit of the spec. An attempt that runs goes on under the new limits. */
  update(wanted: WantedPull): void {
    const before = this.#wanted;
    this.#wanted = wanted;
    if (asksAgain(before.entries, wanted.entries)) {
      this.#enter(newPull(true), true);
    } else if (this.#lostItsAsker(before)) {
      this.#dispatch({ type: "askerLeft" });
    } else if (hasMore(wanted.entries, before.entries) || !sameInputs(before.settings, wanted.settings)) {
      this.#dispatch({ type: "inputsChanged" });
    }
    if (before.settings.priority !== wanted.settings.priority && this.#state.step === "queue") this.#startStep();
    this.#setAlarm();
  }

  /** Tries again at once if the pull failed on credentials, and they have changed since. */
  async recheckSecrets(readSecret: ReadSecret): Promise<void> {
    const { reference, settings } = this.#wanted;
    const { phase, step, reason } = this.#state;
    const refused = phase === "Failed" && (reason === "Unauthorized" || reason === "SecretUnavailable");
    if (!refused || step !== "sleep" || !settings.permanent || settings.pullSecrets.length === 0) return;
    if (reference instanceof PullError) return;
    const { signal } = this.#work;
    const { fingerprint } = await readAccess(reference, settings, readSecret, signal);
    const changed = fingerprint !== undefined && fingerprint !== this.#fingerprint;
    if (changed && !signal.aborted) this.#dispatch({ type: "inputsChanged" });
  }

  stop(): void {
    this.#work.abort();
    this.#cancelAlarm?.();
  }

  /** Whether the entries that remain are content with an image that is there. */
  #lostItsAsker({ entries: before }: WantedPull): boolean {
    const { entries } = this.#wanted;
    return this.#state.askRegistry && hasMore(before, entries) && !entries.some(mayNeedRegistry);
  }

  #dispatch(event: PullEvent): void {
    const moment = { now: this.#context.clock.now(), random: Math.random() };
    const next = advance(this.#state, event, this.#wanted.settings, moment);
    this.#enter(next, next.step !== this.#state.step && next.step !== "pull");
  }

  #enter(state: PullState, newStep: boolean): void {
    const before = this.#state;
    this.#state = state;
    if (newStep) this.#startStep();
    this.#setAlarm();
    this.#context.onChange(this, before);
  }

  #setAlarm(): void {
    this.#cancelAlarm?.();
    const { clock } = this.#context;
    const delay = alarmAt(this.#state, this.#wanted.settings) - clock.now();
    if (delay !== Infinity) this.#cancelAlarm = clock.after(delay, () => this.#dispatch({ type: "tick" }));
  }

  #startStep(): void {
    this.#work.abort();
    this.#work = new AbortController();
    const { inspections, slots } = this.#context;
    if (this.#state.step === "inspect") this.#enqueue(inspections, (signal) => this.#inspect(signal));
    if (this.#state.step === "queue") this.#enqueue(slots, (signal) => this.#attempt(signal));
  }

  /**
   * The queue's own signal fires only while the work waits. Given the real one, p-queue would free the slot of a
   * cancelled pull before the backend has let go of it.
   */
  #enqueue(queue: PQueue, work: (signal: AbortSignal) => Promise<PullEvent>): void {
    const { signal } = this.#work;
    const waiting = new AbortController();
    const leave = () => waiting.abort();
    signal.addEventListener("abort", leave);
    const run = async () => {
      signal.removeEventListener("abort", leave);
      // A free queue calls this at once, in the middle of the change of state that asked for it.
      await Promise.resolve();
      if (!signal.aborted) await this.#perform(work);
    };
    queue.add(run, { priority: this.#wanted.settings.priority, signal: waiting.signal }).catch((error: unknown) => {
      if (!waiting.signal.aborted) throw error;
    });
  }

  /** Runs work for the present step. Its outcome counts only if the pull is still at that step. */
  async #perform(work: (signal: AbortSignal) => Promise<PullEvent>): Promise<void> {
    const { signal } = this.#work;
    const event = await work(signal).catch((error) => ({ type: "failed", error: PullError.from(error) }) as const);
    if (!signal.aborted) this.#dispatch(event);
  }

  async #inspect(signal: AbortSignal): Promise<PullEvent> {
    const reference = this.#reference();
    if (this.#state.askRegistry && this.#state.phase !== "Succeeded") return { type: "inspected", image: undefined };
    const timeout = AbortSignal.timeout(inspectTimeoutMs);
    try {
      const image = await this.#context.backend.inspect(reference, AbortSignal.any([signal, timeout]));
      return { type: "inspected", image };
    } catch (error) {
      if (!timeout.aborted) throw error;
      throw new PullError("RuntimeUnavailable", `the image store did not answer in ${inspectTimeoutMs / 1000} s`);
    }
  }

  async #attempt(signal: AbortSignal): Promise<PullEvent> {
    const { backend, readSecret, onNotice } = this.#context;
    const reference = this.#reference();
    const { settings } = this.#wanted;
    this.#dispatch({ type: "started" });
    const { credentials, refusal, explain, fingerprint } = await readAccess(reference, settings, readSecret, signal);
    signal.throwIfAborted();
    this.#fingerprint = fingerprint;
    if (refusal) throw refusal;
    try {
      const image = await backend.pull(
        {
          reference,
          credentials,
          sandbox: settings.sandbox,
          onProgress: (progress) => {
            if (!signal.aborted) this.#dispatch({ type: "progressed", progress });
          },
          onNotice: (reason, message) => onNotice(this, reason, message),
        },
        signal,
      );
      return { type: "succeeded", image };
    } catch (error) {
      throw explain(PullError.from(error));
    }
  }

  #reference(): Reference {
    if (this.#wanted.reference instanceof PullError) throw this.#wanted.reference;
    return this.#wanted.reference;
  }
}

/** Priority has no bearing on how an attempt goes. */
function sameInputs(a: Settings, b: Settings): boolean {
  return isDeepStrictEqual({ ...a, priority: 0 }, { ...b, priority: 0 });
}
