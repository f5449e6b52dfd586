// Gets a container's image, by the puller that the NodeImage daemon uses.
import PQueue from "p-queue";
import type { StoredImage } from "../../images/native/catalog.ts";
import type { NativeStore } from "../../images/native/native-store.ts";
import type { Holder } from "../../images/native/pod-holds.ts";
import { urgent } from "../../images/pull-queue.ts";
import type { Puller } from "../../images/puller.ts";
import type { Secret } from "../../kube/builtin.ts";
import { parsePullSecret } from "../../oci/credentials/docker-config.ts";
import { matchCredentials } from "../../oci/credentials/logins.ts";
import { parseReference, repositoryName, type Reference } from "../../oci/reference.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { Turns } from "../../time/turns.ts";
import { NotStarted, type Container } from "./spec.ts";

export interface ImageRequest {
  readonly holder: Holder;
  readonly container: Container;
  /** Called only for a pull. A Secret that does not exist is undefined. */
  pullSecrets(): Promise<Map<string, Secret | undefined>>;
  event(type: "Normal" | "Warning", reason: string, message: string): void;
}

export class PodImages {
  readonly #store: NativeStore;
  readonly #puller: Puller<NativeStore>;
  readonly #timeoutSeconds: number;
  /** Replicas of one image take turns, so that one pulls it, and the rest hold no slot meanwhile. */
  readonly #turns = new Turns();
  /** The store's lock is polled for, which is slow when many pods want it at once. */
  readonly #holds = new PQueue({ concurrency: 1 });
  /** By image ID. Undefined for an image that is not whole. */
  #sizes = new Map<string, number | undefined>();

  constructor(puller: Puller<NativeStore>, timeoutSeconds: number) {
    this.#store = puller.store;
    this.#puller = puller;
    this.#timeoutSeconds = timeoutSeconds;
  }

  /** One try. The image is then held for the container, so nothing reclaims it. */
  async provide(request: ImageRequest, signal: AbortSignal): Promise<StoredImage> {
    const { image: name = "", imagePullPolicy } = request.container;
    const reference = referenceOf(name);
    const hold = () => this.#holds.add(() => this.#store.holds.hold(request.holder, reference, signal));
    const present = async () => {
      const image = imagePullPolicy === "Always" ? undefined : await hold();
      if (image) request.event("Normal", "Pulled", `Container image "${name}" already present on machine`);
      return image;
    };
    const pulled = async () => {
      await this.#pull(reference, request, signal);
      const image = await hold();
      if (!image) throw new Error("it was removed as soon as it had been pulled");
      request.event("Normal", "Pulled", `Successfully pulled image "${name}"`);
      return image;
    };

    const image = await present();
    if (image) return image;
    if (imagePullPolicy === "Never") {
      throw new NotStarted("ErrImageNeverPull", `Container image "${name}" is not present with pull policy of Never`);
    }
    try {
      return await this.#turns.take(name, async () => (await present()) ?? pulled(), signal);
    } catch (error) {
      signal.throwIfAborted();
      throw new NotStarted("ErrImagePull", `Failed to pull image "${name}": ${messageOf(error)}`);
    }
  }

  /** Frees what only this pod kept. */
  release(pod: string, signal: AbortSignal): Promise<void> {
    // Pods that start go first.
    return this.#holds.add(() => this.#store.holds.release(pod, signal), { priority: -1 });
  }

  /** For the Node's status, by which the scheduler prefers a node that has a pod's image. */
  async list(signal: AbortSignal): Promise<{ names: string[]; sizeBytes: number }[]> {
    const images = await this.#store.list(signal);
    const sizes = new Map<string, number | undefined>();
    for (const { id, names } of images) {
      const measure = async () => (await this.#store.inspect(parseReference(names[0] ?? ""), signal))?.size;
      sizes.set(id, this.#sizes.get(id) ?? (await measure()));
    }
    this.#sizes = sizes;
    return images.flatMap(({ id, names }) => {
      const sizeBytes = sizes.get(id);
      return sizeBytes === undefined ? [] : [{ names: [...names], sizeBytes }];
    });
  }

  async #pull(reference: Reference, request: ImageRequest, signal: AbortSignal): Promise<void> {
    const logins = [...(await request.pullSecrets())].flatMap(([name, secret]) => {
      try {
        if (!secret) throw new Error(`Secret ${name} does not exist`);
        return parsePullSecret(secret.data, `Secret ${name}`);
      } catch (error) {
        request.event("Warning", "FailedToRetrieveImagePullSecret", messageOf(error));
        return [];
      }
    });
    const credentials = matchCredentials(logins, reference);
    const onNotice = (reason: string, message: string) => request.event("Warning", reason, message);
    using slot = await this.#puller.queue.take(urgent, signal);
    request.event("Normal", "Pulling", `Pulling image "${request.container.image}"`);
    const timeout = AbortSignal.timeout(this.#timeoutSeconds * 1000);
    await this.#puller
      .pull({ reference, credentials, onNotice }, slot, AbortSignal.any([signal, timeout]))
      .catch((error: unknown) => {
        throw timeout.aborted ? new Error(`it took longer than max_timeout, ${this.#timeoutSeconds} s`) : error;
      });
  }
}

function referenceOf(name: string): Reference {
  try {
    return parseReference(name);
  } catch (error) {
    throw new NotStarted("InvalidImageName", messageOf(error));
  }
}

/** A container status's `imageID`. */
export function imageIdOf(name: string, { id, digest }: StoredImage): string {
  return digest ? `${repositoryName(parseReference(name))}@${digest}` : id;
}
