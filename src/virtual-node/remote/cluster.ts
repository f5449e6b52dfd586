import { hash } from "node:crypto";
import { ignoreConflict, isConflict } from "../../kube/api-error.ts";
import {
  configMaps,
  limitRanges,
  namespaces,
  networkPolicies,
  persistentVolumeClaims,
  pods,
  rbacGroup,
  resourceQuotas,
  roleBindings,
  secrets,
  services,
  type Namespace,
  type RoleBinding,
} from "../../kube/builtin.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { ObjectMeta, Resource } from "../../kube/resource.ts";
import { annotations, labels, owns, rootCa, type Owner } from "./names.ts";

/** In config/remote-access. We bind it in each namespace of ours, and so need no right to pods or Secrets elsewhere. */
const workloadsRole = "nodeimage-remote-workloads";

/** An object of one of these kinds that we did not create keeps its namespace. */
const keepsakes: Resource[] = [
  pods,
  configMaps,
  secrets,
  services,
  persistentVolumeClaims,
  resourceQuotas,
  limitRanges,
  networkPolicies,
];

/** The remote cluster, and who we are in it. */
export class RemoteCluster {
  readonly client: KubeClient;
  readonly owner: Owner;
  #username: string | undefined;

  constructor(client: KubeClient, owner: Owner) {
    this.client = client;
    this.owner = owner;
  }

  async username(signal: AbortSignal): Promise<string> {
    const path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    type Review = { status: { userInfo: { username: string } } };
    this.#username ??= (await this.client.request<Review>("POST", path, { body: {}, signal })).status.userInfo.username;
    return this.#username;
  }

  /** The metadata of a cluster-scoped object of ours. */
  async metadata(name: string, signal: AbortSignal): Promise<ObjectMeta> {
    return {
      name,
      labels: { [labels.owner]: this.owner.id },
      annotations: { [annotations.node]: this.owner.nodeName, [annotations.creator]: await this.username(signal) },
    };
  }

  /** Or gives the one that we made before. */
  async createNamespace(name: string, more: Record<string, string>, signal: AbortSignal): Promise<Namespace> {
    const own = await this.metadata(name, signal);
    const metadata = { ...own, annotations: { ...own.annotations, ...more } };
    const namespace = await this.client.create(namespaces, { metadata }, { signal }).catch((error: unknown) => {
      if (!isConflict(error)) throw error;
      return this.client.get(namespaces, name, { signal });
    });
    if (!owns(this.owner, namespace)) throw nameTaken("Namespace", name);
    return namespace;
  }

  async takeWorkloadsRole(namespace: string, signal: AbortSignal): Promise<void> {
    const user = await this.username(signal);
    const name = `nodeimage-${hash("sha256", user).slice(0, 8)}`;
    await this.bindRole(
      { namespace, name },
      workloadsRole,
      [{ apiGroup: rbacGroup, kind: "User", name: user }],
      signal,
    );
  }

  async bindRole(metadata: ObjectMeta, role: string, subjects: RoleBinding["subjects"], signal: AbortSignal) {
    const roleRef = { apiGroup: rbacGroup, kind: "ClusterRole", name: role };
    await this.client.create(roleBindings, { metadata, roleRef, subjects }, { signal }).catch(ignoreConflict);
  }

  async holdsAnything(namespace: string, signal: AbortSignal): Promise<boolean> {
    const lists = await Promise.all(
      keepsakes.map((kind) => this.client.list(kind, { namespace, metadataOnly: true, signal })),
    );
    return lists.flat().some(({ metadata }) => metadata.name !== rootCa.name);
  }
}

/** Something in the remote cluster keeps a pod from starting, until a person changes it. */
export class Obstacle extends Error {
  override readonly name = "Obstacle";
  readonly reason: string;

  constructor(reason: string, message: string) {
    super(message);
    this.reason = reason;
  }
}

export function nameTaken(kind: string, name: string): Obstacle {
  return new Obstacle("RemoteNameTaken", `the remote cluster has a ${kind} ${name} that this node did not create`);
}
