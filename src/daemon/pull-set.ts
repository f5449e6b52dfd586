// All of a node's pulls, kept in step with its NodeImage.
import PQueue from "p-queue";
import type { NodeImage, ObservedRequest } from "../api/v1alpha1/index.ts";
import { hasSucceeded, observedRequests, reportsOf, type Reports } from "../entries/reports.ts";
import { pullId, wantedImages, wantedPulls, type WantedPull } from "../entries/wanted.ts";
import { keyOf } from "../kube/resource.ts";
import { repositoryOf } from "../oci/reference.ts";
import type { ImagesByName } from "./inventory.ts";
import type { PullSecret, ReadSecret } from "./pull-secrets.ts";
import { Pull, type PullContext } from "./pull.ts";
import { Quota } from "./quota.ts";
import { initialState } from "./restore.ts";

export type PullSetOptions = Omit<PullContext, "inspections" | "attempts" | "checks" | "quota">;

const parallelChecks = 4;
const earlyCheckEveryMs = 5000;

export class PullSet {
  readonly #context: PullContext;
  /** Each namespace has its own quota, and its own checks, so that its slow registry holds up no other. */
  readonly #tenants = new Map<string, PullContext>();
  readonly #pulls = new Map<string, Pull>();
  readonly #checkedEarly = new WeakMap<Pull, number>();
  #source: { uid: string | undefined; generation: number | undefined; requests: ObservedRequest[] } | undefined;

  constructor(context: PullSetOptions) {
    const queues = {
      inspections: new PQueue({ concurrency: 1 }),
      attempts: new PQueue(),
      checks: new PQueue({ concurrency: parallelChecks }),
    };
    this.#context = { ...context, ...queues };
  }

  get pulls(): Pull[] {
    return [...this.#pulls.values()];
  }

  /** What the node should keep. A namespace pins no image that it may not have. */
  get images(): WantedPull[] {
    return wantedImages(
      this.pulls.flatMap(({ wanted: { entries }, entitled }) =>
        entitled ? entries : entries.map((entry) => ({ ...entry, settings: { ...entry.settings, pin: false } })),
      ),
    );
  }

  /** The object and the generation of it that the pulls follow. */
  get source() {
    return this.#source;
  }

  /** Undefined, for an object that was deleted, cancels every pull. */
  follow(nodeImage: NodeImage | undefined): void {
    const { uid, generation } = nodeImage?.metadata ?? {};
    const sameObject = this.#source !== undefined && this.#source.uid === uid;
    this.#source = nodeImage && { uid, generation, requests: observedRequests(nodeImage.spec) };

    const wanted = wantedPulls(nodeImage?.spec);
    const kept = new Set(sameObject ? wanted.map(pullId) : []);
    const ended = [...this.#pulls].flatMap(([id, pull]) => (kept.has(id) ? [] : pull));
    for (const pull of ended) pull.stop();
    const earlier = new Map([...this.#pulls].filter(([id]) => kept.has(id)));
    this.#pulls.clear();

    // Once we follow an object, its stored status is only an older copy of what we know.
    const reports = reportsOf((sameObject ? undefined : nodeImage) ?? {});
    const edited = nodeImage?.status?.observedGeneration !== generation;
    for (const each of wanted) {
      this.#pulls.set(pullId(each), earlier.get(pullId(each)) ?? this.#start(each, reports, edited));
    }
    for (const each of wanted) earlier.get(pullId(each))?.update(each);

    const freed = new Set(ended.map((pull) => pull.wanted.settings.tenant?.namespace));
    for (const pull of earlier.values()) if (freed.has(pull.wanted.settings.tenant?.namespace)) pull.quotaFreed();
    for (const { quota } of this.#tenants.values()) quota?.enforce();
  }

  #contextOf({ settings: { tenant } }: WantedPull): PullContext {
    if (!tenant) return this.#context;
    const own = () => ({ ...this.#context, checks: new PQueue({ concurrency: 1 }), quota: new Quota() });
    const context = this.#tenants.get(tenant.namespace) ?? own();
    this.#tenants.set(tenant.namespace, context);
    return context;
  }

  #start(wanted: WantedPull, reports: Reports, edited: boolean): Pull {
    const pull = new Pull(wanted, initialState(wanted, reports, edited, Math.random()), this.#contextOf(wanted));
    const line = wanted.entries.map(reports).find(Boolean)?.line;
    pull.tally.restore(line);
    pull.hasSucceeded = hasSucceeded(line);
    return pull;
  }

  /**
   * Another node asks for an image of this repository that this one lacks. Tags that are refreshed are checked, so that
   * a moved tag travels down the tree too. `queued` if a pull may be about to bring the image. Undefined if that is in
   * line behind repositories that the caller has no part in, and so may take any time.
   */
  expect(repository: string, callerWants: ReadonlySet<string> | undefined): "queued" | "unknown" | undefined {
    const pulls = this.pulls.filter(({ wanted }) => repositoryOf(wanted.key) === repository);
    const now = this.#context.clock.monotonic();
    for (const pull of pulls) {
      if (now - (this.#checkedEarly.get(pull) ?? -Infinity) < earlyCheckEveryMs) continue;
      this.#checkedEarly.set(pull, now);
      pull.checkEarly();
    }
    const active = pulls.filter(({ state }) => state.step !== "rest" && state.step !== "sleep");
    if (active.length === 0) return "unknown";
    const isInLine = this.#context.slots.waiting > 0 && active.every(({ state }) => state.step === "queue");
    const sharesWork = ({ wanted, state }: Pull) => state.step === "pull" && callerWants?.has(repositoryOf(wanted.key));
    return isInLine && !this.pulls.some(sharesWork) ? undefined : "queued";
  }

  /** Reads each Secret once, however many pulls have failed on it. */
  async recheckSecrets(signal: AbortSignal): Promise<void> {
    const reads = new Map<string, Promise<PullSecret>>();
    const readOnce: ReadSecret = (secret) => {
      const key = keyOf(secret);
      const read = reads.get(key) ?? this.#context.readSecret(secret, signal);
      reads.set(key, read);
      return read;
    };
    await Promise.all(this.pulls.map((pull) => pull.recheckSecrets(readOnce)));
  }

  /** Finds the images that have gone from the node, in whole or in part, or were opened or closed. `damaged` holds IDs. */
  async recheckImages(images: ImagesByName, damaged: ReadonlySet<string>, isPrivate: (name: string) => boolean) {
    for (const pull of this.pulls) {
      if (!pull.keptWarm) continue;
      const id = images.get(pull.wanted.key)?.id;
      const { image } = pull.state;
      const isAsKnown = image && image.id === id && !!image.private === isPrivate(pull.wanted.key);
      if (!isAsKnown || damaged.has(image.id)) await pull.recheckImage();
    }
  }

  /** Resolves once the backend has let go of every pull. Their states stay as they were. */
  async stop(): Promise<void> {
    for (const pull of this.#pulls.values()) pull.stop();
    const { inspections, attempts } = this.#context;
    const checks = [this.#context, ...this.#tenants.values()].map((context) => context.checks);
    await Promise.all([inspections, attempts, ...checks].map((queue) => queue.onIdle()));
  }
}
