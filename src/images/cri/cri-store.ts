import type { DiskLimit } from "../../oci/disk-limit.ts";
import { canonicalName, type Reference } from "../../oci/reference.ts";
import type { Engine } from "../engine.ts";
import type { LocalImage } from "../pull.ts";
import type { Connection } from "../runtime/connection.ts";
import type { Destination, ImageUsers, ListedImage, Pins, Removal } from "../store.ts";
import type { BeyondCri } from "./beyond-cri.ts";
import { CriClient } from "./client.ts";
import { fullId, listedImage, localImage } from "./images.ts";
import { RuntimePuller } from "./runtime-puller.ts";
import { UserFinder } from "./users.ts";

/** The images of any runtime, as the kubelet sees them. Only the runtime fills it. */
export class CriStore implements Destination {
  readonly name = "cri";
  readonly pins: Pins;
  readonly routes: Destination["routes"];
  readonly footprint: Destination["footprint"];
  readonly arrivals: BeyondCri["arrivals"];
  readonly runtime: RuntimePuller;
  readonly #connection: Connection;
  readonly #client: CriClient;
  readonly #beyond: BeyondCri;
  readonly #users: UserFinder;

  /** Closing the store closes `connection`. */
  constructor(connection: Connection, beyond: BeyondCri, engine: Engine) {
    this.pins = beyond.pins;
    this.routes = beyond.routes;
    this.footprint = beyond.footprint;
    this.arrivals = beyond.arrivals;
    this.#beyond = beyond;
    this.#connection = connection;
    this.#client = new CriClient(connection);
    this.#users = new UserFinder(this.#client);
    this.runtime = new RuntimePuller(this.#client, beyond, engine);
  }

  async inspect(reference: Reference, signal: AbortSignal): Promise<LocalImage | undefined> {
    const name = canonicalName(reference);
    const image = await this.#client.imageStatus(name, signal);
    return image && !(await this.#beyond.isRawArtifact(name, signal)) ? localImage(image, reference) : undefined;
  }

  async list(signal: AbortSignal): Promise<ListedImage[]> {
    return (await this.#client.listImages(signal)).map(listedImage);
  }

  async inUse(signal: AbortSignal): Promise<ImageUsers> {
    return this.#users.find(await this.list(signal), signal);
  }

  async remove({ id, names, whole }: Removal, signal: AbortSignal): Promise<boolean> {
    if ((await this.inUse(signal)).has(id)) return false;
    // Since the list was made, a pull may have given the image another name, or moved one of these to another image.
    const found = (await this.#client.listImages(signal)).find((image) => fullId(image.id) === id);
    if (!found) return false;
    const current = listedImage(found);
    if (!names.every((name) => current.names.includes(name))) return false;
    // CRI would remove the other names too.
    if (!whole) return this.#beyond.removeNames(names, signal);
    if (current.pinned || !current.names.every((name) => names.includes(name))) return false;
    // In the runtime's own spelling: CRI-O reads an ID with its algorithm as a short name.
    await this.#client.removeImage(found.id, signal);
    return true;
  }

  /** What the runtime's own pull leaves is the runtime's to clear up. */
  async abandon(): Promise<void> {}

  diskLimit(signal: AbortSignal): Promise<DiskLimit | undefined> {
    return this.runtime.diskLimit(signal);
  }

  async close(): Promise<void> {
    this.#connection.close();
  }
}
