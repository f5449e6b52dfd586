import { group, type NodeTask } from "../../api/v1alpha1/index.ts";
import { isNotFound } from "../../kube/api-error.ts";
import { nodes, pods, type Node, type Pod } from "../../kube/builtin.ts";
import type { KubeClient } from "../../kube/client.ts";
import { keyOf } from "../../kube/resource.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { writeEach } from "../rollout/starter.ts";

/** Names the task. It is written with the cordon, and a cordon without it is somebody else's. */
export const cordonAnnotation = `${group}/cordoned-by`;

export function cordonedBy(node: Node | undefined): string | undefined {
  return node?.metadata.annotations?.[cordonAnnotation];
}

/** Cordons for `task`, or lifts our cordon if there is none. Fails with a conflict if the Node has changed. */
export function setCordon(
  client: KubeClient,
  node: Node,
  task: NodeTask | undefined,
  signal: AbortSignal,
): Promise<Node> {
  const { name, resourceVersion } = node.metadata;
  const patch = {
    metadata: { resourceVersion, annotations: { [cordonAnnotation]: task?.metadata.name ?? null } },
    spec: { unschedulable: task ? true : null },
  };
  return client.patch(nodes, name, patch, { signal });
}

/** A DaemonSet's pod would come straight back, and a mirror pod cannot be evicted. */
function mustLeave({ metadata, status }: Pod): boolean {
  if (status?.phase === "Succeeded" || status?.phase === "Failed") return false;
  if (metadata.annotations?.["kubernetes.io/config.mirror"] !== undefined) return false;
  return !metadata.ownerReferences?.some(({ kind, controller }) => controller && kind === "DaemonSet");
}

/** Asks once for each pod's eviction. Returns what is still in the way, with refusals first; nothing if it is drained. */
export async function evictPods(client: KubeClient, nodeName: string, signal: AbortSignal): Promise<string[]> {
  const present = await client.list(pods, { fieldSelector: `spec.nodeName=${nodeName}`, signal });
  const refused: string[] = [];
  const leaving: string[] = [];
  await writeEach(present.filter(mustLeave), async ({ metadata }) => {
    const { name, namespace, uid, deletionTimestamp } = metadata;
    const eviction = {
      apiVersion: "policy/v1",
      kind: "Eviction",
      metadata: { name, namespace },
      deleteOptions: { preconditions: { uid } },
    };
    try {
      if (!deletionTimestamp) await client.post(pods, metadata, eviction, { subresource: "eviction", signal });
      leaving.push(`the pod ${keyOf(metadata)} has not ended`);
    } catch (error) {
      signal.throwIfAborted();
      if (isNotFound(error)) return;
      refused.push(`the pod ${keyOf(metadata)} cannot be evicted: ${messageOf(error)}`);
    }
  });
  return [...refused.sort(), ...leaving.sort()];
}
