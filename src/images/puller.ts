// The one place that owns a pull: its turn, its stages, and when the runtime pulls instead.
import type { Digest } from "../oci/digest.ts";
import { NotAnImage, PullError, type PullReason } from "../oci/pull-error.ts";
import { UnusableMirror } from "../oci/registry/failures.ts";
import { configPlatform } from "../oci/registry/manifest.ts";
import { formatPlatform, platformDistance } from "../oci/registry/platform.ts";
import type { ResolvedImage } from "../oci/registry/repository.ts";
import type { Engine } from "./engine.ts";
import { counted } from "./layer-source.ts";
import { admitLayers, isWorthResuming } from "./pipeline/pipeline.ts";
import { sizeHinter } from "./pipeline/size-hints.ts";
import { makeNoRoom, withRoom, type MakeRoom } from "./pipeline/with-room.ts";
import type { PullQueue, Slot } from "./pull-queue.ts";
import type { PulledImage, PullRequest } from "./pull.ts";
import { runtimeMaySucceed, RuntimeTries } from "./runtime-tries.ts";
import { asPullErrors, type Destination, type Intake } from "./store.ts";
import { WaitingDocuments } from "./waiting-documents.ts";

/** How a runtime fails on what only we can pull: an artifact, or an image behind a rewrite. */
const mayBeRuntimesAlone: readonly PullReason[] = ["PullFailed", "UnsupportedImage", "InvalidImage", "NotFound"];

/** Every method rejects with a PullError, or with its signal's reason. */
export class Puller<Store extends Destination = Destination> {
  readonly store: Store;
  readonly queue: PullQueue;
  readonly #engine: Engine;
  readonly #waiting = new WaitingDocuments();
  readonly #tries = new RuntimeTries();

  constructor(store: Store, engine: Engine, queue: PullQueue) {
    this.store = store;
    this.queue = queue;
    this.#engine = engine;
  }

  /**
   * One attempt, in a slot of `queue`. It always asks the registry, and fetches only what is missing, also after a
   * cancelled attempt. So one that is pre-empted loses nothing: it waits for the next slot, and carries on.
   */
  async pull(request: PullRequest, slot: Slot, signal: AbortSignal): Promise<PulledImage> {
    // Blobs that are kept only for other nodes go before any image.
    const makeRoom: MakeRoom = async (refusal, stop, lookCloser) => {
      if (!(await request.sharing?.freeDisk(stop))) await (request.makeRoom ?? makeNoRoom)(refusal, stop, lookCloser);
    };
    for (;;) {
      const stop = AbortSignal.any([signal, slot.preempted]);
      try {
        return await asPullErrors(stop, () => this.#pullSomehow({ ...request, makeRoom }, stop));
      } catch (error) {
        signal.throwIfAborted();
        if (!stop.aborted) throw error;
      }
      request.onWait?.("Queue");
      await slot.yield(signal);
      request.onWait?.(undefined);
    }
  }

  /** What the name points at in the registry now. Undefined if only the runtime can ask, which takes a pull. */
  head(
    { reference, credentials }: Pick<PullRequest, "reference" | "credentials">,
    signal: AbortSignal,
  ): Promise<Digest | undefined> {
    return asPullErrors(signal, async () => {
      const routes = await this.store.routes(signal);
      if (routes && "why" in routes) return undefined;
      try {
        return await this.#engine.registries.repository(reference, credentials, routes).head(signal);
      } catch (error) {
        if (this.store.runtime && this.#tries.allows(error)) return undefined;
        throw error;
      }
    });
  }

  async #pullSomehow(request: PullRequest, signal: AbortSignal): Promise<PulledImage> {
    const intake = await this.store.intake?.(request, signal);
    if (!intake || "why" in intake) return this.#byRuntime(request, intake?.why, signal);
    try {
      return await this.#byPipeline(request, intake, !request.private, signal);
    } catch (ours) {
      if (signal.aborted || !this.store.runtime || !this.#tries.allows(ours)) throw ours;
      if (request.private) throw privateFailure(ours);
      let pulled: PulledImage;
      try {
        pulled = await this.#byRuntime(request, ours.message, signal);
      } catch (error) {
        signal.throwIfAborted();
        const theirs = PullError.from(error);
        this.#tries.failed(ours, theirs);
        if (!(ours instanceof UnusableMirror && mayBeRuntimesAlone.includes(theirs.reason)))
          throw bothFailed(ours, theirs);
        request.onWait?.(undefined);
        return this.#byPipeline(request, intake, false, signal);
      }
      await this.store.abandon(request.reference, signal);
      return pulled;
    }
  }

  async #byPipeline(
    request: PullRequest,
    intake: Intake,
    canHandOver: boolean,
    signal: AbortSignal,
  ): Promise<PulledImage> {
    const { registries, platform, log } = this.#engine;
    const repository = registries.repository(request.reference, request.credentials, intake.routes, () => canHandOver);

    // Resolve: ask the registry what the name is, which also checks the login.
    const cached = async (digest: Digest) => this.#waiting.get(digest) ?? intake.resolving.cached?.(digest);
    const image = await repository.resolve(platform, signal, { ...intake.resolving, cached });
    if (image.artifact) canHandOver = false;
    request.onResolved?.(image.target.digest);
    this.#noteForeignPlatform(image, request);
    const { bandwidth } = registries;
    const registry = counted(repository, (bytes) => request.onDownloaded?.(bytes));
    using peers = request.sharing?.join({ reference: request.reference, image, registry, bandwidth });

    // Admit: have the store keep what it has of the image, and claim the disk for the rest.
    using delivery = await intake.begin(image, signal);
    const wanted = { image, repository: peers ?? registry, target: delivery.target, bandwidth };
    const admitAndFetch = async () => {
      using layers = await admitLayers(intake.pipeline, wanted, signal);
      peers?.expect(layers?.toDownload ?? []);

      // Fetch: download, verify and unpack the layers that are missing.
      await layers?.fetch(request.onProgress, signal);
      if (layers) await peers?.fetched(signal);
      if (layers) log.debug({ digest: image.target.digest, busySeconds: layers.busy.seconds() }, "fetched layers");
      return layers !== undefined;
    };
    const { layerSizes } = intake.pipeline.disk;
    const makeRoom: MakeRoom = (refusal, stop) =>
      (request.makeRoom ?? makeNoRoom)(refusal, stop, sizeHinter(image.layers, repository, layerSizes));
    try {
      const fetched = await withRoom(admitAndFetch, makeRoom, signal);

      // Commit: give the image its name.
      return await delivery.commit(fetched, signal);
    } catch (error) {
      if (PullError.from(error).reason === "DiskPressure") this.#waiting.keep(image);
      if (!signal.aborted && !isWorthResuming(error)) await delivery.discard(signal);
      // containerd would store an artifact, and never mount it.
      if (image.artifact && runtimeMaySucceed(error)) {
        throw error.reason === "UnsupportedImage"
          ? new NotAnImage(error.message)
          : new PullError(error.reason, error.message, { recovery: error.recovery, cause: error });
      }
      throw error;
    }
  }

  /** `why` is undefined for a store that only its runtime fills. */
  #byRuntime(request: PullRequest, why: string | undefined, signal: AbortSignal): Promise<PulledImage> {
    const { runtime } = this.store;
    if (!runtime) throw new PullError("PullFailed", `the image cannot be pulled, because ${why}`);
    if (request.private) throw cannotKeepPrivate(why ?? "the backend is cri");
    if (why) request.onNotice?.("PulledByRuntime", `the runtime pulls this image itself, because ${why}`);
    request.onWait?.("Runtime");
    return runtime.pull(request, signal);
  }

  /** Build tools often get this label wrong, so a runtime does not go by it. */
  #noteForeignPlatform({ config, artifact }: ResolvedImage, { onNotice }: PullRequest): void {
    const [labelled, node] = [configPlatform(config.bytes), this.#engine.platform];
    if (artifact || !labelled || platformDistance(node, labelled) !== undefined) return;
    const facts = `the image's config says ${formatPlatform(labelled)}, and this node is ${formatPlatform(node)}`;
    onNotice?.("ForeignPlatform", `${facts}. If the config is right, a container fails with "exec format error"`);
  }
}

/** Only a setting or the image itself is sure to fail again. All else may be an outage or a wrong login. */
function privateFailure(ours: PullError): PullError {
  const { reason, message, recovery } = ours;
  if (reason === "PullFailed" || reason === "UnsupportedImage") return cannotKeepPrivate(message);
  return new PullError(reason, `${message}. The runtime gets no try at a private image`, { recovery, cause: ours });
}

function cannotKeepPrivate(why: string): PullError {
  const message = `set access: AnyPod if every pod on the node may run this image. It cannot be kept private: the runtime must pull it, because ${why}`;
  return new PullError("AccessNotEnforceable", message);
}

/** The runtime has the last word on what to do next, unless it names no cause. */
function bothFailed(ours: PullError, theirs: PullError): PullError {
  if (theirs.reason === "PullFailed") return ours;
  const { reason, recovery, retryAt } = theirs;
  return new PullError(reason, `${theirs.message}. Before that, ${ours.message}`, { recovery, retryAt, cause: theirs });
}
