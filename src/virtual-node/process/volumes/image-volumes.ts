// Volumes of the kind `image`. A pod holds each one's image, and each run of a container has a tree of its own.
import type { StoredImage } from "../../../images/native/catalog.ts";
import { Turns } from "../../../time/turns.ts";
import type { Machine } from "../context.ts";
import type { ImageRequest } from "../images.ts";
import type { Container, PodSpec, Volume } from "../spec.ts";

export function imageVolumesOf({ volumes = [] }: PodSpec, { volumeMounts = [] }: Container): Volume[] {
  return volumes.filter(({ name, image }) => image && volumeMounts.some((mount) => mount.name === name));
}

export class ImageVolumes {
  readonly #pod: string;
  readonly #turns = new Turns();

  /** `pod` is its UID. */
  constructor(pod: string) {
    this.#pod = pod;
  }

  /** One try. The first container to ask decides, so all see the same version for as long as the pod lives. */
  provide(
    { backend, images }: Machine,
    { name, image }: Volume,
    request: Pick<ImageRequest, "pullSecrets" | "event">,
    signal: AbortSignal,
  ): Promise<StoredImage> {
    // No container's name has a slash.
    const holder = { pod: this.#pod, container: `volumes/${name}` };
    const container = { name, image: image?.reference, imagePullPolicy: image?.pullPolicy };
    const provide = async () =>
      (await backend.holds.held(holder)) ?? images.provide({ ...request, holder, container }, signal);
    return this.#turns.take(name, provide, signal);
  }
}
