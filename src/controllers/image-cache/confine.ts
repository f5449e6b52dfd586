// Keeps a NamespacedImageCache to its own namespace, whatever admission let through. Everything here is pure.
import type { AnyImageCache, ImageCacheSpec } from "../../api/v1alpha1/index.ts";

export interface Confined {
  /** Each reference names its namespace, as an ImageCache's do. */
  readonly spec: ImageCacheSpec;
  /** The other namespaces that the cache names. Those references are left out. */
  readonly foreign: readonly string[];
}

export function confine({ metadata: { namespace: own }, spec }: AnyImageCache): Confined {
  if (!own) return { spec: spec as ImageCacheSpec, foreign: [] };
  const foreign = new Set<string>();
  function within<Reference extends { namespace?: string }>(reference: Reference) {
    const { namespace = own } = reference;
    if (namespace === own) return [{ ...reference, namespace: own as string }];
    foreign.add(namespace as string);
    return [];
  }
  const [podSelector] = spec.podSelector ? within(spec.podSelector) : [];
  const workloads = spec.workloads?.flatMap(within);
  const pullSecrets = spec.pullSecrets?.flatMap(within);
  // Without its podSelector, the cache would choose every node.
  const noNodes = spec.podSelector && !podSelector && { nodeNames: [] };
  return { spec: { ...spec, workloads, pullSecrets, podSelector, ...noNodes }, foreign: [...foreign] };
}
