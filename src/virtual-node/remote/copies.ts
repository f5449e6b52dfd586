import { isDeepStrictEqual } from "node:util";
import { isConflict } from "../../kube/api-error.ts";
import { configMaps, secrets } from "../../kube/builtin.ts";
import { Cache } from "../../kube/cache.ts";
import { keyOf, type KubeObject, type Resource } from "../../kube/resource.ts";
import { Turns } from "../../time/turns.ts";
import type { Dependency } from "../dependencies.ts";
import type { NodeContext } from "../provider.ts";
import { nameTaken, type RemoteCluster } from "./cluster.ts";
import { labels, ownerSelector, owns } from "./names.ts";

/** All that is copied of a ConfigMap or Secret. Its annotations are not: kubectl keeps old values in one. */
export interface Content {
  type?: string;
  data?: Record<string, string>;
  binaryData?: Record<string, string>;
}

type Copy = KubeObject & Content;

/** Our ConfigMaps, or our Secrets, in one remote namespace. Writes to one name never overlap. */
export class Copies {
  readonly cache: Cache<Copy>;
  readonly #resource: Resource<Copy>;
  readonly #namespace: string;
  readonly #remote: RemoteCluster;
  readonly #turns = new Turns();
  /** The UIDs of those that we have deleted, until the watch says so too. */
  readonly #deleted = new Set<string | undefined>();

  constructor(
    kind: Dependency["kind"],
    namespace: string,
    remote: RemoteCluster,
    options: Pick<NodeContext, "log" | "clock"> & Pick<ConstructorParameters<typeof Cache>[2], "backoff">,
  ) {
    this.#resource = kind === "Secret" ? secrets : configMaps;
    this.#namespace = namespace;
    this.#remote = remote;
    const selection = { namespace, labelSelector: ownerSelector(remote.owner) };
    this.cache = new Cache(remote.client, this.#resource, { ...options, ...selection });
    this.cache.onChange((current, previous) => {
      if (current?.metadata.uid !== previous?.metadata.uid) this.#deleted.delete(previous?.metadata.uid);
    });
  }

  /** Writes only if the copy differs. */
  put(name: string, { type, data, binaryData }: Content, signal: AbortSignal): Promise<void> {
    const { client, owner } = this.#remote;
    const metadata = { name, namespace: this.#namespace, labels: { [labels.owner]: owner.id } };
    const content = { type, data, binaryData };
    return this.#turns.take(name, async () => {
      const copy = this.#get(name);
      if (copy && copy.type === type) {
        if (isDeepStrictEqual([copy.data, copy.binaryData], [data, binaryData])) return;
        return this.cache.remember(await client.replace(this.#resource, { ...copy, ...content }, { signal }));
      }
      // A Secret's type cannot change.
      if (copy) await this.#delete(copy, signal);
      try {
        this.cache.remember(await client.create(this.#resource, { metadata, ...content }, { signal }));
      } catch (error) {
        if (!isConflict(error)) throw error;
        const found = await client.get(this.#resource, metadata, { signal });
        if (!owns(owner, found)) throw nameTaken(this.#resource.kind, keyOf(metadata));
        // An earlier try arrived, and only its answer was lost. The next one compares.
        this.cache.remember(found);
        throw error;
      }
    });
  }

  /** `isNeeded` is asked at the last moment, since a new pod may come while this waits for its turn. */
  remove(name: string, isNeeded: () => boolean, signal: AbortSignal): Promise<void> {
    return this.#turns.take(name, async () => {
      const copy = this.#get(name);
      if (copy && !isNeeded()) await this.#delete(copy, signal);
    });
  }

  #get(name: string): Copy | undefined {
    const copy = this.cache.get(keyOf({ namespace: this.#namespace, name }));
    return copy && !this.#deleted.has(copy.metadata.uid) ? copy : undefined;
  }

  async #delete({ metadata }: Copy, signal: AbortSignal): Promise<void> {
    const { uid } = metadata;
    await this.#remote.client.delete(this.#resource, metadata, { preconditions: { uid }, signal });
    if (this.#get(metadata.name)?.metadata.uid === uid) this.#deleted.add(uid);
  }
}
