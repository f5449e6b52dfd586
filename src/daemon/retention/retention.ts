// Notes what each pull brings, pins it, and removes it in the end. claims.ts and reclaim.ts decide, and this acts.
import { isDeepStrictEqual } from "node:util";
import type { NodeImage } from "../../api/v1alpha1/index.ts";
import { wantedPulls } from "../../entries/wanted.ts";
import type { ImageStore, ListedImage } from "../../images/store.ts";
import { PullError } from "../../oci/pull-error.ts";
import { parseReference } from "../../oci/reference.ts";
import { messageOf, type Logger } from "../../telemetry/logger.ts";
import type { Clock } from "../../time/clock.ts";
import { byName, type ImagesByName, type Inventory } from "../inventory.ts";
import { ProblemLog } from "../problem-log.ts";
import type { ShellHooks } from "../shell.ts";
import type { PinStatus } from "../status.ts";
import type { ClaimsFile } from "./claims-file.ts";
import { beginPull, followNode, followSpec, inGrace, type Claim, type Wanted } from "./claims.ts";
import { Pinner } from "./pinner.ts";
import { afterRelease, planReclaim } from "./reclaim.ts";

export interface RetentionOptions extends ShellHooks {
  readonly store: Pick<ImageStore, "pins" | "remove" | "abandon">;
  readonly inventory: Inventory;
  readonly file: ClaimsFile;
  readonly maxPinnedPercent: number;
  readonly clock: Clock;
  readonly log: Logger;
}

const oldRuntime = "the runtime does not report the pin. It needs containerd 1.6.25, 1.7.10 or later";

/** A pull can fail for these reasons after the runtime has recorded the image. */
const mayLeaveImage = new Set(["RuntimeUnavailable", "PullFailed", "PlatformMismatch"]);

export class Retention {
  readonly #options: RetentionOptions;
  readonly #pinner: Pinner | undefined;
  readonly #problems: ProblemLog;
  readonly #stopping = new AbortController();
  /** A cancelled attempt may overlap the next. */
  readonly #attempts = new Set<{ name: string }>();
  #claims: readonly Claim[];
  #spec: { uid: string | undefined; wanted: Wanted } | undefined;
  #nextRound: Promise<ImagesByName | undefined> | undefined;
  #pins: ReadonlyMap<string, PinStatus> = new Map();
  #settling = false;

  static async open(options: RetentionOptions): Promise<Retention> {
    return new Retention(options, await options.file.read());
  }

  private constructor(options: RetentionOptions, claims: readonly Claim[]) {
    this.#options = options;
    this.#claims = claims;
    this.#problems = new ProblemLog(options.log);
    this.#pinner = options.store.pins && new Pinner(options.store.pins, options.maxPinnedPercent);
  }

  /** By canonical name. */
  get pins(): ReadonlyMap<string, PinStatus> {
    return this.#pins;
  }

  /** A change of the pins in the spec has yet to reach the runtime. */
  get settling(): boolean {
    return this.#settling;
  }

  /** Nothing is removed or unpinned before the first call. */
  follow(nodeImage: NodeImage | undefined): void {
    const uid = nodeImage?.metadata.uid;
    const valid = wantedPulls(nodeImage?.spec).filter(({ reference }) => !(reference instanceof PullError));
    const pinnedBefore = this.#namesToPin();
    this.#spec = { uid, wanted: new Map(valid.map((pull) => [pull.key, pull])) };
    this.#settling ||= !isDeepStrictEqual(this.#namesToPin(), pinnedBefore);
    this.#claims = followSpec(this.#claims, this.#spec.wanted, uid, this.#options.clock.now());
    void this.reconcile();
  }

  /** Runs one attempt to pull `name`, and notes what it brings. The image has its pin by the time this resolves. */
  async track<Result>(name: string, pull: () => Promise<Result>, signal: AbortSignal): Promise<Result> {
    const { inventory } = this.#options;
    const attempt = { name };
    try {
      await inventory.exclusively(async () => {
        const running = this.#running();
        const images = await inventory.list(signal);
        // An earlier pull may have ended while the runtime was away, so that no round has seen what it brought.
        this.#claims = followNode(this.#claims, images, running);
        this.#attempts.add(attempt);
        this.#edit(name, (claim) => beginPull(claim, images));
        await this.#save();
      });
      const image = await pull();
      this.#edit(name, (claim) => ({ ...claim, unfinished: undefined }));
      return image;
    } catch (error) {
      // If the name appears after a pull that surely failed, that is somebody else's doing.
      const surelyFailed = !signal.aborted && !mayLeaveImage.has(PullError.from(error).reason);
      if (surelyFailed) this.#edit(name, (claim) => ({ ...claim, pulling: undefined }));
      throw error;
    } finally {
      this.#attempts.delete(attempt);
      await this.reconcile();
    }
  }

  /** Brings the node in line with the claims. Gives its images, unless it could not. Calls merge, and never reject. */
  reconcile(): Promise<ImagesByName | undefined> {
    return (this.#nextRound ??= this.#options.inventory.exclusively(async () => {
      // A free queue calls this at once, before the promise has been stored.
      await Promise.resolve();
      this.#nextRound = undefined;
      const { signal } = this.#stopping;
      const spec = this.#spec;
      if (!spec || signal.aborted) return undefined;
      const images = await this.#orLog("cannot list the images", this.#survey(spec.wanted, signal));
      if (spec === this.#spec) this.#settling = false;
      this.#options.onChange();
      if (images) {
        await this.#reclaim(images, signal);
        await this.#orLog("cannot drop unfinished downloads", this.#dropEnded(signal));
      }
      await this.#save();
      return images && byName(images);
    }));
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    await this.#options.inventory.exclusively(() => this.#save());
  }

  /** Lists the images, and sets their pins. */
  async #survey(wanted: Wanted, signal: AbortSignal): Promise<ListedImage[]> {
    const { inventory, clock } = this.#options;
    const running = this.#running();
    let images = await inventory.list(signal);
    this.#claims = followNode(followSpec(this.#claims, this.#wanted(), this.#spec?.uid, clock.now()), images, running);
    const ids = this.#idsToPin(byName(images));
    // Trouble with pins must not stop images from being kept warm.
    const pinning = await this.#pinner
      ?.pinOnly(ids, signal)
      .catch((error: unknown) => ({ changed: true, refused: new Map(ids.map((id) => [id, messageOf(error)])) }));
    if (pinning?.changed) images = await inventory.list(signal);
    this.#notePins(wanted, byName(images), pinning?.refused);
    return images;
  }

  /** Taken before a list of the images: a pull that ends after it is for the next round to settle. */
  #running(): Set<string> {
    return new Set([...this.#attempts].map(({ name }) => name));
  }

  #namesToPin(): string[] {
    return [...this.#wanted().values()].filter(({ settings }) => settings.pin).map(({ key }) => key);
  }

  #idsToPin(images: ImagesByName): string[] {
    const now = this.#options.clock.now();
    const names = [
      ...this.#namesToPin(),
      ...this.#claims.filter((claim) => claim.pin && inGrace(claim, now)).map(({ name }) => name),
    ];
    return names.flatMap((name) => images.get(name)?.id ?? []);
  }

  #notePins(wanted: Wanted, images: ImagesByName, refused: ReadonlyMap<string, string> | undefined): void {
    const pins = new Map<string, PinStatus>();
    for (const { key, settings } of wanted.values()) {
      const image = images.get(key);
      if (!image) continue;
      if (this.#pinner ? image.pinned : settings.pin) {
        pins.set(key, { pinned: true });
      } else if (settings.pin) {
        const problem = `not pinned: ${refused?.get(image.id) ?? oldRuntime}`;
        if (!this.#pins.get(key)?.problem) this.#options.recordEvent("Warning", "NotPinned", `${key}: ${problem}`);
        pins.set(key, { pinned: false, problem });
      }
    }
    this.#pins = pins;
  }

  async #reclaim(images: readonly ListedImage[], signal: AbortSignal): Promise<void> {
    const { store, clock, log, recordEvent } = this.#options;
    const spec = this.#spec;
    for (const release of planReclaim(this.#claims, this.#wanted(), images, clock.now())) {
      // The edit may want this image again, and has asked for another round.
      if (spec !== this.#spec) return;
      const { removal } = release;
      if (removal) {
        if (!(await this.#orLog("cannot reclaim an image", store.remove(removal, signal)))) continue;
        log.info(removal, "reclaimed an image");
        recordEvent("Normal", "Reclaimed", `removed ${removal.names.join(", ") || removal.id}`);
      }
      this.#claims = afterRelease(this.#claims, release);
    }
  }

  /** Drops the downloads of the entries that have gone, and then the claims that have nothing left. */
  async #dropEnded(signal: AbortSignal): Promise<void> {
    const { store, clock } = this.#options;
    const hasEnded = (claim: Claim) =>
      !this.#wanted().has(claim.name) && !claim.pulling && !inGrace(claim, clock.now());
    for (const { name } of this.#claims.filter((claim) => claim.unfinished && hasEnded(claim))) {
      await store.abandon(parseReference(name), signal);
      this.#edit(name, (claim) => ({ ...claim, unfinished: undefined }));
    }
    this.#claims = this.#claims.filter((claim) => claim.images.length > 0 || claim.unfinished || !hasEnded(claim));
  }

  #wanted(): Wanted {
    return this.#spec?.wanted ?? new Map();
  }

  #edit(name: string, change: (claim: Claim) => Claim): void {
    this.#claims = this.#claims.map((claim) => (claim.name === name ? change(claim) : claim));
  }

  #orLog<Result>(failure: string, work: Promise<Result>): Promise<Result | undefined> {
    return this.#problems.attempt(failure, work, this.#stopping.signal);
  }

  /** A full disk must stop neither a reclaim nor a pull to another disk. An image that goes unrecorded stays. */
  async #save(): Promise<void> {
    await this.#problems.attempt("cannot record what the daemon pulled", this.#options.file.save(this.#claims));
  }
}
