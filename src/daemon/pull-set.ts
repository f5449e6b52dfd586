// All of a node's pulls, kept in step with its NodeImage.
import PQueue from "p-queue";
import type { NodeImage, ObservedRequest } from "../api/v1alpha1/index.ts";
import { observedRequests, reportsOf, type Reports } from "../entries/reports.ts";
import { wantedPulls, type WantedPull } from "../entries/wanted.ts";
import { keyOf } from "../kube/resource.ts";
import { repositoryName } from "../oci/reference.ts";
import type { ImagesByName } from "./inventory.ts";
import type { PullSecret, ReadSecret } from "./pull-secrets.ts";
import { Pull, type PullContext } from "./pull.ts";
import { initialState } from "./restore.ts";

export type PullSetOptions = Omit<PullContext, "inspections" | "attempts" | "checks">;

const parallelChecks = 4;
const earlyCheckEveryMs = 5000;

export class PullSet {
  readonly #context: PullContext;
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
    const kept = new Set(sameObject ? wanted.map(({ key }) => key) : []);
    for (const [key, pull] of this.#pulls) {
      if (kept.has(key)) continue;
      pull.stop();
      this.#pulls.delete(key);
    }

    // Once we follow an object, its stored status is only an older copy of what we know.
    const reports = reportsOf((sameObject ? undefined : nodeImage) ?? {});
    for (const each of wanted) {
      const pull = this.#pulls.get(each.key);
      if (pull) pull.update(each);
      else this.#add(each, reports);
    }
  }

  #add(wanted: WantedPull, reports: Reports): void {
    const pull = new Pull(wanted, initialState(wanted, reports, Math.random()), this.#context);
    pull.tally.restore(wanted.entries.map(reports).find(Boolean)?.line);
    this.#pulls.set(wanted.key, pull);
  }

  /**
   * Another node asks for an image of this repository that this one lacks. Tags that are refreshed are checked, so that
   * a moved tag travels down the tree too. True if a pull may be about to bring the image.
   */
  expect(repository: string): boolean {
    const pulls = this.pulls.filter(
      ({ wanted: { reference } }) => "host" in reference && repositoryName(reference) === repository,
    );
    const now = this.#context.clock.monotonic();
    for (const pull of pulls) {
      if (now - (this.#checkedEarly.get(pull) ?? -Infinity) < earlyCheckEveryMs) continue;
      this.#checkedEarly.set(pull, now);
      pull.checkEarly();
    }
    return pulls.some(({ state }) => state.step !== "rest" && state.step !== "sleep");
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

  /** Finds the images that have gone from the node, in whole or in part. `damaged` holds image IDs. */
  async recheckImages(images: ImagesByName, damaged: ReadonlySet<string>): Promise<void> {
    for (const pull of this.pulls) {
      if (!pull.keptWarm) continue;
      const id = images.get(pull.wanted.key)?.id;
      if (id === undefined || id !== pull.state.image?.id || damaged.has(id)) await pull.recheckImage();
    }
  }

  /** Resolves once the backend has let go of every pull. Their states stay as they were. */
  async stop(): Promise<void> {
    for (const pull of this.#pulls.values()) pull.stop();
    const { inspections, attempts, checks } = this.#context;
    await Promise.all([inspections.onIdle(), attempts.onIdle(), checks.onIdle()]);
  }
}
