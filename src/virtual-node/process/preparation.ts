// The chain that leads up to a container's run: pull, unpack, and ConfigMaps and Secrets.
import { chmod, mkdir, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import type { StoredImage } from "../../images/native/catalog.ts";
import { artifactOrigin } from "../../oci/artifact/local-image.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { backoffDelay } from "../../time/backoff.ts";
import { pause } from "../../time/clock.ts";
import type { PodContext } from "./context.ts";
import { commandOf, environmentOf, podVariables, type Sources } from "./environment.ts";
import { parseImageConfig, signalNumber } from "./image-config.ts";
import { imageIdOf } from "./images.ts";
import { imageVolumePaths, type RunPaths } from "./layout.ts";
import type { ProcessIdentity } from "./linux/processes.ts";
import { hostnameOf } from "./network-files.ts";
import type { Waiting } from "./next-steps.ts";
import { removeBundle, removeScratch } from "./runtime/clean-up.ts";
import { configError, NotStarted, type Container } from "./spec.ts";
import type { ContainerRecord } from "./state.ts";
import { imageVolumesOf } from "./volumes/image-volumes.ts";
import { Wakeup } from "./wakeup.ts";

export interface Prepared {
  readonly runtime: readonly [string, ...string[]];
  readonly imageId: string;
  readonly stopSignal: number;
}

const pullBackoff = { initialMs: 10_000, maxMs: 300_000 };
/** How long a status shows a pull's error before it shows the back-off. */
const pullErrorMs = 4000;
const retryMs = 10_000;

export class Preparation {
  readonly container: Container;
  readonly paths: RunPaths;
  /** Why the current step has not succeeded yet. */
  waiting: Waiting | undefined;
  readonly #context: PodContext;
  readonly #record: ContainerRecord;
  readonly #signal: AbortSignal;
  readonly #podChanged: Wakeup;

  constructor(context: PodContext, container: Container, record: ContainerRecord, signal: AbortSignal) {
    this.container = container;
    this.paths = context.paths.run(crypto.randomUUID().replaceAll("-", ""));
    this.#context = context;
    this.#record = record;
    this.#signal = signal;
    this.#podChanged = new Wakeup(context.machine.clock);
  }

  /** The pod or something that it uses has changed, so a step that failed may now succeed. */
  retry(): void {
    this.#podChanged.notify();
  }

  /** Repeats each step until it succeeds. Rejects only when the signal aborts. */
  async run(): Promise<Prepared> {
    const { event } = this.#context;
    const { name } = this.container;
    // The plugins work while the image is got ready. The last step waits for them, and shows their failure.
    this.#context.background(() => this.#context.network.setUp().catch(() => undefined));
    const image = await this.persist(() => this.#pull());
    const volumeImages = await this.#pullVolumes();
    this.#completed("Pulled");
    await this.persist(() => this.#unpack(image, volumeImages));
    this.#completed("Unpacked");
    event("Normal", "Unpacked", `Unpacked the image of container ${name}`);
    const prepared = await this.persist(() => this.#configure(image));
    event("Normal", "Created", `Created container ${name}, with its ConfigMaps and Secrets`);
    return prepared;
  }

  /** `image` is the one that `step` may fail to pull. */
  async persist<Result>(step: () => Promise<Result>, image = this.container.image): Promise<Result> {
    const { clock } = this.#context.machine;
    for (let failures = 1; ; failures++) {
      this.#signal.throwIfAborted();
      try {
        const result = await step();
        this.#show(undefined);
        return result;
      } catch (error) {
        this.#signal.throwIfAborted();
        const reason = error instanceof NotStarted ? error.reason : "CreateContainerError";
        const message = messageOf(error);
        // The volumes and the network raise their own Events.
        const isNews = reason !== "ContainerCreating" && message !== this.waiting?.message;
        if (isNews) this.#context.event("Warning", "Failed", message);
        this.#show({ reason, message });
        if (reason === "ErrImagePull") await this.#backOff(image, message, failures);
        // No change to the pod mends this, and publishing the failure is itself one.
        else if (reason === "CreateContainerError") await pause(clock, retryMs, this.#signal);
        else await this.#podChanged.next(retryMs, this.#signal);
      }
    }
  }

  async #backOff(image: string | undefined, pullError: string, failures: number): Promise<void> {
    const { clock } = this.#context.machine;
    await pause(clock, pullErrorMs, this.#signal);
    this.#signal.throwIfAborted();
    const message = `Back-off pulling image "${image}"`;
    this.#context.event("Normal", "BackOff", message);
    this.#show({ reason: "ImagePullBackOff", message: `${message}: ${pullError}` });
    await pause(clock, backoffDelay(pullBackoff, failures) - pullErrorMs, this.#signal);
  }

  #show(waiting: Waiting | undefined): void {
    const isSame = waiting?.message === this.waiting?.message;
    this.waiting = waiting;
    if (!isSame) this.#context.changed();
  }

  /** The next step need not wait for the disk: a step that a crash forgets is done again. */
  #completed(step: "Pulled" | "Unpacked"): void {
    Object.assign(this.#record, { step, image: this.container.image });
    this.#context.background(() => this.#context.save());
  }

  async #pull(): Promise<StoredImage> {
    const { machine, paths, event } = this.#context;
    const { container } = this;
    const holder = { pod: paths.uid, container: container.name };
    await mkdir(this.paths.dir, { recursive: true, mode: 0o700 });
    const { step, image } = this.#record;
    const wasPulled = (step === "Pulled" || step === "Unpacked") && image === container.image;
    const pullSecrets = this.#pullSecrets;
    const held = wasPulled ? await machine.backend.holds.held(holder) : undefined;
    return held ?? machine.images.provide({ holder, container, pullSecrets, event }, this.#signal);
  }

  /** Gives the images of the container's image volumes, by the volumes' names. */
  async #pullVolumes(): Promise<Map<string, StoredImage>> {
    const { machine, volumes, event } = this.#context;
    const request = { pullSecrets: this.#pullSecrets, event };
    const images = new Map<string, StoredImage>();
    for (const volume of imageVolumesOf(this.#context.pod().spec, this.container)) {
      const provide = () => volumes.images.provide(machine, volume, request, this.#signal);
      images.set(volume.name, await this.persist(provide, volume.image?.reference));
    }
    return images;
  }

  readonly #pullSecrets = async () => {
    const names = (this.#context.pod().spec.imagePullSecrets ?? []).flatMap(({ name }) => name || []);
    const secrets = names.length > 0 ? (await this.#sources()).secrets : undefined;
    return new Map(names.map((name) => [name, secrets?.get(name)]));
  };

  async #unpack(image: StoredImage, volumeImages: ReadonlyMap<string, StoredImage>): Promise<void> {
    if (artifactOrigin(image.config)) {
      throw configError(
        `${this.container.image} is an artifact, from which nothing can run: mount it as an image volume`,
      );
    }
    const { isolation } = this.#context.machine;
    await removeScratch(this.paths);
    await isolation.unpack(this.paths, image, this.#signal);
    for (const [name, each] of volumeImages)
      await isolation.unpack(imageVolumePaths(this.paths, name), each, this.#signal);
  }

  async #configure(stored: StoredImage): Promise<Prepared> {
    const { container, paths } = this;
    const { machine, volumes, network } = this.#context;
    await this.#sources();
    await this.#context.syncVolumes();
    await network.setUp();
    const sources = await this.#sources();
    const { pod } = sources;
    const image = parseImageConfig(stored.config);
    const variables = podVariables(container, sources);
    const args = commandOf(container, image, variables);
    const env = environmentOf(image, variables, hostnameOf(pod, hostname()));
    const stopSignal = signalNumber(container.lifecycle?.stopSignal ?? image.StopSignal);

    const mounts = await volumes.mountsOf(pod.spec, container, variables, paths);
    await writeFile(paths.terminationLog, "");
    await chmod(paths.terminationLog, 0o666);
    const destination = container.terminationMessagePath;
    if (destination) mounts.push({ source: paths.terminationLog, destination, readOnly: false });

    await removeBundle(paths);
    await mkdir(paths.bundle, { recursive: true });
    const launch = { pod, container, image, args, env, mounts, network, target: this.#target() };
    const runtime = await machine.isolation.configure(paths, launch);
    network.checkPorts(container);
    return { runtime, stopSignal, imageId: imageIdOf(container.image ?? "", stored) };
  }

  #target(): ProcessIdentity | undefined {
    const { targetContainerName: name } = this.container;
    if (!name) return undefined;
    const target = this.#context.mainProcessOf(name);
    if (!target) throw configError(`the target container ${name} is not running`);
    return target;
  }

  async #sources(): Promise<Sources> {
    for (;;) {
      const sources = this.#context.sources();
      if (sources) return sources;
      await this.#podChanged.next(retryMs, this.#signal);
    }
  }
}
