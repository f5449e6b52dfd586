export interface OwnerReference {
  apiVersion: string;
  kind: string;
  name: string;
  uid: string;
  controller?: boolean;
  blockOwnerDeletion?: boolean;
}

export interface ObjectMeta {
  name: string;
  namespace?: string;
  uid?: string;
  resourceVersion?: string;
  generation?: number;
  creationTimestamp?: string;
  deletionTimestamp?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  ownerReferences?: OwnerReference[];
  finalizers?: string[];
}

export interface KubeObject {
  apiVersion?: string;
  kind?: string;
  metadata: ObjectMeta;
}

/** Where the API server keeps a kind, and the type of its objects. */
export interface Resource<T extends KubeObject = KubeObject> {
  readonly apiVersion: string;
  readonly kind: string;
  readonly plural: string;
  readonly namespaced: boolean;
  /** Only carries the type. The API server has validated what it sends, so the client never parses. */
  readonly schema?: { parse(input: unknown): T };
}

/** Names one object: by its key (see `keyOf`), or by anything with a name, such as its metadata. */
export type ObjectName = string | { name: string; namespace?: string };

/** `namespace/name`, or `name` for a cluster-scoped object. Caches and queues use these keys. */
export function keyOf({ name, namespace }: { name: string; namespace?: string }): string {
  return namespace ? `${namespace}/${name}` : name;
}

export function parseKey(key: string): { name: string; namespace?: string } {
  const slash = key.indexOf("/");
  return slash < 0 ? { name: key } : { namespace: key.slice(0, slash), name: key.slice(slash + 1) };
}

/** Without a namespace, a namespaced kind's path covers all namespaces. */
export function collectionPath({ apiVersion, plural, namespaced }: Resource, namespace?: string): string {
  const root = apiVersion.includes("/") ? "apis" : "api";
  const scope = namespaced && namespace !== undefined ? `/namespaces/${segment(namespace)}` : "";
  return `/${root}/${apiVersion}${scope}/${plural}`;
}

export function objectPath(resource: Resource, object: ObjectName, subresource?: string): string {
  const { name, namespace } =
    typeof object !== "string" ? object : resource.namespaced ? parseKey(object) : { name: object };
  if (resource.namespaced && !namespace) throw new Error(`${resource.kind} "${name}" needs a namespace`);
  return `${collectionPath(resource, namespace)}/${segment(name)}${subresource ? `/${subresource}` : ""}`;
}

/** Names come from users, and these would reach another path than the object's. */
function segment(name: string): string {
  if (/^\.{0,2}$|[/%]/.test(name)) throw new Error(`"${name}" is not a valid Kubernetes name`);
  return encodeURIComponent(name);
}

/** Versions of one kind are growing integers. An extension server's may not be, and cannot be compared. */
export function versionOf(resourceVersion: string | undefined): bigint | undefined {
  return resourceVersion && /^\d+$/.test(resourceVersion) ? BigInt(resourceVersion) : undefined;
}

export function ownerReference({ apiVersion, kind }: Resource, { metadata }: KubeObject): OwnerReference {
  if (!metadata.uid) throw new Error(`${kind} "${metadata.name}" has no UID yet`);
  return { apiVersion, kind, name: metadata.name, uid: metadata.uid };
}

/** Where `kubectl apply` keeps the manifest that it last sent. */
export const lastAppliedAnnotation = "kubectl.kubernetes.io/last-applied-configuration";
