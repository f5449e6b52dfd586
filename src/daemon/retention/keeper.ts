// Stands between the pulls and the backend: it notes what each pull brings, pins it, and removes it in the end.
import { isDeepStrictEqual } from "node:util";
import PQueue from "p-queue";
import type { ImageBackend, ListedImage, PullRequest } from "../../images/backend.ts";
import { PullError } from "../../oci/pull-error.ts";
import { canonicalName, parseReference, type Reference } from "../../oci/reference.ts";
import { messageOf, type Logger } from "../../telemetry/logger.ts";
import type { Clock } from "../../time/clock.ts";
import type { ImageSource } from "../pull.ts";
import type { PinStatus } from "../status.ts";
import type { WantedPull } from "../wanted.ts";
import type { ClaimsFile } from "./claims-file.ts";
import { beginPull, followNode, followSpec, inGrace, inventoryOf } from "./claims.ts";
import type { Claim, Inventory, Wanted } from "./claims.ts";
import { Pinner } from "./pinner.ts";
import { afterParting, planReclaim } from "./reclaim.ts";

export interface KeeperOptions {
  readonly backend: ImageBackend;
  readonly file: ClaimsFile;
  readonly maxPinnedPercent: number;
  readonly clock: Clock;
  readonly log: Logger;
  /** `pins` or `settling` may have changed. */
  readonly onChange: () => void;
  readonly recordEvent: (type: "Normal" | "Warning", reason: string, message: string) => void;
}

const oldRuntime = "the runtime does not report the pin. It needs containerd 1.6.25, 1.7.10 or later";

/** A pull can fail for these reasons after the runtime has recorded the image. */
const mayLeaveImage = new Set(["RuntimeUnavailable", "PullFailed", "PlatformMismatch"]);

export class Keeper implements ImageSource {
  readonly #options: KeeperOptions;
  readonly #pinner: Pinner | undefined;
  /** One thing at a time, so that an image is never found present while it is being removed. */
  readonly #turns = new PQueue({ concurrency: 1 });
  readonly #stopping = new AbortController();
  /** A cancelled attempt may overlap the next. */
  readonly #attempts = new Set<{ name: string }>();
  #claims: readonly Claim[];
  #spec: { uid: string | undefined; wanted: Wanted } | undefined;
  #nextRound: Promise<Inventory | undefined> | undefined;
  #pins: ReadonlyMap<string, PinStatus> = new Map();
  #settling = false;
  /** The last error of each kind of work, so that one that lasts is logged once. */
  readonly #problems = new Map<string, string>();

  static async open(options: KeeperOptions): Promise<Keeper> {
    return new Keeper(options, await options.file.read());
  }

  private constructor(options: KeeperOptions, claims: readonly Claim[]) {
    this.#options = options;
    this.#claims = claims;
    this.#pinner = options.backend.pins && new Pinner(options.backend.pins, options.maxPinnedPercent);
  }

  /** By canonical name. */
  get pins(): ReadonlyMap<string, PinStatus> {
    return this.#pins;
  }

  /** A change of the pins in the spec has yet to reach the runtime. */
  get settling(): boolean {
    return this.#settling;
  }

  /** Nothing is removed or unpinned before the first call. `uid` is undefined if there is no NodeImage. */
  follow(uid: string | undefined, pulls: readonly WantedPull[]): void {
    const valid = pulls.filter(({ reference }) => !(reference instanceof PullError));
    const pinnedBefore = this.#namesToPin();
    this.#spec = { uid, wanted: new Map(valid.map((pull) => [pull.key, pull])) };
    this.#settling ||= !isDeepStrictEqual(this.#namesToPin(), pinnedBefore);
    this.#claims = followSpec(this.#claims, this.#spec.wanted, uid, this.#options.clock.now());
    void this.round();
  }

  inspect(reference: Reference, signal: AbortSignal) {
    return this.#turns.add(() => this.#options.backend.inspect(reference, signal));
  }

  head(...args: Parameters<ImageSource["head"]>) {
    return this.#options.backend.head(...args);
  }

  /** The image has its pin by the time this resolves. */
  async pull(request: PullRequest, signal: AbortSignal) {
    const { backend } = this.#options;
    const attempt = { name: canonicalName(request.reference) };
    try {
      await this.#turns.add(async () => {
        const running = this.#running();
        const images = await backend.list(signal);
        // An earlier pull may have ended while the runtime was away, so that no round has seen what it brought.
        this.#claims = followNode(this.#claims, images, running);
        this.#attempts.add(attempt);
        this.#edit(attempt.name, (claim) => beginPull(claim, images));
        await this.#save();
      });
      const image = await backend.pull(request, signal);
      this.#edit(attempt.name, (claim) => ({ ...claim, unfinished: undefined }));
      return image;
    } catch (error) {
      // If the name appears after a pull that surely failed, that is somebody else's doing.
      const surelyFailed = !signal.aborted && !mayLeaveImage.has(PullError.from(error).reason);
      if (surelyFailed) this.#edit(attempt.name, (claim) => ({ ...claim, pulling: undefined }));
      throw error;
    } finally {
      this.#attempts.delete(attempt);
      await this.round();
    }
  }

  /** Brings the node in line with the claims. Gives its images, unless it could not. Calls merge, and never reject. */
  round(): Promise<Inventory | undefined> {
    return (this.#nextRound ??= this.#turns.add(async () => {
      // A free queue calls this at once, before the promise has been stored.
      await Promise.resolve();
      this.#nextRound = undefined;
      const { signal } = this.#stopping;
      const spec = this.#spec;
      if (!spec || signal.aborted) return undefined;
      const images = await this.#logFailure("cannot list the images", this.#survey(spec.wanted, signal));
      if (spec === this.#spec) this.#settling = false;
      this.#options.onChange();
      if (images) {
        await this.#reclaim(images, signal);
        await this.#logFailure("cannot drop unfinished downloads", this.#dropEnded(signal));
      }
      await this.#save();
      return images && inventoryOf(images);
    }));
  }

  /** The IDs of the wanted images that have lost a part. Never rejects. */
  async damaged(inventory: Inventory): Promise<ReadonlySet<string>> {
    const ids = new Set([...this.#wanted().keys()].flatMap((name) => inventory.get(name)?.id ?? []));
    const looking = ids.size > 0 ? this.#options.backend.damaged?.(ids, this.#stopping.signal) : undefined;
    return new Set(looking && (await this.#logFailure("cannot check the images' layers", looking)));
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    await this.#turns.add(() => this.#save());
  }

  /** Lists the images, and sets their pins. */
  async #survey(wanted: Wanted, signal: AbortSignal): Promise<ListedImage[]> {
    const { backend, clock } = this.#options;
    const running = this.#running();
    let images = await backend.list(signal);
    this.#claims = followNode(followSpec(this.#claims, this.#wanted(), this.#spec?.uid, clock.now()), images, running);
    const ids = this.#idsToPin(inventoryOf(images));
    // Trouble with pins must not stop images from being kept warm.
    const pinning = await this.#pinner
      ?.pinOnly(ids, signal)
      .catch((error: unknown) => ({ changed: true, refused: new Map(ids.map((id) => [id, messageOf(error)])) }));
    if (pinning?.changed) images = await backend.list(signal);
    this.#notePins(wanted, inventoryOf(images), pinning?.refused);
    return images;
  }

  /** Taken before a list of the images: a pull that ends after it is for the next round to settle. */
  #running(): Set<string> {
    return new Set([...this.#attempts].map(({ name }) => name));
  }

  #namesToPin(): string[] {
    return [...this.#wanted().values()].filter(({ settings }) => settings.pin).map(({ key }) => key);
  }

  #idsToPin(inventory: Inventory): string[] {
    const now = this.#options.clock.now();
    const names = [
      ...this.#namesToPin(),
      ...this.#claims.filter((claim) => claim.pin && inGrace(claim, now)).map(({ name }) => name),
    ];
    return names.flatMap((name) => inventory.get(name)?.id ?? []);
  }

  #notePins(wanted: Wanted, inventory: Inventory, refused: ReadonlyMap<string, string> | undefined): void {
    const pins = new Map<string, PinStatus>();
    for (const { key, settings } of wanted.values()) {
      const image = inventory.get(key);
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
    const { backend, clock, log, recordEvent } = this.#options;
    const spec = this.#spec;
    for (const parting of planReclaim(this.#claims, this.#wanted(), images, clock.now())) {
      // The edit may want this image again, and has asked for another round.
      if (spec !== this.#spec) return;
      const { removal } = parting;
      if (removal) {
        if (!(await this.#logFailure("cannot reclaim an image", backend.remove(removal, signal)))) continue;
        log.info(removal, "reclaimed an image");
        recordEvent("Normal", "Reclaimed", `removed ${removal.names.join(", ") || removal.id}`);
      }
      this.#claims = afterParting(this.#claims, parting);
    }
  }

  /** Drops the downloads of the entries that have gone, and then the claims that have nothing left. */
  async #dropEnded(signal: AbortSignal): Promise<void> {
    const { backend, clock } = this.#options;
    const hasEnded = (claim: Claim) =>
      !this.#wanted().has(claim.name) && !claim.pulling && !inGrace(claim, clock.now());
    for (const { name } of this.#claims.filter((claim) => claim.unfinished && hasEnded(claim))) {
      await backend.abandon(parseReference(name), signal);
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

  /** A full disk must stop neither a reclaim nor a pull to another disk. An image that goes unrecorded stays. */
  async #save(): Promise<void> {
    await this.#logFailure("cannot record what the daemon pulled", this.#options.file.save(this.#claims));
  }

  async #logFailure<Result>(message: string, work: Promise<Result>): Promise<Result | undefined> {
    try {
      const result = await work;
      this.#problems.delete(message);
      return result;
    } catch (err) {
      const isNews = !this.#stopping.signal.aborted && this.#problems.get(message) !== messageOf(err);
      if (isNews) this.#options.log.warn({ err }, message);
      this.#problems.set(message, messageOf(err));
      return undefined;
    }
  }
}
