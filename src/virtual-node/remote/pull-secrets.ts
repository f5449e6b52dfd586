// The logins of a node's pre-pulls, in a remote namespace of their own whose Secrets the remote's daemons may read.
import { isDeepStrictEqual } from "node:util";
import { hasStatus } from "../../kube/api-error.ts";
import { namespaces, rbacGroup, secrets } from "../../kube/builtin.ts";
import { retry } from "../../time/backoff.ts";
import type { Clock } from "../../time/clock.ts";
import { RemoteCluster } from "./cluster.ts";
import { labels, ownerSelector, owns, remoteNamespace } from "./names.ts";

/** In config/remote-access. */
const readerRole = "nodeimage-remote-pull-secrets";

/** Nothing watches these Secrets, so one that somebody changed is put right after this long. */
export const recheckSecretsMs = 300_000;

/** Secrets' names to their `.dockerconfigjson`. */
export type DockerConfigs = ReadonlyMap<string, string>;

export class RemotePullSecrets {
  readonly namespace: string;
  readonly #remote: RemoteCluster;
  readonly #daemonNamespace: string;
  readonly #clock: Clock;
  #written: { configs: DockerConfigs; at: number } | undefined;
  #kept: string[] | undefined;

  constructor({ client, owner }: RemoteCluster, daemonNamespace: string, clock: Clock) {
    // Under the node's own ID, the namespace would be cleared away as one that no pod needs.
    this.#remote = new RemoteCluster(client, { ...owner, id: `${owner.id}-pull` });
    // No local namespace can have this name.
    this.namespace = remoteNamespace(owner.nodeName, "pull secrets");
    this.#daemonNamespace = daemonNamespace;
    this.#clock = clock;
  }

  /** Call it before an ImageCache names them. */
  async put(configs: DockerConfigs, signal: AbortSignal): Promise<void> {
    const now = this.#clock.monotonic();
    const isFresh = this.#written && now - this.#written.at < recheckSecretsMs;
    if (configs.size === 0 || (isFresh && isDeepStrictEqual(configs, this.#written?.configs))) return;
    [this.#written, this.#kept] = [undefined, undefined];
    await this.#prepare(signal);
    const { namespace } = this;
    const { client, owner } = this.#remote;
    const present = await this.#list(signal);
    for (const [name, config] of configs) {
      const data = { ".dockerconfigjson": Buffer.from(config).toString("base64") };
      const copy = present.find(({ metadata }) => metadata.name === name);
      if (!copy) {
        const metadata = { name, namespace, labels: { [labels.owner]: owner.id } };
        await client.create(secrets, { metadata, type: "kubernetes.io/dockerconfigjson", data }, { signal });
      } else if (!isDeepStrictEqual(copy.data, data)) await client.replace(secrets, { ...copy, data }, { signal });
    }
    this.#written = { configs, at: now };
  }

  /** Removes all others, and with the last the namespace. Call it once no ImageCache names them. */
  async keepOnly(names: string[], signal: AbortSignal): Promise<void> {
    if (isDeepStrictEqual(names, this.#kept)) return;
    const { client, owner } = this.#remote;
    if (names.length === 0) this.#written = undefined;
    const namespace = await client.find(namespaces, this.namespace, { signal });
    if (namespace && owns(owner, namespace) && !namespace.metadata.deletionTimestamp) {
      // An earlier agent may have stopped before it gave itself its rights here.
      await this.#remote.takeWorkloadsRole(this.namespace, signal);
      for (const { metadata } of await this.#list(signal)) {
        if (!names.includes(metadata.name)) await client.delete(secrets, metadata, { signal });
      }
      if (names.length === 0 && !(await this.#remote.holdsAnything(this.namespace, signal))) {
        await client.delete(namespaces, this.namespace, { preconditions: { uid: namespace.metadata.uid }, signal });
      }
    }
    this.#kept = names;
  }

  async #prepare(signal: AbortSignal): Promise<void> {
    const { metadata } = await this.#remote.createNamespace(this.namespace, {}, signal);
    if (metadata.deletionTimestamp) throw new Error(`the remote namespace ${this.namespace} has not gone yet`);
    await this.#remote.takeWorkloadsRole(this.namespace, signal);
    const daemons = [
      { kind: "ServiceAccount", name: "nodeimage-daemon", namespace: this.#daemonNamespace },
      { apiGroup: rbacGroup, kind: "Group", name: "nodeimage:nodes" },
    ];
    const name = `nodeimage-daemons-${this.#daemonNamespace}`;
    await this.#remote.bindRole({ namespace: this.namespace, name }, readerRole, daemons, signal);
  }

  /** A new RoleBinding takes a moment to count. */
  #list(signal: AbortSignal) {
    const selection = { namespace: this.namespace, labelSelector: ownerSelector(this.#remote.owner), signal };
    return retry(() => this.#remote.client.list(secrets, selection), {
      retryIf: (error) => hasStatus(error, 403),
      backoff: { initialMs: 25, maxMs: 1000 },
      attempts: 10,
      clock: this.#clock,
      signal,
    });
  }
}
