// The part of the Container Runtime Interface that we use. Field numbers: k8s.io/cri-api, runtime/v1/api.proto.
import { service, type Connection } from "../runtime/connection.ts";
import { boolean, empty, enumeration, integer, message, optional, repeated, string } from "../runtime/protobuf.ts";
import { stringMap, type Input, type ValueOf } from "../runtime/protobuf.ts";

const imageSpec = message({ image: [1, string], userSpecifiedImage: [18, string], runtimeHandler: [19, string] });
const image = message({
  id: [1, string],
  repoTags: [2, repeated(string)],
  repoDigests: [3, repeated(string)],
  size: [4, integer],
  pinned: [8, boolean],
});
const auth = message({
  username: [1, string],
  password: [2, string],
  identityToken: [5, string],
  registryToken: [6, string],
});
const sandboxConfig = message({ metadata: [1, empty], labels: [6, stringMap], annotations: [7, stringMap] });
const pullRequest = message({ image: [1, imageSpec], auth: [2, auth], sandboxConfig: [3, sandboxConfig] });
const imageRequest = message({ image: [1, imageSpec] });
const count = message({ value: [1, integer] });
const fileSystem = message({ id: [2, message({ mountPoint: [1, string] })], usedBytes: [3, count] });
const container = message({
  id: [1, string],
  podSandboxId: [2, string],
  image: [4, imageSpec],
  imageRef: [5, string],
  state: [6, enumeration(["created", "running", "exited", "unknown"])],
  labels: [8, stringMap],
  /** Empty before CRI 1.30, where `imageRef` holds it. */
  imageId: [10, string],
});
const mount = message({ image: [9, imageSpec] });
const sandbox = message({ id: [1, string], labels: [5, stringMap] });
const statusRequest = message({ id: [1, string], verbose: [2, boolean] });
const version = message({ runtimeName: [2, string], runtimeVersion: [3, string], runtimeApiVersion: [4, string] });
const condition = message({ type: [1, string], status: [2, boolean], reason: [3, string], message: [4, string] });

const images = service("runtime.v1.ImageService");
const runtime = service("runtime.v1.RuntimeService");
const methods = {
  pullImage: images("PullImage", pullRequest, message({ imageRef: [1, string] })),
  imageStatus: images("ImageStatus", imageRequest, message({ image: [1, optional(image)] })),
  listImages: images("ListImages", empty, message({ images: [1, repeated(image)] })),
  removeImage: images("RemoveImage", imageRequest, empty),
  imageFsInfo: images("ImageFsInfo", empty, message({ fileSystems: [1, repeated(fileSystem)] })),
  version: runtime("Version", empty, version),
  status: runtime(
    "Status",
    message({ verbose: [1, boolean] }),
    message({ status: [1, message({ conditions: [1, repeated(condition)] })], info: [2, stringMap] }),
  ),
  listContainers: runtime("ListContainers", empty, message({ containers: [1, repeated(container)] })),
  containerStatus: runtime(
    "ContainerStatus",
    statusRequest,
    message({ status: [1, message({ mounts: [14, repeated(mount)] })] }),
  ),
  listSandboxes: runtime("ListPodSandbox", empty, message({ items: [1, repeated(sandbox)] })),
  sandboxStatus: runtime("PodSandboxStatus", statusRequest, message({ info: [2, stringMap] })),
};

export type CriAuth = Input<ValueOf<typeof auth>>;
export type CriImage = ValueOf<typeof image>;
export type CriContainer = ValueOf<typeof container>;
export type CriVersion = ValueOf<typeof version>;

export interface CriStatus {
  readonly conditions: ValueOf<typeof condition>[];
  /** JSON texts. containerd's `config` can hold registry passwords: never log it. */
  readonly info: Record<string, string>;
}

export class CriClient {
  readonly #connection: Connection;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** Gives the runtime's name for the result, which `imageStatus` takes. Only `signal` limits its time. */
  async pullImage(request: Input<ValueOf<typeof pullRequest>>, signal: AbortSignal): Promise<string> {
    return (await this.#connection.call(methods.pullImage, request, signal, { timeoutMs: Infinity })).imageRef;
  }

  /** `name` may be an image ID. */
  async imageStatus(name: string, signal: AbortSignal): Promise<CriImage | undefined> {
    return (await this.#connection.call(methods.imageStatus, { image: { image: name } }, signal)).image;
  }

  async listImages(signal: AbortSignal): Promise<CriImage[]> {
    return (await this.#connection.call(methods.listImages, {}, signal)).images;
  }

  /** Removes the image under all of its names. One that is absent is no error. */
  async removeImage(name: string, signal: AbortSignal): Promise<void> {
    await this.#connection.call(methods.removeImage, { image: { image: name } }, signal);
  }

  /** With containerd, the first is the default snapshotter's folder. */
  async imageFsInfo(signal: AbortSignal): Promise<{ mountPoint: string; usedBytes: number }[]> {
    const { fileSystems } = await this.#connection.call(methods.imageFsInfo, {}, signal);
    return fileSystems.map(({ id, usedBytes }) => ({ mountPoint: id.mountPoint, usedBytes: usedBytes.value }));
  }

  version(signal: AbortSignal, timeoutMs?: number): Promise<CriVersion> {
    return this.#connection.call(methods.version, {}, signal, { timeoutMs });
  }

  async status(signal: AbortSignal): Promise<CriStatus> {
    const { status, info } = await this.#connection.call(methods.status, { verbose: true }, signal);
    return { conditions: status.conditions, info };
  }

  /** In every state. */
  async listContainers(signal: AbortSignal): Promise<CriContainer[]> {
    return (await this.#connection.call(methods.listContainers, {}, signal)).containers;
  }

  /** The images that a container mounts. */
  async imageVolumes(id: string, signal: AbortSignal): Promise<string[]> {
    const { status } = await this.#connection.call(methods.containerStatus, { id }, signal);
    return status.mounts.map(({ image }) => image.image).filter(Boolean);
  }

  async listSandboxes(signal: AbortSignal): Promise<ValueOf<typeof sandbox>[]> {
    return (await this.#connection.call(methods.listSandboxes, {}, signal)).items;
  }

  /** JSON texts, which differ by runtime. */
  async sandboxInfo(id: string, signal: AbortSignal): Promise<Record<string, string>> {
    return (await this.#connection.call(methods.sandboxStatus, { id, verbose: true }, signal)).info;
  }
}
