// Field numbers: containerd's api/services/leases/v1/leases.proto.
import { service } from "../../runtime/connection.ts";
import { unless } from "../../runtime/grpc-error.ts";
import { boolean, empty, message, repeated, string, stringMap, timestamp } from "../../runtime/protobuf.ts";
import type { ValueOf } from "../../runtime/protobuf.ts";
import { listRequest, type Filters, type Labels, type Session } from "./session.ts";

const lease = message({ id: [1, string], createdAt: [2, timestamp], labels: [3, stringMap] });
const resource = message({ id: [1, string], type: [2, string] });

const method = service("containerd.services.leases.v1.Leases");
const methods = {
  create: method("Create", lease, message({ lease: [1, lease] })),
  delete: method("Delete", message({ id: [1, string], sync: [2, boolean] }), empty),
  list: method("List", listRequest, message({ leases: [1, repeated(lease)] })),
  listResources: method("ListResources", message({ id: [1, string] }), message({ resources: [1, repeated(resource)] })),
  addResource: method("AddResource", message({ id: [1, string], resource: [2, resource] }), empty),
};

export type Lease = ValueOf<typeof lease>;

export interface LeaseResource {
  readonly type: "content" | "ingests" | `snapshots/${string}`;
  /** A digest, an ingest's ref or a snapshot's key. It need not exist yet. */
  readonly id: string;
}

/** The label with which containerd deletes a lease that its owner never did. */
export function expiresAt(time: Date): Labels {
  return { "containerd.io/gc.expire": time.toISOString() };
}

export class Leases {
  readonly #session: Session;

  constructor(session: Session) {
    this.#session = session;
  }

  /** Fails with `AlreadyExists` if the ID is taken. */
  async create(id: string, labels: Labels, signal: AbortSignal): Promise<Lease> {
    return (await this.#session.call(methods.create, { id, labels }, signal)).lease;
  }

  /** One that is absent is no error. With `sync`, garbage has been collected when this returns. */
  async delete(id: string, signal: AbortSignal, { sync = false } = {}): Promise<void> {
    await unless("NotFound", this.#session.call(methods.delete, { id, sync }, signal));
  }

  async list(filters: Filters, signal: AbortSignal): Promise<Lease[]> {
    return (await this.#session.call(methods.list, { filters }, signal)).leases;
  }

  async listResources(id: string, signal: AbortSignal): Promise<LeaseResource[]> {
    return (await this.#session.call(methods.listResources, { id }, signal)).resources as LeaseResource[];
  }

  async addResource(id: string, held: LeaseResource, signal: AbortSignal): Promise<void> {
    await this.#session.call(methods.addResource, { id, resource: held }, signal);
  }
}
