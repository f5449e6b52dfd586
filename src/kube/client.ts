import { ApiError, ignoreNotFound } from "./api-error.ts";
import { Connection, type ConnectionOptions, type ResponseBody } from "./connection.ts";
import { findAccess, type AccessOptions } from "./kubeconfig.ts";
import { collectionPath, objectPath, type KubeObject, type ObjectName, type Resource } from "./resource.ts";

export interface CallOptions {
  signal?: AbortSignal;
  /** Such as `status`. */
  subresource?: string;
}

export interface WriteOptions extends CallOptions {
  fieldManager?: string;
}

export interface DeleteOptions {
  signal?: AbortSignal;
  preconditions?: { uid?: string; resourceVersion?: string };
  gracePeriodSeconds?: number;
}

export interface Selection {
  /** Unset: all namespaces. */
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
  /** The server sends nothing but each object's `metadata`. */
  metadataOnly?: boolean;
}

export interface ListOptions extends Selection {
  pageSize?: number;
  signal?: AbortSignal;
}

export interface WatchOptions extends Selection {
  resourceVersion: string;
  timeoutSeconds?: number;
  silenceMs?: number;
  signal?: AbortSignal;
}

export interface Page<T> {
  items: T[];
  resourceVersion: string;
}

/** A bookmark's object has only a resource version. */
export interface WatchEvent<T> {
  type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";
  object: T;
}

const patchTypes = {
  merge: "application/merge-patch+json",
  json: "application/json-patch+json",
  strategic: "application/strategic-merge-patch+json",
};

/** Finds the cluster and checks that its credentials can be read. It sends nothing yet. */
export async function connect(options: AccessOptions & ConnectionOptions = {}): Promise<KubeClient> {
  const client = new KubeClient(await findAccess(options), options);
  await client.credentials();
  return client;
}

/** Typed calls for any kind. Every write returns the object as it was stored. */
export class KubeClient extends Connection {
  async get<T extends KubeObject>(resource: Resource<T>, name: ObjectName, options: CallOptions = {}): Promise<T> {
    return this.request("GET", objectPath(resource, name, options.subresource), { signal: options.signal });
  }

  /** As `get`, but an object that does not exist is undefined. */
  find<T extends KubeObject>(resource: Resource<T>, name: ObjectName, options?: CallOptions): Promise<T | undefined> {
    return this.get(resource, name, options).catch(ignoreNotFound);
  }

  async list<T extends KubeObject>(resource: Resource<T>, options: ListOptions = {}): Promise<T[]> {
    return (await Array.fromAsync(this.pages(resource, options))).flatMap((page) => page.items);
  }

  /** One consistent snapshot, a page at a time. */
  async *pages<T extends KubeObject>(resource: Resource<T>, options: ListOptions = {}): AsyncGenerator<Page<T>> {
    const { namespace, labelSelector, fieldSelector, metadataOnly, pageSize = 500, signal } = options;
    let next: string | undefined;
    do {
      const { items, metadata } = await this.request<{
        items: T[] | null;
        metadata: { resourceVersion: string; continue?: string };
      }>("GET", collectionPath(resource, namespace), {
        query: { labelSelector, fieldSelector, limit: pageSize, continue: next },
        headers: metadataOnly ? acceptAs("PartialObjectMetadataList") : {},
        signal,
      });
      yield { items: (items ?? []).map((item) => typed(resource, item)), resourceVersion: metadata.resourceVersion };
      next = metadata.continue;
    } while (next);
  }

  /** Opens one watch, and resolves once the server has accepted it. Most callers want a Cache. */
  async watch<T extends KubeObject>(
    resource: Resource<T>,
    options: WatchOptions,
  ): Promise<AsyncIterable<WatchEvent<T>>> {
    const { namespace, labelSelector, fieldSelector, resourceVersion, timeoutSeconds, silenceMs = 0, signal } = options;
    const body = await this.stream("GET", collectionPath(resource, namespace), {
      query: { watch: true, allowWatchBookmarks: true, labelSelector, fieldSelector, resourceVersion, timeoutSeconds },
      headers: options.metadataOnly ? acceptAs("PartialObjectMetadata") : {},
      silenceMs,
      signal,
    });
    return watchEvents(resource, body);
  }

  async create<T extends KubeObject>(
    resource: Resource<T>,
    object: NoInfer<Draft<T>>,
    options: WriteOptions = {},
  ): Promise<T> {
    return this.#write("POST", collectionPath(resource, object.metadata.namespace), typed(resource, object), options);
  }

  /**
   * Fails with a conflict unless `metadata.resourceVersion` is the stored one. Send all of the metadata to `status`
   * too: the server keeps a label that is left out, but forgets who owns it, which breaks server-side apply.
   */
  async replace<T extends KubeObject>(
    resource: Resource<T>,
    object: NoInfer<Draft<T>>,
    options: WriteOptions = {},
  ): Promise<T> {
    const path = objectPath(resource, object.metadata, options.subresource);
    return this.#write("PUT", path, typed(resource, object), options);
  }

  /** A merge patch unless `type` says otherwise. A patch that sets `metadata.resourceVersion` has it as a precondition. */
  async patch<T extends KubeObject>(
    resource: Resource<T>,
    name: ObjectName,
    patch: object,
    options: WriteOptions & { type?: keyof typeof patchTypes } = {},
  ): Promise<T> {
    const path = objectPath(resource, name, options.subresource);
    return this.#write("PATCH", path, patch, options, patchTypes[options.type ?? "merge"]);
  }

  /** Server-side apply. It creates an object that does not exist, unless `metadata.uid` is given. */
  async apply<T extends KubeObject>(
    resource: Resource<T>,
    object: KubeObject & Record<string, unknown>,
    options: WriteOptions & { fieldManager: string; force?: boolean },
  ): Promise<T> {
    const path = objectPath(resource, object.metadata, options.subresource);
    return this.#write("PATCH", path, typed(resource, object), options, "application/apply-patch+yaml");
  }

  /** Posts to a subresource, such as a Pod's `eviction` or a ServiceAccount's `token`. */
  async post<Result>(
    resource: Resource,
    name: ObjectName,
    body: object,
    options: WriteOptions & { subresource: string },
  ): Promise<Result> {
    return this.#write("POST", objectPath(resource, name, options.subresource), body, options);
  }

  /** Returns whether there was an object to delete. */
  async delete(resource: Resource, name: ObjectName, { signal, ...body }: DeleteOptions = {}): Promise<boolean> {
    return (
      (await this.request("DELETE", objectPath(resource, name), { body, signal }).catch(ignoreNotFound)) !== undefined
    );
  }

  #write<Result>(
    method: string,
    path: string,
    body: object,
    { fieldManager, force, signal }: WriteOptions & { force?: boolean },
    contentType = "application/json",
  ): Promise<Result> {
    const query = { fieldManager, force };
    return this.request(method, path, { query, body, headers: { "content-type": contentType }, signal });
  }
}

/** An object to send: the client fills in `apiVersion` and `kind`, and the server its defaults. */
export type Draft<T extends KubeObject> = Partial<Omit<T, "metadata">> & { metadata: T["metadata"] };

/** The items of a built-in kind's list carry no kind, and a metadata-only object carries another. */
function typed<T extends object>({ apiVersion, kind }: Resource, object: T): T {
  return { ...object, apiVersion, kind };
}

function acceptAs(kind: string): Record<string, string> {
  return { accept: `application/json;as=${kind};g=meta.k8s.io;v=v1,application/json` };
}

async function* watchEvents<T extends KubeObject>(
  resource: Resource<T>,
  body: ResponseBody,
): AsyncGenerator<WatchEvent<T>> {
  const what = `watch of ${resource.plural}`;
  const decoder = new TextDecoder();
  let partial = "";
  for await (const chunk of body as AsyncIterable<Uint8Array>) {
    const lines = decoder.decode(chunk, { stream: true }).split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? "";
    for (const line of lines.filter((text) => text.trim())) {
      let event: WatchEvent<T> | { type: "ERROR"; object: unknown };
      try {
        event = JSON.parse(line) as typeof event;
      } catch {
        // JSON's own error quotes the text, which may be a Secret's.
        throw new Error(`${what}: an event is not JSON`);
      }
      if (event.type === "ERROR") throw new ApiError(what, 500, event.object);
      yield { type: event.type, object: typed(resource, event.object) };
    }
  }
  if (partial.trim()) throw new Error(`${what}: the stream ended within an event`);
}
