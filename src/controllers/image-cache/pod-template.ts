// From a workload to what its pods need of a node. Everything here is pure.
import type { V1PodSpec } from "@kubernetes/client-node";
import type { Placement } from "../../api/v1alpha1/index.ts";
import type { Json } from "../../kube/builtin.ts";

export type PodSpec = Partial<Json<V1PodSpec>>;

/** The spec of a pod, of a CronJob, or of any kind that has its pods' template at `spec.template`. */
export type WorkloadSpec = PodSpec & { template?: { spec?: PodSpec }; jobTemplate?: { spec?: WorkloadSpec } };

export interface PodNeeds {
  /** Of init containers, containers and image volumes, each once. */
  readonly images: string[];
  /** In the pod's namespace. Its service account may have more. */
  readonly secretNames: string[];
  readonly serviceAccountName: string;
  readonly placement: Placement;
}

/** Istio's injector replaces this name when a pod is made. */
const injectedImage = "auto";

export function podSpecOf(spec: WorkloadSpec | undefined): PodSpec {
  return (spec?.jobTemplate?.spec ?? spec)?.template?.spec ?? spec ?? {};
}

export function needsOf(pod: PodSpec): PodNeeds {
  const containers = [...(pod.initContainers ?? []), ...(pod.containers ?? [])];
  const images = [...containers.map(({ image }) => image), ...(pod.volumes ?? []).map(({ image }) => image?.reference)];
  const resources = containers.flatMap(({ resources }) =>
    Object.keys({ ...resources?.requests, ...resources?.limits }),
  );
  const affinity = pod.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
  const tolerations = [
    ...(pod.tolerations ?? []).map(({ key, operator, value, effect }) => ({ key, operator, value, effect })),
    // The admission plugin ExtendedResourceToleration adds these, and templates for GPUs rely on it.
    ...distinct(resources.filter(isExtendedResource)).map((key) => ({ key, operator: "Exists", effect: "NoSchedule" })),
  ];
  return {
    images: distinct(images).filter((image) => image !== injectedImage),
    secretNames: distinct((pod.imagePullSecrets ?? []).map(({ name }) => name)),
    serviceAccountName: pod.serviceAccountName || pod.serviceAccount || "default",
    placement: {
      ...(pod.nodeName && { nodeName: pod.nodeName }),
      ...(pod.nodeSelector && { nodeSelector: pod.nodeSelector }),
      ...(affinity && { nodeSelectorTerms: affinity.nodeSelectorTerms as Placement["nodeSelectorTerms"] }),
      ...(tolerations.length > 0 && { tolerations }),
      ...(pod.runtimeClassName && { runtimeClassName: pod.runtimeClassName }),
    },
  };
}

/** A template may hold a blank, for an admission plugin to fill in. */
function distinct(texts: readonly (string | undefined)[]): string[] {
  return [...new Set(texts.flatMap((text) => text?.trim() || []))];
}

function isExtendedResource(name: string): boolean {
  return name.includes("/") && !name.includes("kubernetes.io/");
}
