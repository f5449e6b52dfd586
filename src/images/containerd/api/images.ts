// Field numbers: containerd's api/services/images/v1/images.proto and api/types/descriptor.proto.
import { service } from "../../runtime/connection.ts";
import { unless } from "../../runtime/grpc-error.ts";
import { boolean, empty, integer, message, repeated, string, stringMap, timestamp } from "../../runtime/protobuf.ts";
import type { ValueOf } from "../../runtime/protobuf.ts";
import { fieldMask, labelMask, listRequest, type Filters, type Labels, type Session } from "./session.ts";

const image = message({
  name: [1, string],
  labels: [2, stringMap],
  target: [3, message({ mediaType: [1, string], digest: [2, string], size: [3, integer] })],
  createdAt: [7, timestamp],
  updatedAt: [8, timestamp],
});
const oneImage = message({ image: [1, image] });

const method = service("containerd.services.images.v1.Images");
const methods = {
  get: method("Get", message({ name: [1, string] }), oneImage),
  list: method("List", listRequest, message({ images: [1, repeated(image)] })),
  create: method("Create", oneImage, oneImage),
  update: method("Update", message({ image: [1, image], mask: [2, fieldMask] }), oneImage),
  delete: method("Delete", message({ name: [1, string], sync: [2, boolean] }), empty),
};

/** One name of an image. CRI keeps three: the tag, the digest and `sha256:<config>`. */
export type ImageRecord = ValueOf<typeof image>;

export class Images {
  readonly #session: Session;

  constructor(session: Session) {
    this.#session = session;
  }

  async get(name: string, signal: AbortSignal): Promise<ImageRecord | undefined> {
    return (await unless("NotFound", this.#session.call(methods.get, { name }, signal)))?.image;
  }

  async list(filters: Filters, signal: AbortSignal): Promise<ImageRecord[]> {
    return (await this.#session.call(methods.list, { filters }, signal)).images;
  }

  /** Points a name at `target`. As after a pull, a record that was there loses its labels. */
  async put(name: string, target: ImageRecord["target"], signal: AbortSignal): Promise<void> {
    const request = { image: { name, target } };
    const created = await unless("AlreadyExists", this.#session.call(methods.create, request, signal));
    if (!created) await this.#session.call(methods.update, request, signal);
  }

  /** Leaves other labels alone. An empty value removes a label. */
  async updateLabels(name: string, labels: Labels, signal: AbortSignal): Promise<ImageRecord> {
    // containerd reads the target before it looks at the mask, so one must be there.
    const request = { image: { name, labels, target: {} }, mask: labelMask(labels) };
    return (await this.#session.call(methods.update, request, signal)).image;
  }

  /** Removes this name alone. One that is absent is no error. `sync` waits for garbage to be collected. */
  async delete(name: string, signal: AbortSignal, { sync = false } = {}): Promise<void> {
    await unless("NotFound", this.#session.call(methods.delete, { name, sync }, signal));
  }
}
