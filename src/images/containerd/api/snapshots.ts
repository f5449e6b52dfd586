// Field numbers: containerd's api/services/snapshots/v1/snapshots.proto and api/types/mount.proto.
import { service } from "../../runtime/connection.ts";
import { unless } from "../../runtime/grpc-error.ts";
import {
  empty,
  enumeration,
  integer,
  message,
  repeated,
  string,
  stringMap,
  timestamp,
} from "../../runtime/protobuf.ts";
import type { ValueOf } from "../../runtime/protobuf.ts";
import type { Filters, Labels, Session } from "./session.ts";

const mount = message({ type: [1, string], source: [2, string], options: [4, repeated(string)] });
const info = message({
  name: [1, string],
  parent: [2, string],
  kind: [3, enumeration(["unknown", "view", "active", "committed"])],
  createdAt: [4, timestamp],
  labels: [6, stringMap],
});
const byKey = message({ snapshotter: [1, string], key: [2, string] });
const creation = message({ snapshotter: [1, string], key: [2, string], parent: [3, string], labels: [4, stringMap] });
const commit = message({ snapshotter: [1, string], name: [2, string], key: [3, string], labels: [4, stringMap] });
const search = message({ snapshotter: [1, string], filters: [2, repeated(string)] });
const mounts = message({ mounts: [1, repeated(mount)] });

const method = service("containerd.services.snapshots.v1.Snapshots");
const methods = {
  prepare: method("Prepare", creation, mounts),
  view: method("View", creation, mounts),
  mounts: method("Mounts", byKey, mounts),
  commit: method("Commit", commit, empty),
  remove: method("Remove", byKey, empty),
  stat: method("Stat", byKey, message({ info: [1, info] })),
  usage: method("Usage", byKey, message({ bytes: [1, integer], inodes: [2, integer] })),
  list: method("List", search, message({ infos: [1, repeated(info)] })),
};

export type Mount = ValueOf<typeof mount>;
export type SnapshotInfo = ValueOf<typeof info>;

export interface NewSnapshot {
  readonly key: string;
  readonly parent?: string | undefined;
  readonly labels?: Labels;
}

export class Snapshots {
  readonly #session: Session;
  readonly #snapshotter: string;

  constructor(session: Session, snapshotter: string) {
    this.#session = session;
    this.#snapshotter = snapshotter;
  }

  /** A snapshot to write to. Fails with `AlreadyExists` if the key is taken, and `NotFound` if the parent is gone. */
  async prepare(snapshot: NewSnapshot, signal: AbortSignal): Promise<Mount[]> {
    return (await this.#session.call(methods.prepare, this.#request(snapshot), signal)).mounts;
  }

  /** Like `prepare`, but read-only. */
  async view(snapshot: NewSnapshot, signal: AbortSignal): Promise<Mount[]> {
    return (await this.#session.call(methods.view, this.#request(snapshot), signal)).mounts;
  }

  /** Of an active snapshot or a view. */
  async mounts(key: string, signal: AbortSignal): Promise<Mount[]> {
    return (await this.#session.call(methods.mounts, this.#request({ key }), signal)).mounts;
  }

  /** Turns the active snapshot `key` into `name`. On `AlreadyExists`, `key` is still there, to be removed. */
  async commit(snapshot: { key: string; name: string; labels?: Labels }, signal: AbortSignal): Promise<void> {
    await this.#session.call(methods.commit, this.#request(snapshot), signal);
  }

  /** One that is absent is no error. Fails with `FailedPrecondition` if it has children. */
  async remove(key: string, signal: AbortSignal): Promise<void> {
    await unless("NotFound", this.#session.call(methods.remove, this.#request({ key }), signal));
  }

  async stat(key: string, signal: AbortSignal): Promise<SnapshotInfo | undefined> {
    return (await unless("NotFound", this.#session.call(methods.stat, this.#request({ key }), signal)))?.info;
  }

  /** Without that of its parents. */
  usage(key: string, signal: AbortSignal): Promise<{ bytes: number; inodes: number } | undefined> {
    return unless("NotFound", this.#session.call(methods.usage, this.#request({ key }), signal));
  }

  async list(filters: Filters, signal: AbortSignal): Promise<SnapshotInfo[]> {
    const pages = await Array.fromAsync(this.#session.stream(methods.list, this.#request({ filters }), signal));
    return pages.flatMap(({ infos }) => infos);
  }

  #request<Fields>(fields: Fields): Fields & { snapshotter: string } {
    return { ...fields, snapshotter: this.#snapshotter };
  }
}
