// Closes the images that the daemon opened to every pod, once their entries no longer allow that.
import { wantedImages, type WantedPull } from "../entries/wanted.ts";
import { PullError } from "../oci/pull-error.ts";
import type { Logger } from "../telemetry/logger.ts";
import type { ImageAccess } from "./access.ts";
import type { ImagesByName, Inventory } from "./inventory.ts";
import { ProblemLog } from "./problem-log.ts";
import type { PullSet } from "./pull-set.ts";
import type { Pull } from "./pull.ts";
import type { Retention } from "./retention/retention.ts";

export interface CloserOptions {
  readonly access: ImageAccess;
  readonly retention: Retention;
  readonly inventory: Inventory;
  readonly pullSet: PullSet;
  readonly log: Logger;
  readonly reporter: { notice(wanted: WantedPull, reason: string, message: string): void };
}

export class ImageCloser {
  readonly #options: CloserOptions;
  readonly #problems: ProblemLog;

  constructor(options: CloserOptions) {
    this.#options = options;
    this.#problems = new ProblemLog(options.log);
  }

  /** Never rejects. */
  async closeWronglyOpen(images: ImagesByName, signal: AbortSignal): Promise<void> {
    for (const pull of this.#options.pullSet.pulls) {
      await this.#problems.attempt("cannot close an image", this.#closeIfOpen(pull, images, signal), signal);
    }
  }

  /** Whether an entry that may have it open has the image of this name, or somebody else has pinned it. */
  async isHeldOpen(name: string, signal: AbortSignal): Promise<boolean> {
    const { pullSet, retention } = this.#options;
    const holds = ({ wanted, state }: Pull) => wanted.key === name && wanted.settings.openSecrets && state.image;
    return pullSet.pulls.some(holds) || retention.isPinnedByOthers(name, signal);
  }

  async #closeIfOpen(pull: Pull, images: ImagesByName, signal: AbortSignal): Promise<void> {
    const { access, retention, pullSet, reporter } = this.#options;
    const { wanted } = pull;
    const { source } = pullSet;
    const image = await this.#ownImage(pull, images, signal);
    if (!image) return;
    const claim = retention.naming(wanted.key, image.id);
    const named = claim !== undefined && !claim.handedOver;
    if (!(await access.isWronglyOpen(this.#withSharers(wanted), image, named, signal))) return;
    const open = pullSet.pulls.filter((other) => other.entitled && other.wanted.settings.openSecrets?.length);
    const staying = new Set(open.map((other) => other.wanted.key));
    if (pullSet.source !== source || !(await retention.close(wanted.key, staying, signal))) return;
    reporter.notice(wanted, "ImageClosed", "it was open to every pod, and now pods need their own credentials");
    await pull.recheckImage();
  }

  /** The image of the pull's name, if the daemon put it there. A pull that waits or has failed may have an earlier one. */
  async #ownImage({ wanted, state, entitled }: Pull, images: ImagesByName, signal: AbortSignal) {
    const { retention, inventory } = this.#options;
    const { key, reference, settings } = wanted;
    if (state.image && state.image.method !== "present") return state.image;
    const id = state.image?.id ?? images.get(key)?.id;
    if (id === undefined || !entitled || state.step === "pull" || reference instanceof PullError) return undefined;
    const brought = retention.brought(key, id);
    // A namespace has no say over what the platform has left.
    const isOurs = brought ? brought.ofTenants || !settings.tenant : retention.naming(key, id);
    const image = isOurs ? (state.image ?? (await inventory.inspect(reference, signal))) : undefined;
    return image?.id === id ? image : undefined;
  }

  /** One namespace does not close an image that another, or the platform, may have open. */
  #withSharers(wanted: WantedPull): WantedPull {
    const { pulls } = this.#options.pullSet;
    const sharers = pulls.filter((pull) => pull.wanted.key === wanted.key && pull.entitled);
    return (sharers.length > 1 && wantedImages(sharers.flatMap((pull) => pull.wanted.entries))[0]) || wanted;
  }
}
