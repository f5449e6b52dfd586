import type { DiskLimit } from "../../oci/disk-limit.ts";
import { NotAnImage, PullError } from "../../oci/pull-error.ts";
import { canonicalName } from "../../oci/reference.ts";
import type { Credential } from "../../oci/registry/repository.ts";
import { pause, systemClock } from "../../time/clock.ts";
import type { Engine } from "../engine.ts";
import type { Volume } from "../pipeline/disk-guard.ts";
import type { LocalImage, PulledImage, PullRequest } from "../pull.ts";
import { GrpcError } from "../runtime/grpc-error.ts";
import type { BeyondCri } from "./beyond-cri.ts";
import type { CriAuth, CriClient } from "./client.ts";
import { fullId, localImage } from "./images.ts";
import { pullFailure } from "./pull-failure.ts";
import { RuntimeDiskGuard } from "./runtime-disk-guard.ts";

const watchEveryMs = 500;

/** Lets the runtime pull, as the kubelet does. It works with every runtime, and cannot count bytes. */
export class RuntimePuller {
  readonly #client: CriClient;
  readonly #beyond: BeyondCri;
  readonly #engine: Engine;
  readonly #disk: RuntimeDiskGuard;

  constructor(client: CriClient, beyond: BeyondCri, engine: Engine) {
    this.#client = client;
    this.#beyond = beyond;
    this.#engine = engine;
    this.#disk = new RuntimeDiskGuard(engine.maxDiskPercent);
  }

  async pull(request: PullRequest, signal: AbortSignal): Promise<PulledImage> {
    const name = canonicalName(request.reference);
    const before = await this.#client.imageStatus(name, signal);
    const path = await this.#followDisk(signal);
    if (!this.#disk.limit) {
      request.onNotice?.("DiskNotGuarded", `--max-disk-percent has no effect: ${path} is not visible here`);
    }
    using _watching = this.#watchDownloads(request);
    const pulled = await this.#disk.run(name, request.makeRoom, signal, (stop) => this.pullUnguarded(request, stop));
    if (await this.#beyond.isRawArtifact(name, signal)) {
      if (!before) await this.#beyond.removeNames([name], signal);
      throw new NotAnImage(
        `${name} is an artifact, which containerd cannot mount by itself. It takes the fast path of the containerd backend`,
      );
    }
    return { ...pulled, method: before && pulled.id === fullId(before.id) ? "present" : "runtime" };
  }

  /** For an image whose layers are in place. */
  async pullUnguarded(request: PullRequest, signal: AbortSignal): Promise<LocalImage> {
    const image = await this.#client.imageStatus(await this.#pullWithEach(request, signal), signal);
    if (!image) throw new PullError("PullFailed", "the runtime pulled the image, but it was removed at once");
    return localImage(image, request.reference);
  }

  async diskLimit(signal: AbortSignal): Promise<DiskLimit | undefined> {
    await this.#followDisk(signal);
    return this.#disk.limit;
  }

  async volumes(signal: AbortSignal): Promise<Volume[]> {
    await this.#followDisk(signal);
    return this.#disk.volumes;
  }

  /** Gives the runtime's image file system. */
  async #followDisk(signal: AbortSignal): Promise<string | undefined> {
    const [imageFs] = await this.#client.imageFsInfo(signal);
    await this.#disk.follow(imageFs?.mountPoint, () => this.#beyond.contentDir(signal));
    return imageFs?.mountPoint;
  }

  /** The runtime does not say which pull a download belongs to, so any download counts. */
  #watchDownloads({ onAdvance }: PullRequest): Disposable {
    const done = new AbortController();
    const watch = async ({ signal } = done) => {
      let last: string | undefined;
      while (onAdvance && !signal.aborted) {
        const state = await this.#beyond.downloadState(signal).catch(() => last);
        if (last !== undefined && state !== last) onAdvance();
        last = state;
        await pause(systemClock, watchEveryMs, signal);
      }
    };
    void watch();
    return { [Symbol.dispose]: () => done.abort() };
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
