import {
  edgeClusterKind,
  reportedKindLabel,
  reportedNamespaceLabel,
  reportedObjectKind,
  type EdgeCluster,
} from "../../api/v1alpha1/index.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { KubeObject, Resource } from "../../kube/resource.ts";
import { explainMissingKinds } from "../../reporter/hub/membership.ts";

export interface Reported<T> {
  /** The hub's namespace, which is the one thing about an object that its cluster cannot choose. */
  cluster: string;
  trimmed: boolean;
  object: T;
}

export interface Filter {
  /** Unset: all of them. */
  cluster?: string[];
  namespace?: string;
  selector?: string;
  name?: string;
}

/** With clusters named, only their namespaces are read, so a user needs no rights beyond those. */
export async function readClusters(client: KubeClient, { cluster, selector }: Filter): Promise<EdgeCluster[]> {
  const found: EdgeCluster[] = [];
  for (const namespace of cluster ?? [undefined]) {
    const listed = await client
      .list(edgeClusterKind, { namespace, labelSelector: selector })
      .catch(explainMissingKinds);
    if (namespace && !selector && listed.length === 0)
      throw new Error(`no cluster named "${namespace}" has joined this hub`);
    found.push(...listed.filter(({ metadata }) => metadata.name === metadata.namespace));
  }
  return found;
}

/**
 * Gives what `use` makes of each object, holding one page at a time. The hub does not check what is inside a copy, so
 * one that `use` cannot read goes to `skip`: one cluster must not break everybody's table.
 */
export async function readObjects<T extends KubeObject, Result>(
  client: KubeClient,
  resource: Resource<T>,
  filter: Filter,
  use: (reported: Reported<T>) => Result,
  skip: (key: string) => void,
): Promise<Result[]> {
  const labelSelector = [
    `${reportedKindLabel}=${resource.kind}`,
    resource.namespaced && filter.namespace && `${reportedNamespaceLabel}=${filter.namespace}`,
    filter.selector,
  ]
    .filter(Boolean)
    .join(",");
  const results: Result[] = [];
  for (const namespace of filter.cluster ?? [undefined]) {
    for await (const { items } of client.pages(reportedObjectKind, { namespace, labelSelector })) {
      for (const { metadata, spec } of items) {
        if (filter.name !== undefined && spec.name !== filter.name) continue;
        try {
          const object = JSON.parse(spec.object) as T;
          if (object.metadata.name !== spec.name) throw new Error("it holds another object");
          results.push(use({ cluster: metadata.namespace ?? "", trimmed: spec.trimmed === true, object }));
        } catch {
          skip(`${metadata.namespace}/${metadata.name}`);
        }
      }
    }
  }
  return results;
}
