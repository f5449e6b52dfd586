import type { KubeClient } from "../../kube/client.ts";
import type { ObjectMeta } from "../../kube/resource.ts";
import { annotations, labels, type Owner } from "./names.ts";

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
