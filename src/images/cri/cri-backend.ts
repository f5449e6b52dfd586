import { isDigest, type Digest } from "../../oci/digest.ts";
import type { DiskLimit } from "../../oci/disk-limit.ts";
import { PullError } from "../../oci/pull-error.ts";
import { canonicalName, repositoryName, type Reference } from "../../oci/reference.ts";
import { formatPlatform, hostPlatform, platformDistance } from "../../oci/registry/platform.ts";
import type { Credential } from "../../oci/registry/repository.ts";
import type {
  Engine,
  ImageBackend,
  ListedImage,
  LocalImage,
  Pins,
  PulledImage,
  PullRequest,
  Removal,
} from "../backend.ts";
import { ContainerdApi } from "../containerd/api/containerd-api.ts";
import { ContainerdPins } from "../containerd/pins.ts";
import { readSettings } from "../containerd/setup.ts";
import type { Connection } from "../runtime/connection.ts";
import { GrpcError } from "../runtime/grpc-error.ts";
import { CriClient, type CriAuth, type CriImage, type CriImageDetails } from "./client.ts";
import { pullFailure } from "./pull-failure.ts";
import { RuntimeDiskGuard } from "./runtime-disk-guard.ts";

/** Lets the runtime pull, as the kubelet does. It works with every runtime, and cannot count bytes. */
export class CriBackend implements ImageBackend {
  readonly name = "cri";
  readonly pins: Pins;
  readonly #configFile: string | undefined;
  readonly #connection: Connection;
  readonly #client: CriClient;
  readonly #engine: Engine;
  readonly #disk: RuntimeDiskGuard;

  /** Closing the backend closes `connection`. `configFile` is containerd's, where it is not the usual one. */
  constructor(connection: Connection, engine: Engine, configFile?: string) {
    this.pins = new ContainerdPins(connection);
    this.#configFile = configFile;
    this.#engine = engine;
    this.#disk = new RuntimeDiskGuard(engine.maxDiskPercent);
    this.#connection = connection;
    this.#client = new CriClient(connection);
  }

  async inspect(reference: Reference, signal: AbortSignal): Promise<LocalImage | undefined> {
    const image = await this.#client.imageDetails(canonicalName(reference), signal);
    return image && !foreignPlatform(image) ? localImage(image, reference) : undefined;
  }

  async pull(request: PullRequest, signal: AbortSignal): Promise<PulledImage> {
    const before = await this.inspect(request.reference, signal);
    const [imageFs] = await this.#client.imageFsInfo(signal);
    if (!(await this.#disk.follow(imageFs?.mountPoint))) {
      request.onNotice?.(
        "DiskNotGuarded",
        `--max-disk-percent has no effect: ${imageFs?.mountPoint} is not visible here`,
      );
    }
    const pulled = await this.#disk.run(canonicalName(request.reference), signal, (stop) =>
      this.pullUnguarded(request, stop),
    );
    return { ...pulled, method: pulled.id === before?.id ? "present" : "runtime" };
  }

  /** For an image whose layers are in place. */
  async pullUnguarded(request: PullRequest, signal: AbortSignal): Promise<LocalImage> {
    const imageRef = await this.#pullWithEach(request, signal);
    const image = await this.#client.imageDetails(imageRef, signal);
    if (!image) throw new PullError("PullFailed", "the runtime pulled the image, but it was removed at once");
    const foreign = foreignPlatform(image);
    if (foreign) {
      const why = `the image is for ${foreign}, and this node is ${formatPlatform(hostPlatform)}`;
      throw new PullError("PlatformMismatch", why);
    }
    return localImage(image, request.reference);
  }

  async diskLimit(signal: AbortSignal): Promise<DiskLimit | undefined> {
    const [imageFs] = await this.#client.imageFsInfo(signal);
    await this.#disk.follow(imageFs?.mountPoint);
    return this.#disk.limit;
  }

  /** CRI has no such call, so our own client asks, by containerd's routes if that is the runtime. */
  async head(
    { reference, credentials }: Pick<PullRequest, "reference" | "credentials">,
    signal: AbortSignal,
  ): Promise<Digest> {
    const { registries } = this.#engine;
    const { runtimeName, runtimeVersion } = await this.#client.version(signal);
    if (runtimeName === "containerd") {
      const settings = await readSettings(this.#client, runtimeVersion, this.#configFile, signal);
      if ("why" in settings)
        throw new PullError("PullFailed", `containerd's route to the registry is needed, but ${settings.why}`);
      return registries.repository(reference, credentials, settings.registry).head(signal);
    }
    return registries.repository(reference, credentials).head(signal);
  }

  async list(signal: AbortSignal): Promise<ListedImage[]> {
    return (await this.#client.listImages(signal)).map(listedImage);
  }

  async remove({ id, names, whole }: Removal, signal: AbortSignal): Promise<boolean> {
    const containers = await this.#client.listContainers(signal);
    const used = containers.flatMap(({ imageId, imageRef, image }) => [imageId, imageRef, image.image]);
    if (used.some((each) => fullId(each) === id || names.includes(each))) return false;
    // Since the list was made, a pull may have given the image another name, or moved one of these to another image.
    const found = await this.#client.imageStatus(id, signal);
    if (!found) return false;
    const current = listedImage(found);
    if (!names.every((name) => current.names.includes(name))) return false;
    if (whole) {
      if (current.pinned || !current.names.every((name) => names.includes(name))) return false;
      await this.#client.removeImage(id, signal);
      return true;
    }
    // CRI would remove the other names too.
    if ((await this.#client.version(signal)).runtimeName !== "containerd") return false;
    for (const name of names) await new ContainerdApi(this.#connection).images.delete(name, signal);
    return true;
  }

  /** What the runtime's own pull leaves is the runtime's to clear up. */
  async abandon(): Promise<void> {}

  async close(): Promise<void> {
    this.#connection.close();
  }

  async #pullWithEach(request: PullRequest, signal: AbortSignal): Promise<string> {
    const ofNode = await this.#engine.registries.nodeCredentials(request.reference, signal);
    const credentials = [...request.credentials, ...ofNode.credentials];
    const refusals: PullError[] = [];
    for (const credential of credentials.length > 0 ? credentials : [undefined]) {
      const outcome = await this.#pullWith(credential, request, signal);
      if (typeof outcome === "string") return outcome;
      // Some registries hide a repository from a login that may not read it.
      if (outcome.reason !== "Unauthorized" && outcome.reason !== "NotFound") throw outcome;
      refusals.push(outcome);
    }
    throw (
      refusals.find(({ reason }) => reason === "NotFound") ??
      new PullError("Unauthorized", [loginAdvice(credentials), ...ofNode.problems, refusals[0]?.message].join("; "))
    );
  }

  async #pullWith(credential: Credential | undefined, { reference, sandbox }: PullRequest, signal: AbortSignal) {
    const name = canonicalName(reference);
    const request = {
      image: { image: name, userSpecifiedImage: name },
      auth: credential && authOf(credential),
      sandboxConfig: sandbox && { metadata: {}, ...sandbox },
    };
    try {
      return await this.#client.pullImage(request, signal);
    } catch (error) {
      if (!(error instanceof GrpcError)) throw error;
      return pullFailure(error, reference, credential ? secretsOf(credential) : []);
    }
  }
}

/** containerd checks the platform only in an index, and takes a lone manifest that no container can start from. */
function foreignPlatform({ platform }: CriImageDetails): string | undefined {
  return platform && platformDistance(hostPlatform, platform) === undefined ? formatPlatform(platform) : undefined;
}

function listedImage({ id, repoTags, repoDigests, pinned }: CriImage): ListedImage {
  return { id: fullId(id), names: [...repoTags, ...repoDigests], pinned };
}

function localImage({ id, repoDigests, size }: CriImage, reference: Reference): LocalImage {
  const prefix = `${repositoryName(reference)}@`;
  const digests = repoDigests.filter((name) => name.startsWith(prefix)).map((name) => name.slice(prefix.length));
  // When several manifests share one config, CRI does not say which of them a tag points at.
  const digest = reference.digest ?? (digests.length === 1 ? digests.find(isDigest) : undefined);
  return { id: fullId(id), digest, size };
}

/** CRI-O leaves out the algorithm. */
function fullId(id: string): string {
  return id.includes(":") ? id : `sha256:${id}`;
}

function authOf(credential: Credential): CriAuth {
  if (credential.kind === "password") return { username: credential.username, password: credential.password };
  return { [credential.kind]: credential.token };
}

function secretsOf(credential: Credential): string[] {
  if (credential.kind !== "password") return [credential.token];
  return [Buffer.from(`${credential.username}:${credential.password}`).toString("base64"), credential.password];
}

function loginAdvice(credentials: readonly Credential[]): string {
  if (credentials.length === 0) return "no credentials match this image: add a pull secret, or check its name";
  const sources = [...new Set(credentials.map(({ source }) => source))].join(", ");
  const hasToken = credentials.some(({ kind }) => kind === "registryToken");
  return `check the credentials in ${sources}${hasToken ? " (containerd ignores a registry token sent over CRI)" : ""}`;
}
