// What the platform lets a namespace ask for. Everything here is pure.
import {
  namespaceLimitDefaults,
  pullDefaults,
  type ImageCachePolicy,
  type ImageCachePolicySpec,
  type ImageCacheSpec,
  type Tenant,
} from "../../api/v1alpha1/index.ts";
import type { Node } from "../../kube/builtin.ts";
import { parseQuantity } from "../../kube/quantity.ts";
import { matchesLabels } from "../rollout/node-choice.ts";

export type Limits = Required<Omit<ImageCachePolicySpec, "namespaces" | "nodeSelector">> &
  Pick<ImageCachePolicySpec, "nodeSelector"> & { readonly namespace: string };

type Settings = Pick<ImageCacheSpec, "priority" | "pin" | "holdNewNodes"> & { access?: "WithCredentials" | "AnyPod" };

/** Field by field: a policy that names the namespace, then one for all, then the default. Of equals, the first by name. */
export function limitsOf(namespace: string, policies: readonly ImageCachePolicy[]): Limits {
  const specs = policies.toSorted((a, b) => (a.metadata.name < b.metadata.name ? 1 : -1)).map(({ spec }) => spec);
  const forAll = specs.filter(({ namespaces }) => !namespaces);
  const own = specs.filter(({ namespaces }) => namespaces?.includes(namespace));
  return [...forAll, ...own].reduce<Limits>((limits, spec) => ({ ...limits, ...spec }), {
    ...namespaceLimitDefaults,
    namespace,
  });
}

export function mayUse({ nodeSelector }: Limits, node: Node): boolean {
  return nodeSelector ? matchesLabels(nodeSelector, node.metadata.labels) : isWorker(node);
}

/** Neither a virtual node nor one of the control plane. */
export function isWorker({ metadata: { labels }, spec }: Node): boolean {
  // A cluster of one node has the control plane's label, and not its taint.
  const isControlPlane = spec?.taints?.some(({ key }) => key === "node-role.kubernetes.io/control-plane");
  return !isControlPlane && labels?.type !== "virtual-kubelet";
}

/** The limits that apply node by node, as a request carries them. */
export function tenantOf({ namespace, maxBytesPerNode, maxEntriesPerNode, maxCachesPerNode }: Limits): Tenant {
  const maxBytes = Math.min(Math.floor(parseQuantity(String(maxBytesPerNode)) ?? 0), Number.MAX_SAFE_INTEGER);
  return { namespace, maxBytes, maxEntries: maxEntriesPerNode, maxRequests: maxCachesPerNode };
}

/** Each setting that goes beyond the limits, with what takes its place. */
export function excesses(limits: Limits, settings: Settings): { instead: Settings; message: string }[] {
  const { priority = pullDefaults.priority, pin, holdNewNodes, access } = settings;
  const { namespace, maxPriority, allowPin, allowHoldNewNodes, allowAnyPod } = limits;
  const excess = (instead: Settings, what: string, field: keyof Limits) => ({
    instead,
    message: `the namespace ${namespace} may not set ${what}; remove it, or ask for ${field} in an ImageCachePolicy`,
  });
  return [
    priority > maxPriority && excess({ priority: maxPriority }, `a priority over ${maxPriority}`, "maxPriority"),
    pin && !allowPin && excess({ pin: undefined }, "pin", "allowPin"),
    holdNewNodes && !allowHoldNewNodes && excess({ holdNewNodes: undefined }, "holdNewNodes", "allowHoldNewNodes"),
    access === "AnyPod" && !allowAnyPod && excess({ access: undefined }, "access: AnyPod", "allowAnyPod"),
  ].filter((each) => !!each);
}
