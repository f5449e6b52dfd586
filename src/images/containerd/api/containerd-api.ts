import { service, type Connection } from "../../runtime/connection.ts";
import { empty, message, string } from "../../runtime/protobuf.ts";
import { Content } from "./content.ts";
import { Images } from "./images.ts";
import { Leases } from "./leases.ts";
import { Session } from "./session.ts";
import { Snapshots } from "./snapshots.ts";

const version = service("containerd.services.version.v1.Version")("Version", empty, message({ version: [1, string] }));

/** containerd's own services, in the kubelet's namespace by default. Calls reject as those of a Connection do. */
export class ContainerdApi {
  readonly content: Content;
  readonly images: Images;
  readonly leases: Leases;
  readonly #namespace: string;
  readonly #session: Session;

  constructor(connection: Connection, { namespace = "k8s.io", lease }: { namespace?: string; lease?: string } = {}) {
    this.#namespace = namespace;
    this.#session = new Session(connection, namespace, lease);
    this.content = new Content(this.#session);
    this.images = new Images(this.#session);
    this.leases = new Leases(this.#session);
  }

  /** The same services, with the blobs, ingests and snapshots that they create held by this lease. */
  withLease(lease: string): ContainerdApi {
    return new ContainerdApi(this.#session.connection, { namespace: this.#namespace, lease });
  }

  snapshots(snapshotter: string): Snapshots {
    return new Snapshots(this.#session, snapshotter);
  }

  /** As the build spells it: `v2.1.4`, `1.7.24~ds1`, `v1.7.23-k3s2`. */
  async version(signal: AbortSignal): Promise<string> {
    return (await this.#session.call(version, {}, signal)).version;
  }
}
