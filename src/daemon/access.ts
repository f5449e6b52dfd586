// Keeps an image that was pulled with a Secret as private as if a pod had pulled it.
import type { Entry } from "../entries/entry.ts";
import type { WantedPull } from "../entries/wanted.ts";
import type { LocalImage, PulledImage, PullRequest } from "../images/pull.ts";
import type { Puller } from "../images/puller.ts";
import { NameTaken, PrivateArtifact, PullError } from "../oci/pull-error.ts";
import { canonicalName, type Reference } from "../oci/reference.ts";
import type { KubeletChecks } from "./kubelet-checks.ts";
import { readLogins, type PullLogins, type ReadSecret } from "./pull-secrets.ts";

export type AccessRequest = PullRequest & Pick<PullLogins, "openCredentials">;

export interface AccessOptions {
  /** Undefined where no kubelet can see the store. */
  readonly kubelet: KubeletChecks | undefined;
  readonly puller: Pick<Puller, "head">;
  readonly readSecret: ReadSecret;
  /** Whether somebody else counts on the open image of this name. */
  readonly isHeldOpen: (name: string, signal: AbortSignal) => Promise<boolean>;
}

export class ImageAccess {
  readonly #options: AccessOptions;
  /** The open images that were found to need no Secret, so that none is read every few seconds. */
  readonly #needNoSecret = new WeakMap<Entry, string>();

  constructor(options: AccessOptions) {
    this.#options = options;
  }

  /** Only a login of an entry that allows it can open an image: one entry never opens what another's Secret fetched. */
  async pull(
    { openCredentials, ...request }: AccessRequest,
    pull: (request: PullRequest) => Promise<PulledImage>,
    signal: AbortSignal,
  ): Promise<PulledImage> {
    const hasPrivateLogin = request.credentials.length > (openCredentials?.length ?? 0);
    if (!hasPrivateLogin || !(await this.#options.kubelet?.areOn(signal))) return pull(request);
    const openly = (credentials: PullRequest["credentials"]) =>
      pull({ ...request, credentials }).catch((error: unknown) =>
        isRefusal(error) ? undefined : Promise.reject(error),
      );
    const open = openCredentials && (await openly(openCredentials));
    if (open) return open;
    try {
      return await pull({ ...request, private: true });
    } catch (error) {
      if (!(error instanceof PrivateArtifact || error instanceof NameTaken)) throw error;
      // A Secret may cover a whole registry, and with it what anybody may read.
      const asAnybody = !openCredentials && (await openly([]));
      if (asAnybody) return asAnybody;
      const name = canonicalName(request.reference);
      if (error instanceof PrivateArtifact || (await this.#options.isHeldOpen(name, signal))) throw error;
      return pull({ ...request, private: true, takesName: true });
    }
  }

  /**
   * Whether an image that the daemon recorded is open to every pod, and should not be: it was pulled before the kubelet
   * began to check, by release 0.1.0, or for an entry that no longer has `access: AnyPod`. `named` says that the daemon
   * gave it its name for this entry, and so with this entry's Secret.
   */
  async isWronglyOpen(wanted: WantedPull, image: LocalImage, named: boolean, signal: AbortSignal): Promise<boolean> {
    const { reference, settings, entries } = wanted;
    const { kubelet } = this.#options;
    if (!kubelet || image.private || reference instanceof PullError) return false;
    if (settings.pullSecrets.length === 0 || settings.openSecrets?.length) return false;
    if (entries.every((entry) => this.#needNoSecret.get(entry) === image.id)) return false;
    if (!(await kubelet.areOn(signal)) || (await kubelet.cover(image.id))) return false;
    if (await this.#needsSecret(reference, settings, named && !image.artifact, signal)) return true;
    for (const entry of entries) this.#needNoSecret.set(entry, image.id);
    return false;
  }

  /** Rejects while it cannot tell. A Secret that has gone is taken to have had a login. */
  async #needsSecret(
    reference: Reference,
    settings: WantedPull["settings"],
    usedEntry: boolean,
    signal: AbortSignal,
  ): Promise<boolean> {
    const { puller, readSecret } = this.#options;
    const { credentials, problem } = await readLogins(reference, settings, readSecret, signal);
    if (problem?.recovery === "waiting") throw problem;
    if (credentials.length === 0 && !problem) return false;
    if (usedEntry && !settings.openSecrets && (credentials.length > 0 || !settings.secretsOptional)) return true;
    // It may have been pulled with no Secret, which is enough if the registry agrees.
    try {
      return (await puller.head({ reference, credentials: [] }, signal)) === undefined;
    } catch (error) {
      if (isRefusal(error)) return true;
      throw error;
    }
  }
}

/** Some registries hide a repository from a login that may not read it. */
function isRefusal(error: unknown): boolean {
  return ["Unauthorized", "NotFound"].includes(PullError.from(error).reason);
}
