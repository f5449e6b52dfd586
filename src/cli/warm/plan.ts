// From workloads to the caches that warm them. Everything here is pure.
import {
  objectNameSchema,
  type Concurrency,
  type ImageCacheSpec,
  type LabelSelector,
} from "../../api/v1alpha1/index.ts";
import { shareOf } from "./share.ts";
import type { Workload } from "./workloads.ts";

export interface PlanOptions {
  /** NamespacedImageCaches, in place of ImageCaches. */
  readonly namespaced: boolean;
  readonly selector?: LabelSelector | undefined;
  readonly concurrency?: Concurrency | undefined;
}

export interface PlannedCache {
  /** The workloads that it is for. */
  readonly title: string;
  readonly namespace: string | undefined;
  readonly images: readonly string[];
  readonly spec: ImageCacheSpec;
}

/**
 * Workloads share a cache only if they have the same nodes and Secrets. So each cache's counts are about nodes that
 * need all of its images, and no workload's images are warm on the strength of another's nodes or login. Images that are
 * too many for one cache are split among several.
 */
export function planCaches(workloads: readonly Workload[], options: PlanOptions): PlannedCache[] {
  const uses = workloads.flatMap(({ title, images, always, placement, secretNames, ...workload }) => {
    const namespace = options.namespaced ? workload.namespace : undefined;
    // A pod may name what no Secret can be called, and the kubelet passes over it.
    const names = [...new Set(secretNames)].filter((name) => objectNameSchema.safeParse(name).success);
    const pullSecrets = names.map((name) => ({ namespace: workload.namespace, name, optional: true }));
    return images.map((image) => {
      const imagePullPolicy = always.includes(image) ? ("Always" as const) : undefined;
      return { title, image, shared: { namespace, placement, pullSecrets, imagePullPolicy } };
    });
  });
  const alike = [...Map.groupBy(uses, ({ shared }) => JSON.stringify(shared)).values()];
  const groups = alike.flatMap((all) => {
    const images = [...new Set(all.map(({ image }) => image))];
    const parts = Map.groupBy(all, ({ image, shared }) =>
      Math.floor(images.indexOf(image) / shareOf(shared.namespace).images),
    );
    return [...parts.values()];
  });
  return groups.flatMap((group) =>
    group.slice(0, 1).map(({ shared: { namespace, placement, ...settings } }) => {
      const images = [...new Set(group.map(({ image }) => image))];
      const spec = {
        ...(placement ? { groups: [{ images, placement }] } : { images }),
        ...settings,
        labelSelector: options.selector,
        concurrency: options.concurrency,
      };
      return { title: titleOf(group), namespace, images, spec };
    }),
  );
}

function titleOf(uses: readonly { title: string }[]): string {
  const titles = [...new Set(uses.map(({ title }) => title))];
  return titles.length > 2 ? `${titles[0]} and ${titles.length - 1} more` : titles.join(" and ");
}
