// What a RuntimeClass does to the placement of the pods that name it. Everything here is pure.
import type { Placement } from "../../api/v1alpha1/index.ts";
import type { KubeObject, Resource } from "../../kube/resource.ts";

export type Scheduling = Pick<Placement, "nodeSelector" | "tolerations">;

export const runtimeClasses: Resource<KubeObject & { scheduling?: Scheduling }> = {
  apiVersion: "node.k8s.io/v1",
  kind: "RuntimeClass",
  plural: "runtimeclasses",
  namespaced: false,
};

interface Admitted {
  /** It names no class. */
  readonly placement: Placement;
  /** Why Kubernetes would refuse the pods. No node then fits the placement. */
  readonly problem?: { readonly reason: string; readonly message: string };
}

/** As the admission plugin RuntimeClass does. `schedulingOf` gives undefined for a class that does not exist. */
export function withRuntimeClass(
  { runtimeClassName: name, ...own }: Placement,
  schedulingOf: (name: string) => Scheduling | undefined,
): Admitted {
  if (!name) return { placement: own };
  const refuse = (reason: string, why: string) => ({
    placement: { nodeSelectorTerms: [] },
    problem: { reason, message: `RuntimeClass ${name} ${why}` },
  });
  const scheduling = schedulingOf(name);
  if (!scheduling) return refuse("RuntimeClassNotFound", "does not exist");
  const nodeSelector = { ...own.nodeSelector, ...scheduling.nodeSelector };
  for (const [key, value] of Object.entries(own.nodeSelector ?? {})) {
    if (nodeSelector[key] === value) continue;
    return refuse("RuntimeClassConflict", `selects ${key}=${nodeSelector[key]}, and its pods select ${key}=${value}`);
  }
  const tolerations = [...(own.tolerations ?? []), ...(scheduling.tolerations ?? [])];
  return { placement: { ...own, nodeSelector, tolerations } };
}
