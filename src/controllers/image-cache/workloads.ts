// From a cache's `workloads` to the images that they bring, each with its nodes and Secrets. Everything here is pure.
import {
  nodeImageLimits,
  objectNameSchema,
  type AnyImageCache,
  type Placement,
  type SecretReference,
  type WorkloadReference,
} from "../../api/v1alpha1/index.ts";
import type { Sources } from "./sources.ts";
import type { Problem } from "./target.ts";

/** Images that go where some pods could run. */
export interface Group {
  readonly images: readonly string[];
  readonly placement: Placement;
  readonly secrets?: readonly SecretReference[];
}

/**
 * Admission checks a cache's author for its workloads' Secrets at each change of the spec. So a spec that is newer than
 * our status was checked, and the status remembers that. A spec from before that check was installed never was.
 */
export function authorWasChecked({ metadata, status }: AnyImageCache): boolean {
  return status?.observedGeneration !== metadata.generation || status?.authorChecked === true;
}

export function followWorkloads(
  references: readonly WorkloadReference[],
  sources: Pick<Sources, "workloadsOf" | "secretsOfAccount">,
  withSecrets: boolean,
): { groups: Group[]; problems: Problem[] } {
  const problems: Problem[] = [];
  const groups = references.flatMap((reference) => {
    const { kind = "workload", namespace, name, usePullSecrets = true } = reference;
    const found = sources.workloadsOf(reference);
    if (found.length === 0) {
      const message = name
        ? `${kind} ${namespace}/${name} does not exist`
        : `no ${kind} in ${namespace} matches its labelSelector`;
      problems.push({ reason: "WorkloadNotFound", message });
    }
    return found.map(({ title, needs: { images: all, placement, secretNames, serviceAccountName } }): Group => {
      const images = all.filter(({ length }) => length <= nodeImageLimits.imageLength);
      if (images.length < all.length) {
        const message = `${title} names an image in more than ${nodeImageLimits.imageLength} characters`;
        problems.push({ reason: "InvalidReference", message });
      }
      if (!withSecrets || !usePullSecrets) return { images, placement };
      // The API server does not check these names, and a kubelet passes over a Secret that it cannot find.
      const names = [...secretNames, ...sources.secretsOfAccount(namespace, serviceAccountName)];
      const valid = names.filter((each) => objectNameSchema.safeParse(each).success);
      return { images, placement, secrets: valid.map((each) => ({ namespace, name: each })) };
    });
  });
  return { groups, problems };
}
