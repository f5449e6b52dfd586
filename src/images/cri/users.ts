// Which pods use which images. A container's own image is in the list of containers, but its image volumes and its
// pod's sandbox image each take a call.
import { z } from "zod";
import { unless } from "../runtime/grpc-error.ts";
import type { ImageUsers, ListedImage } from "../store.ts";
import type { CriClient } from "./client.ts";
import { fullId } from "./images.ts";

/** containerd and CRI-O both say this of a sandbox, though CRI does not ask them to. */
const sandboxInfo = z.object({ image: z.string() });

export class UserFinder {
  readonly #client: CriClient;
  /** By the ID of a container or a sandbox, whose images never change. */
  #known = new Map<string, string[]>();

  constructor(client: CriClient) {
    this.#client = client;
  }

  /** A runtime may give an image by ID or by name. */
  async find(images: readonly ListedImage[], signal: AbortSignal): Promise<ImageUsers> {
    const client = this.#client;
    const [containers, sandboxes] = await Promise.all([client.listContainers(signal), client.listSandboxes(signal)]);
    const ids = new Map(images.flatMap(({ id, names }) => names.map((name) => [name, id])));
    const known = new Map<string, string[]>();
    const users = new Map<string, Set<string>>();
    const note = (id: string, labels: Record<string, string>, own: string[], more: string[] | undefined) => {
      if (more) known.set(id, more);
      const [namespace, pod] = [labels["io.kubernetes.pod.namespace"], labels["io.kubernetes.pod.name"]];
      for (const image of [...own, ...(more ?? [])].filter(Boolean).map((each) => ids.get(each) ?? fullId(each))) {
        users.set(
          image,
          (users.get(image) ?? new Set<string>()).add(pod ? `Pod/${namespace}/${pod}` : `Container/${id}`),
        );
      }
    };
    for (const { id, labels, imageId, imageRef, image } of containers) {
      const volumes = this.#known.get(id) ?? (await unless("NotFound", client.imageVolumes(id, signal)));
      note(id, labels, [imageId, imageRef, image.image], volumes);
    }
    for (const { id, labels } of sandboxes) {
      // A sandbox that is being torn down has no status.
      note(id, labels, [], this.#known.get(id) ?? (await this.#sandboxImage(id, signal).catch(() => undefined)));
    }
    signal.throwIfAborted();
    this.#known = known;
    return users;
  }

  async #sandboxImage(id: string, signal: AbortSignal): Promise<string[]> {
    const { info = "{}" } = await this.#client.sandboxInfo(id, signal);
    return [sandboxInfo.safeParse(JSON.parse(info)).data?.image ?? ""];
  }
}
