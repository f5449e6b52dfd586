// Reads the caches and jobs, as far as the user may.
import {
  imageCacheKind,
  imagePrePullJobKind,
  isFinished,
  namespacedImageCacheKind,
  type AnyImageCache,
} from "../../api/v1alpha1/index.ts";
import { hasStatus } from "../../kube/api-error.ts";
import type { KubeClient, ListOptions } from "../../kube/client.ts";
import { parseKey, type KubeObject, type Resource } from "../../kube/resource.ts";
import { cacheOwner, jobOwner, type Owner } from "./owners.ts";

export interface Owners {
  readonly owners: readonly Owner[];
  /** The kinds that the user may not list. */
  readonly forbidden: readonly string[];
}

/** Those that are `named` as Kind/name, or else all caches and, `withJobs`, the jobs that have not finished. */
export async function readOwners(
  client: KubeClient,
  named: readonly string[],
  { withJobs = false } = {},
): Promise<Owners> {
  const forbidden = new Set<string>();
  async function list<T extends KubeObject>(resource: Resource<T>, unnamed: ListOptions[]): Promise<T[]> {
    const prefix = `${resource.kind}/`;
    const own = [...new Set(named)]
      .filter((each) => each.startsWith(prefix))
      .map((each) => {
        const { name, namespace } = parseKey(each.slice(prefix.length));
        if (resource.namespaced && !namespace) throw new Error(`give ${each} as ${prefix}NAMESPACE/${name}`);
        return { namespace, fieldSelector: `metadata.name=${name}` };
      });
    const lists = await Promise.all(
      (named.length > 0 ? own : unnamed).map((each) => listIfAllowed(client, resource, each)),
    );
    if (lists.includes(undefined)) forbidden.add(resource.kind);
    return lists.flatMap((each) => each ?? []).filter(({ metadata }) => !metadata.deletionTimestamp);
  }
  const [caches, teams, jobs] = await Promise.all([
    list<AnyImageCache>(imageCacheKind, [{}]),
    list<AnyImageCache>(namespacedImageCacheKind, [{}]),
    list(imagePrePullJobKind, withJobs ? [{ pageSize: 20 }] : []),
  ]);
  const chosenJobs = jobs.filter(({ status }) => named.length > 0 || !isFinished(status?.state));
  return { owners: [...[...caches, ...teams].map(cacheOwner), ...chosenJobs.map(jobOwner)], forbidden: [...forbidden] };
}

export function warnOfForbidden({ forbidden }: Owners, consequence: string): void {
  if (forbidden.length > 0) console.error(`nodeimage: you may not list ${forbidden.join(" or ")}, so ${consequence}`);
}

/** Undefined if the user may not. A kind that the cluster lacks has no objects. */
export function listIfAllowed<T extends KubeObject>(client: KubeClient, resource: Resource<T>, options: ListOptions) {
  return client.list(resource, options).catch((error: unknown): T[] | undefined => {
    if (!hasStatus(error, 403, 404)) throw error;
    return error.status === 404 ? [] : undefined;
  });
}
