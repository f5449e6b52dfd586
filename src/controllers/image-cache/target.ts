// What a cache asks for at this moment, and of which nodes.
import {
  imageCacheKind,
  nodeImageLimits,
  pullDefaults,
  pullSettingsSchema,
  type ImageCache,
  type ImageRequest,
  type NodeChoice,
} from "../../api/v1alpha1/index.ts";
import type { KubeObject } from "../../kube/resource.ts";
import { ownerOf } from "../rollout/requests.ts";
import { scheduledRuns, type Runs } from "./schedule.ts";
import type { Sources } from "./sources.ts";

/** Something in the spec that only its author can mend. The rest of the cache goes ahead. */
export interface Problem {
  readonly reason: string;
  readonly message: string;
}

export interface Target {
  readonly cache: ImageCache;
  readonly request: ImageRequest;
  readonly nodes: NodeChoice;
  readonly runs: Runs;
  readonly problems: readonly Problem[];
}

export function targetOf(cache: ImageCache, sources: Pick<Sources, "imagesOf" | "nodesOf">, now: number): Target {
  const { metadata, spec } = cache;
  const runs = scheduledRuns(cache, now);
  const problems = runs.problem ? [{ reason: "InvalidSchedule", message: runs.problem }] : [];
  const fromWorkloads = (spec.workloads ?? []).flatMap((workload) => {
    const what = `${workload.kind} ${workload.namespace}/${workload.name}`;
    const images = sources.imagesOf(workload);
    const usable = images?.filter(({ length }) => length <= nodeImageLimits.imageLength) ?? [];
    if (!images) problems.push({ reason: "WorkloadNotFound", message: `${what} does not exist` });
    else if (usable.length < images.length) {
      const message = `${what} names an image in more than ${nodeImageLimits.imageLength} characters`;
      problems.push({ reason: "InvalidReference", message });
    }
    return usable;
  });
  const settings = pullSettingsSchema.parse(spec);
  const request = {
    owner: ownerOf(imageCacheKind, metadata.name),
    uid: metadata.uid,
    images: [...new Set([...(spec.images ?? []), ...fromWorkloads])],
    pullSecrets: spec.pullSecrets,
    ...settings,
    // A new version makes each node ask the registry, which is all that a run is.
    ...(runs.last !== undefined && { version: (settings.version ?? pullDefaults.version) + runs.last / 1000 }),
  };
  const nodes = spec.podSelector ? { nodeNames: sources.nodesOf(spec.podSelector) } : spec;
  return { cache, request, nodes, runs, problems };
}

/**
 * A NodeImage can outlive its machine. So a cache that holds new nodes names the Node in its request, and the last
 * machine's results never release the next.
 */
export function requestFor({ cache, request }: Target, node: KubeObject): ImageRequest {
  return cache.spec.holdNewNodes ? { ...request, uid: `${request.uid}/${node.metadata.uid?.slice(0, 8)}` } : request;
}
