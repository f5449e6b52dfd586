// The shell around one pull's state machine: it does the work that the state asks for, and keeps its alarm.
import { isDeepStrictEqual } from "node:util";
import type PQueue from "p-queue";
import { asksAgain, hasMore, mayNeedRegistry } from "../entries/entry.ts";
import type { MergedSettings, WantedPull } from "../entries/wanted.ts";
import type { Sharing } from "../images/layer-source.ts";
import type { PullQueue, Slot } from "../images/pull-queue.ts";
import type { LocalImage, PulledImage } from "../images/pull.ts";
import type { Puller } from "../images/puller.ts";
import type { ImageStore } from "../images/store.ts";
import { PullError } from "../oci/pull-error.ts";
import type { Reference } from "../oci/reference.ts";
import type { Clock } from "../time/clock.ts";
import type { AccessRequest } from "./access.ts";
import { DownloadTally, type Downloaded } from "./download-tally.ts";
import { PaceMeter } from "./pace-meter.ts";
import { readLogins, type ReadSecret } from "./pull-secrets.ts";
import { advance, alarmAt, newPull, type PullEvent, type PullState } from "./pull-state.ts";
import type { Quota } from "./quota.ts";

export interface ImageSource extends Pick<ImageStore, "inspect">, Pick<Puller, "head"> {
  pull(request: AccessRequest, slot: Slot, signal: AbortSignal): Promise<PulledImage>;
}

export interface PullContext {
  readonly backend: ImageSource;
  readonly readSecret: ReadSecret;
  readonly clock: Clock;
  /** One at a time, so that pulls reach `slots` in the order of their priority. */
  readonly inspections: PQueue;
  readonly slots: PullQueue;
  /** Has no limit: it keeps track of the attempts that wait for a slot or hold one. */
  readonly attempts: PQueue;
  /** For looks at a tag, which must not wait behind long pulls. */
  readonly checks: PQueue;
  /** Absent where the node has no peers. */
  readonly sharing?: ((sources: readonly string[], onReceived: (bytes: number) => void) => Sharing) | undefined;
  readonly onDownloaded?: (source: keyof Downloaded, bytes: number) => void;
  /** Of its namespace, if it has one. */
  readonly quota?: Quota;
  readonly onChange: (pull: Pull, before: PullState) => void;
  readonly onNotice: (pull: Pull, reason: string, message: string) => void;
}

const inspectTimeoutMs = 30_000;
const checkTimeoutMs = 60_000;

export class Pull {
  readonly tally = new DownloadTally();
  readonly meter = new PaceMeter();
  /** Also under an earlier daemon. */
  hasSucceeded = false;
  readonly #context: PullContext;
  #wanted: WantedPull;
  #state: PullState;
  #work = new AbortController();
  #cancelAlarm: (() => void) | undefined;
  /** Of the credentials that the last attempt had. */
  #fingerprint: string | undefined;
  #admitted: boolean;

  constructor(wanted: WantedPull, state: PullState, context: PullContext) {
    this.#wanted = wanted;
    this.#state = state;
    this.#context = context;
    this.#admitted = state.image !== undefined;
    if (state.image) context.quota?.restore(this, state.image.size);
    this.#startStep();
    this.#setAlarm();
  }

  get wanted(): WantedPull {
    return this.#wanted;
  }

  get state(): PullState {
    return this.#state;
  }

  /** Whether it has a say over the image. A namespace has none until the registry and its quota have let it have it. */
  get entitled(): boolean {
    return this.#admitted || !this.#context.quota;
  }

  /** It has succeeded before, and its image is being looked for. */
  get unconfirmed(): boolean {
    return this.#state.phase === "Succeeded" && this.#state.step === "inspect";
  }

  /** Follows an edit of the spec. An attempt that runs goes on under the new limits. */
  update(wanted: WantedPull): void {
    const before = this.#wanted;
    this.#wanted = wanted;
    if (asksAgain(before.entries, wanted.entries)) {
      this.#enter(newPull(true), true);
    } else {
      if (this.#noLongerNeedsRegistry(before)) this.#dispatch({ type: "registryNotNeeded" });
      if (!sameInputs(before.settings, wanted.settings)) this.#dispatch({ type: "inputsChanged" });
      if (hasMore(wanted.entries, before.entries)) this.#dispatch({ type: "entryAdded" });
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
    const { fingerprint } = await readLogins(reference, settings, readSecret, signal);
    const changed = fingerprint !== undefined && fingerprint !== this.#fingerprint;
    if (changed && !signal.aborted) this.#dispatch({ type: "inputsChanged" });
  }

  /** Another node has seen a tag of this repository move, so a check is not left until it is due. */
  checkEarly(): void {
    this.#dispatch({ type: "checkWanted" });
  }

  /** Whether the image should be on the node now. */
  get keptWarm(): boolean {
    return this.#state.phase === "Succeeded" && this.#state.step !== "inspect" && this.#wanted.settings.permanent;
  }

  /** Looks for the image of a pull that has succeeded. While the store does not answer, the entry stays as it is. */
  async recheckImage(): Promise<void> {
    if (this.#state.phase !== "Succeeded" || this.unconfirmed) return;
    const { signal } = this.#work;
    const image = await this.#find(this.#reference(), signal).catch(() => this.#state.image);
    if (signal.aborted) return;
    if (image && image.id === this.#state.image?.id) {
      if (image.private !== this.#state.image.private)
        this.#dispatch({ type: "accessChanged", private: image.private });
      return;
    }
    if (!this.keptWarm) return;
    if (!image) this.#context.onNotice(this, "ImageRemoved", "the image has gone from the node");
    this.#dispatch({ type: "displaced", image });
  }

  runtimeReturned(): void {
    this.#dispatch({ type: "runtimeReturned" });
  }

  refuse(error: PullError): void {
    this.#dispatch({ type: "refused", error });
  }

  /** Its namespace has let go of an image. */
  quotaFreed(): void {
    if (this.#state.reason === "LimitExceeded") this.#dispatch({ type: "inputsChanged" });
  }

  stop(): void {
    this.#context.quota?.release(this);
    this.#work.abort();
    this.#cancelAlarm?.();
  }

  /** Whether the entries that remain are content with an image that is there. */
  #noLongerNeedsRegistry({ entries: before }: WantedPull): boolean {
    const { entries } = this.#wanted;
    return this.#state.askRegistry && hasMore(before, entries) && !entries.some(mayNeedRegistry);
  }

  #dispatch(event: PullEvent): void {
    const bytes = sizeIn(event);
    const refusal = bytes === undefined ? undefined : this.#context.quota?.claim(this, bytes);
    if (refusal) return this.refuse(refusal);
    const moment = { now: this.#context.clock.now(), random: Math.random() };
    const next = advance(this.#state, event, this.#wanted.settings, moment);
    this.#enter(next, next.step !== this.#state.step && next.step !== "pull");
  }

  #enter(state: PullState, newStep: boolean): void {
    const before = this.#state;
    this.#state = state;
    this.hasSucceeded ||= state.phase === "Succeeded";
    this.#admitted = state.image !== undefined || (this.#admitted && state.reason !== "LimitExceeded");
    if (state.phase === "Failed" && state.step !== "pull" && !this.#admitted) this.#context.quota?.release(this);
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
    const { inspections, attempts, checks } = this.#context;
    if (this.#state.step === "inspect") this.#enqueue(inspections, (signal) => this.#inspect(signal));
    if (this.#state.step === "queue") this.#enqueue(attempts, (signal) => this.#attempt(signal));
    if (this.#state.step === "check") this.#enqueue(checks, (signal) => this.#check(signal));
  }

  /**
   * The queue's own signal fires only while the work waits. Given the real one, p-queue would count cancelled work
   * as done before the store has let go of it.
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
    const { askRegistry, phase, reason } = this.#state;
    // While the runtime is away, this look fails before any Secret is read.
    const needsNoLook = askRegistry && phase !== "Succeeded" && reason !== "RuntimeUnavailable";
    if (needsNoLook) return { type: "inspected", image: undefined };
    return { type: "inspected", image: await this.#find(reference, signal) };
  }

  #find(reference: Reference, signal: AbortSignal): Promise<LocalImage | undefined> {
    const late = () =>
      new PullError("RuntimeUnavailable", `the image store did not answer in ${inspectTimeoutMs / 1000} s`);
    return within(inspectTimeoutMs, late, signal, (limited) => this.#context.backend.inspect(reference, limited));
  }

  async #attempt(signal: AbortSignal): Promise<PullEvent> {
    const { priority, tenant } = this.#wanted.settings;
    using slot = await this.#context.slots.take(priority, signal, tenant?.namespace);
    signal.throwIfAborted();
    this.meter.waitsFor(undefined);
    this.#dispatch({ type: "started" });
    for (;;) {
      const { openSecrets } = this.#wanted.settings;
      const image = await this.#pull(slot, signal);
      // An edit meanwhile may have allowed it to be open.
      const isCurrent = !image.private || isDeepStrictEqual(openSecrets, this.#wanted.settings.openSecrets);
      if (!isCurrent) continue;
      this.tally.end();
      return { type: "succeeded", image };
    }
  }

  #pull(slot: Slot, signal: AbortSignal): Promise<PulledImage> {
    const { backend, onNotice } = this.#context;
    const sources = [...new Set(this.#wanted.entries.flatMap(({ settings }) => settings.sources ?? []))];
    const count = (source: keyof Downloaded) => (bytes: number) => {
      this.tally.add(source, bytes);
      this.#context.onDownloaded?.(source, bytes);
    };
    return this.#withLogins(signal, (target) =>
      backend.pull(
        {
          ...target,
          sandbox: this.#wanted.settings.sandbox,
          onProgress: (progress) => {
            if (signal.aborted) return;
            this.meter.note({ at: this.#context.clock.monotonic(), progress, downloaded: this.tally.downloaded });
            this.#dispatch({ type: "progressed", progress });
          },
          onWait: (wait) => {
            if (signal.aborted) return;
            this.meter.waitsFor(wait);
            this.#dispatch({ type: "waits", wait });
          },
          onResolved: (digest) => {
            if (!signal.aborted) this.#dispatch({ type: "resolved", digest });
          },
          onAdvance: () => {
            if (!signal.aborted) this.#dispatch({ type: "advanced" });
          },
          onNotice: (reason, message) => onNotice(this, reason, message),
          onDownloaded: count("registry"),
          sharing: this.#context.sharing?.(sources, count("peers")),
        },
        slot,
        signal,
      ),
    );
  }

  async #check(signal: AbortSignal): Promise<PullEvent> {
    const late = () => new PullError("Timeout", `the registry did not answer in ${checkTimeoutMs / 1000} s`);
    const digest = await within(checkTimeoutMs, late, signal, (limited) =>
      this.#withLogins(limited, (target) => this.#context.backend.head(target, limited)),
    );
    return { type: "checked", digest };
  }

  async #withLogins<Result>(
    signal: AbortSignal,
    call: (target: Pick<AccessRequest, "reference" | "credentials" | "openCredentials">) => Promise<Result>,
  ): Promise<Result> {
    const reference = this.#reference();
    const logins = await readLogins(reference, this.#wanted.settings, this.#context.readSecret, signal);
    signal.throwIfAborted();
    this.#fingerprint = logins.fingerprint;
    if (logins.refusal) throw logins.refusal;
    try {
      return await call({ reference, credentials: logins.credentials, openCredentials: logins.openCredentials });
    } catch (error) {
      throw logins.explain(PullError.from(error));
    }
  }

  #reference(): Reference {
    if (this.#wanted.reference instanceof PullError) throw this.#wanted.reference;
    return this.#wanted.reference;
  }
}

function sizeIn(event: PullEvent): number | undefined {
  if (event.type === "progressed") return event.progress.bytesTotal;
  return event.type === "succeeded" ? event.image.size : undefined;
}

async function within<Result>(
  ms: number,
  late: () => PullError,
  signal: AbortSignal,
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const timeout = AbortSignal.timeout(ms);
  try {
    return await work(AbortSignal.any([signal, timeout]));
  } catch (error) {
    throw timeout.aborted ? late() : error;
  }
}

/** Priority has no bearing on how an attempt goes. */
function sameInputs(a: MergedSettings, b: MergedSettings): boolean {
  return isDeepStrictEqual({ ...a, priority: 0 }, { ...b, priority: 0 });
}
