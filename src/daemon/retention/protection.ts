// The images that the kubelet's clean-up cannot take: those that we pin, and the private ones.
import type { ImageStore, ListedImage } from "../../images/store.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { byName, type ImagesByName } from "../inventory.ts";
import type { RecordEvent } from "../shell.ts";
import type { PinStatus } from "../status.ts";
import type { Claim, Wanted } from "./claims.ts";
import type { Footprints } from "./footprints.ts";
import { Pinner } from "./pinner.ts";
import { PrivateRetention } from "./private-retention.ts";

export interface ProtectionOptions {
  readonly store: ImageStore;
  readonly footprints: Footprints;
  readonly maxPinnedPercent: number;
  readonly recordEvent: RecordEvent;
}

const oldRuntime = "the runtime does not report the pin. It needs containerd 1.6.25, 1.7.10 or later";

export function namesToPin(wanted: Wanted): string[] {
  return [...wanted.values()].filter(({ settings }) => settings.pin).map(({ key }) => key);
}

/** Calls must not overlap. */
export class Protection {
  readonly #options: ProtectionOptions;
  readonly #pinner: Pinner | undefined;
  readonly #private: PrivateRetention | undefined;
  #pins: ReadonlyMap<string, PinStatus> = new Map();
  #pinnedIds: ReadonlySet<string> = new Set();

  constructor(options: ProtectionOptions) {
    const { store, footprints, maxPinnedPercent } = options;
    const pinner = store.pins && new Pinner(store.pins, footprints, maxPinnedPercent);
    const images = store.privateImages;
    this.#options = options;
    this.#pinner = pinner;
    this.#private = pinner && images && new PrivateRetention({ ...options, images, pinner });
  }

  /** By canonical name. */
  get pins(): ReadonlyMap<string, PinStatus> {
    return this.#pins;
  }

  /** Sets the pins and applies the budget. `inGrace` are the claims whose entries may come back. Gives the images after. */
  async apply(wanted: Wanted, inGrace: readonly Claim[], listed: ListedImage[], signal: AbortSignal) {
    await this.#private?.survey(new Set([...wanted.keys(), ...inGrace.map(({ name }) => name)]), signal);
    const named = byName(listed);
    const names = [...namesToPin(wanted), ...inGrace.filter(({ pin }) => pin).map(({ name }) => name)];
    const pins = names.flatMap((name) => named.get(name)?.id ?? []);
    const privately = this.#private?.budgetClaims(listed) ?? { wanted: [], unwanted: [], unrecorded: new Set() };
    const idsOf = (tenants: boolean) =>
      new Set(
        wanted
          .values()
          .flatMap(({ key, settings }) => (!!settings.tenant === tenants ? [named.get(key)?.id ?? ""] : [])),
      );
    const ofTenants = idsOf(true).difference(idsOf(false));
    let refused: ReadonlyMap<string, string>;
    let changed = true;
    try {
      const pinning = await this.#pinner?.pinOnly({ pins, ofTenants, ...privately }, signal);
      refused = pinning?.refused ?? new Map();
      changed = Boolean(await this.#private?.enforceBudget(refused, wanted, signal)) || Boolean(pinning?.changed);
    } catch (error) {
      // Trouble with pins must not stop images from being kept warm.
      refused = new Map(pins.filter((id) => !privately.wanted.includes(id)).map((id) => [id, messageOf(error)]));
    }
    this.#pinnedIds = new Set(pins.filter((id) => !refused.has(id)));
    const images = changed ? await this.#options.store.list(signal) : listed;
    this.#notePins(wanted, byName(images), refused, this.#pinnedIds.intersection(new Set(privately.wanted)));
    return images;
  }

  get usage(): Pinner["usage"] {
    return this.#pinner?.usage ?? {};
  }

  get hasPrivateImages(): boolean {
    return this.#private?.isEmpty === false;
  }

  isPrivate(name: string): boolean {
    return this.#private?.has(name) ?? false;
  }

  /** See `PrivateRetention.assertFits`. */
  async assertFits(name: string, digestNow: () => Promise<string | undefined>): Promise<void> {
    await this.#private?.assertFits(name, digestNow);
  }

  async isPinnedByOthers(name: string, signal: AbortSignal): Promise<boolean> {
    const { store } = this.#options;
    const image = byName(await store.list(signal)).get(name);
    return !!image?.pinned && !(await store.pins?.own(signal))?.includes(image.id);
  }

  /** Gives up private images while the disk is nearly full. True if any went. */
  async relieve(wanted: Wanted, signal: AbortSignal): Promise<boolean> {
    return (await this.#private?.relieve(this.#pinnedIds, wanted, signal)) ?? false;
  }

  /**
   * Takes an open name from the pods that have no credentials. Where the store cannot keep the image private, it is
   * removed, once no container uses it. An image that somebody else has pinned stays as it is, and so do the names in
   * `staying`.
   */
  async close(name: string, staying: ReadonlySet<string>, signal: AbortSignal): Promise<boolean> {
    const { store } = this.#options;
    const image = byName(await store.list(signal)).get(name);
    if (!image || (await this.isPinnedByOthers(name, signal))) return false;
    if (await store.privateImages?.close(name, staying, signal)) return true;
    if ((await store.inUse(signal)).has(image.id)) return false;
    const whole = image.names.every((each) => each === name || (each.includes("@") && !staying.has(each)));
    if (whole && image.pinned) await store.pins?.release(image.id, signal);
    return store.remove({ id: image.id, names: whole ? image.names : [name], whole }, signal);
  }

  /** `heldPrivately` are pinned whatever the runtime reports, since it does not know them. */
  #notePins(wanted: Wanted, images: ImagesByName, refused: ReadonlyMap<string, string>, heldPrivately: Set<string>) {
    const pins = new Map<string, PinStatus>();
    for (const { key, settings } of wanted.values()) {
      const image = images.get(key);
      if (!image) continue;
      if (this.#pinner ? image.pinned || heldPrivately.has(image.id) : settings.pin) {
        pins.set(key, { pinned: true });
      } else if (settings.pin) {
        const problem = `not pinned: ${refused.get(image.id) ?? oldRuntime}`;
        if (!this.#pins.get(key)?.problem) this.#options.recordEvent("Warning", "NotPinned", `${key}: ${problem}`);
        pins.set(key, { pinned: false, problem });
      }
    }
    this.#pins = pins;
  }
}
