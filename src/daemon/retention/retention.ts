// Notes what each pull brings, pins it, and removes it in the end. claims.ts and reclaim.ts decide, and this acts.
import { isDeepStrictEqual } from "node:util";
import type { ImageEvictionStatus } from "../../api/v1alpha1/index.ts";
import type { WantedPull } from "../../entries/wanted.ts";
import type { MakeRoom } from "../../images/pipeline/with-room.ts";
import type { PulledImage, PullRequest } from "../../images/pull.ts";
import type { ImageStore, ListedImage } from "../../images/store.ts";
import { PullError } from "../../oci/pull-error.ts";
import { canonicalName, parseReference, repositoryOf } from "../../oci/reference.ts";
import type { Logger } from "../../telemetry/logger.ts";
import type { Clock } from "../../time/clock.ts";
import { byName, type ImagesByName, type Inventory } from "../inventory.ts";
import { ProblemLog } from "../problem-log.ts";
import type { RecordEvent, ShellHooks } from "../shell.ts";
import type { PinStatus } from "../status.ts";
import type { Brought } from "./brought.ts";
import type { ClaimsFile } from "./claims-file.ts";
import { awaitsRollout, beginPull, followNode, followSpec, inGrace, type Claim, type Wanted } from "./claims.ts";
import { planEviction } from "./eviction.ts";
import { Footprints, totalBytes } from "./footprints.ts";
import { namesToPin, Protection } from "./protection.ts";
import { afterRelease, planReclaim } from "./reclaim.ts";
import { RoomMaker, type RoomPolicy } from "./room-maker.ts";

export interface RetentionSettings {
  /** The share of the image file system that our pins and private images may take. */
  readonly maxPinnedPercent: number;
  readonly makeRoom: RoomPolicy;
}

export interface RetentionOptions extends RetentionSettings, ShellHooks {
  readonly nodeName: string;
  readonly store: ImageStore;
  readonly inventory: Inventory;
  readonly file: ClaimsFile;
  readonly clock: Clock;
  readonly log: Logger;
}

interface Fetcher {
  readonly pull: (request: PullRequest) => Promise<PulledImage>;
  /** What the name points at in the registry. */
  readonly head: (request: PullRequest) => Promise<string | undefined>;
}

/** A pull can fail for these reasons after the runtime has recorded the image. */
const mayLeaveImage = new Set(["RuntimeUnavailable", "PullFailed", "PlatformMismatch"]);

export class Retention {
  readonly #options: RetentionOptions;
  readonly #footprints: Footprints;
  readonly #protection: Protection;
  readonly #room: RoomMaker;
  readonly #problems: ProblemLog;
  readonly #stopping = new AbortController();
  /** A cancelled attempt may overlap the next, and one namespace's another's. */
  readonly #attempts = new Set<{ name: string; overlaps: boolean }>();
  #claims: readonly Claim[];
  #spec: { uid: string | undefined; wanted: Wanted } | undefined;
  #nextRound: Promise<ImagesByName | undefined> | undefined;
  #settling = false;

  static async open(options: RetentionOptions): Promise<Retention> {
    return new Retention(options, await options.file.read());
  }

  private constructor(options: RetentionOptions, claims: readonly Claim[]) {
    const recordEvent: RecordEvent = (type, reason, message) => {
      const namesTenants = this.#claims.some(
        ({ name, ofTenants }) => ofTenants && message.includes(repositoryOf(name)),
      );
      if (!namesTenants) options.recordEvent(type, reason, message);
    };
    this.#options = { ...options, recordEvent };
    this.#claims = claims;
    this.#problems = new ProblemLog(options.log);
    this.#footprints = new Footprints(options.store);
    this.#room = new RoomMaker({ ...options, footprints: this.#footprints }, options.file.brought, claims);
    this.#protection = new Protection({ ...this.#options, footprints: this.#footprints });
  }

  /** By canonical name. */
  get pins(): ReadonlyMap<string, PinStatus> {
    return this.#protection.pins;
  }

  /** A change of the pins in the spec has yet to reach the runtime. */
  get settling(): boolean {
    return this.#settling;
  }

  /** `uid` is the NodeImage's, if there is one. Nothing is removed or unpinned before the first call. */
  follow(uid: string | undefined, images: readonly WantedPull[]): void {
    const valid = images.filter(({ reference }) => !(reference instanceof PullError));
    const pinnedBefore = namesToPin(this.#wanted());
    this.#spec = { uid, wanted: new Map(valid.map((pull) => [pull.key, pull])) };
    this.#settling ||= !isDeepStrictEqual(namesToPin(this.#wanted()), pinnedBefore);
    this.#claims = followSpec(this.#claims, this.#spec.wanted, uid, this.#options.clock.now());
    void this.reconcile();
  }

  /** Runs one attempt to pull `name`, and notes what it brings. The image has its pin by the time this resolves. */
  async track(request: PullRequest, { pull, head }: Fetcher, signal: AbortSignal): Promise<PulledImage> {
    const name = canonicalName(request.reference);
    if (request.private) await this.#protection.assertFits(name, () => head(request));
    const image = await this.#record(name, () => pull({ ...request, makeRoom: this.makeRoom }), signal);
    if (image.private) await this.#protection.assertFits(name, async () => image.digest);
    else await this.#options.store.privateImages?.release(name, signal);
    return image;
  }

  /** Removes images that nothing wants, as far as the policy allows. */
  readonly makeRoom: MakeRoom = async (refusal, signal, lookCloser) => {
    const now = this.#options.clock.now();
    const waits = (claim: Claim) => inGrace(claim, now) || awaitsRollout(claim, now);
    const isNeeded = (name: string) =>
      !this.#spec || this.#wanted().has(name) || this.#claims.some((claim) => claim.name === name && waits(claim));
    const make = () => this.#room.makeRoom(refusal, isNeeded, lookCloser !== undefined, signal);
    if (await this.#options.inventory.exclusively(make)) await lookCloser?.(signal);
  };

  /** Removes a name, a digest or an image ID for an ImageEviction, unless something holds it. */
  evict(target: string, dryRun: boolean, signal: AbortSignal): Promise<ImageEvictionStatus> {
    const { nodeName, store, inventory } = this.#options;
    return inventory.exclusively(async () => {
      if (!this.#spec) return { outcome: "Failed", message: "the daemon has yet to read its NodeImage" };
      const [images, users] = await Promise.all([inventory.list(signal), store.inUse(signal)]);
      const privateImages = (await store.privateImages?.list(signal)) ?? [];
      const held = { wanted: this.#wanted().values(), inGrace: this.#claimsInGrace().map(({ name }) => name) };
      const { answer, removal } = planEviction(target, { nodeName, images, privateImages, users, ...held });
      if (dryRun || !removal || (await store.remove(removal, signal))) return answer;
      return { outcome: "Failed", message: "the runtime cannot remove this name alone, or the image has just changed" };
    });
  }

  /** What we hold of these images. */
  async holdings(images: readonly ListedImage[], signal: AbortSignal) {
    const wanted = new Set(this.#wanted().keys());
    const brought = new Set(this.#room.brought.map(({ id }) => id));
    const ours = images.filter(({ id, names }) => brought.has(id) || names.some((name) => wanted.has(name)));
    const footprints = await this.#footprints.of(
      ours.map(({ id }) => id),
      signal,
    );
    const pinnedNames = new Set([...this.pins].flatMap(([name, { pinned }]) => (pinned ? name : [])));
    return { pinnedNames, disk: { imageBytes: totalBytes(footprints.values()), ...this.#protection.usage } };
  }

  /** The claim under which the daemon gave this image this name. */
  naming(name: string, id: string): Claim | undefined {
    return this.#claims.find(
      (claim) => claim.name === name && claim.images.some((each) => each.id === id && each.ownsName),
    );
  }

  /** Set if the daemon brought this image for an entry of this name, however long ago. */
  brought(name: string, id: string): Brought | undefined {
    return this.#room.brought.find((image) => image.id === id && image.names.includes(name));
  }

  /** As of the last round. */
  isPrivate(name: string): boolean {
    return this.#protection.isPrivate(name);
  }

  isPinnedByOthers(name: string, signal: AbortSignal): Promise<boolean> {
    return this.#protection.isPinnedByOthers(name, signal);
  }

  /** See `Protection.close`. */
  async close(name: string, staying: ReadonlySet<string>, signal: AbortSignal): Promise<boolean> {
    const closed = await this.#options.inventory.exclusively(() => this.#protection.close(name, staying, signal));
    if (closed) await this.reconcile();
    return closed;
  }

  /** Gives up private images while the disk is nearly full. True if any went. Cheap, and never rejects. */
  async relieve(): Promise<boolean> {
    if (!this.#protection.hasPrivateImages) return false;
    const relieve = () => this.#protection.relieve(this.#wanted(), this.#stopping.signal);
    return (await this.#orLog("cannot give up private images", this.#options.inventory.exclusively(relieve))) ?? false;
  }

  async #record(name: string, pull: () => Promise<PulledImage>, signal: AbortSignal): Promise<PulledImage> {
    const { inventory } = this.#options;
    const attempt = { name, overlaps: false };
    try {
      await inventory.exclusively(async () => {
        const running = this.#running();
        const images = await inventory.list(signal);
        // An earlier pull may have ended while the runtime was away, so that no round has seen what it brought.
        this.#claims = followNode(this.#claims, images, running);
        this.#room.follow(this.#claims, images);
        this.#attempts.add(attempt);
        if (running.has(name)) for (const each of this.#attempts) each.overlaps ||= each.name === name;
        this.#edit(name, (claim) => (attempt.overlaps && claim.pulling ? claim : beginPull(claim, images)));
        await this.#save();
      });
      const image = await pull();
      this.#edit(name, (claim) => ({ ...claim, unfinished: undefined }));
      return image;
    } catch (error) {
      // If the name appears after a pull that surely failed, that is somebody else's doing.
      const surelyFailed = !signal.aborted && !mayLeaveImage.has(PullError.from(error).reason);
      if (surelyFailed && !attempt.overlaps) this.#edit(name, (claim) => ({ ...claim, pulling: undefined }));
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
      const images = await this.#orLog("cannot list the images", this.#survey(signal));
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
  async #survey(signal: AbortSignal): Promise<ListedImage[]> {
    const { inventory, clock } = this.#options;
    const running = this.#running();
    const images = await inventory.list(signal);
    this.#footprints.follow(images);
    this.#claims = followNode(followSpec(this.#claims, this.#wanted(), this.#spec?.uid, clock.now()), images, running);
    this.#room.follow(this.#claims, images);
    return this.#protection.apply(this.#wanted(), this.#claimsInGrace(), images, signal);
  }

  #claimsInGrace(): Claim[] {
    const now = this.#options.clock.now();
    return this.#claims.filter((claim) => inGrace(claim, now));
  }

  /** Taken before a list of the images: a pull that ends after it is for the next round to settle. */
  #running(): Set<string> {
    return new Set([...this.#attempts].map(({ name }) => name));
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
    const saving = this.#options.file.save(this.#claims, this.#room.brought);
    await this.#problems.attempt("cannot record what the daemon pulled", saving);
  }
}
