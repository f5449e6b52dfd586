// What a cache asks for at this moment, and of which nodes.
import {
  mostPullSecrets,
  mostTenantSecrets,
  pullDefaults,
  pullSettingsSchema,
  splitImage,
  type AnyImageCache,
  type ImageCacheSpec,
  type ImageRequest,
  type NodeChoice,
  type RequestSecret,
} from "../../api/v1alpha1/index.ts";
import type { Node } from "../../kube/builtin.ts";
import { keyOf } from "../../kube/resource.ts";
import { chooseNodes } from "../rollout/node-choice.ts";
import { couldRunOn } from "../rollout/placement.ts";
import { ownerOfCache } from "./caches.ts";
import { confine } from "./confine.ts";
import { excesses, isWorker, mayUse, tenantOf, type Limits } from "./limits.ts";
import { withRuntimeClass } from "./runtime-class.ts";
import { scheduledRuns, type Runs } from "./schedule.ts";
import type { Sources } from "./sources.ts";
import { authorWasChecked, followWorkloads, type Group } from "./workloads.ts";

/** Something in the spec that only its author can mend. The rest of the cache goes ahead. */
export interface Problem {
  readonly reason: string;
  readonly message: string;
}

export interface Target {
  readonly cache: AnyImageCache;
  /** The cache's spec, within its namespace and its limits. */
  readonly spec: ImageCacheSpec;
  /** Of a NamespacedImageCache. */
  readonly limits: Limits | undefined;
  /** With all the images. `requestFor` gives one node's. */
  readonly request: ImageRequest;
  readonly groups: readonly Group[];
  readonly nodes: NodeChoice;
  readonly runs: Runs;
  readonly problems: readonly Problem[];
}

type Lookups = Pick<Sources, "workloadsOf" | "secretsOfAccount" | "schedulingOf" | "nodesOf" | "limitsOf">;

export function targetOf(cache: AnyImageCache, sources: Lookups, now: number): Target {
  const { metadata } = cache;
  const { spec: asked, foreign } = confine(cache);
  const limits = metadata.namespace ? sources.limitsOf(metadata.namespace) : undefined;
  const beyond = limits ? excesses(limits, asked) : [];
  const spec = beyond.reduce((within, { instead }) => ({ ...within, ...instead }), asked);
  const runs = scheduledRuns(cache, now);
  const followed = followWorkloads(spec.workloads ?? [], sources, authorWasChecked(cache));
  const refusals = new Map<string, Problem>();
  const groups = [...(spec.groups ?? []), ...followed.groups].map((group): Group => {
    const { placement, problem } = withRuntimeClass(group.placement, (name) => sources.schedulingOf(name));
    if (problem) refusals.set(problem.message, problem);
    return { ...group, placement };
  });
  const problems = [
    ...foreign.map((other) => ({
      reason: "ForeignNamespace",
      message: `a cache in ${metadata.namespace} cannot use Secrets, workloads or pods of ${other}`,
    })),
    ...beyond.map(({ message }) => ({ reason: "LimitExceeded", message })),
    ...(runs.problem ? [{ reason: "InvalidSchedule", message: runs.problem }] : []),
    ...followed.problems,
    ...refusals.values(),
  ];
  const settings = pullSettingsSchema.parse(spec);
  const request = {
    owner: ownerOfCache(keyOf(metadata)),
    uid: metadata.uid,
    tenant: limits && tenantOf(limits),
    images: imagesOf(spec, groups),
    revisionHistoryLimit: spec.revisionHistoryLimit,
    // With Retain, warming a release first would keep its images from the cache that follows it.
    ...(spec.ttlSecondsAfterCreation !== undefined && !spec.reclaimPolicy && { handsOver: true }),
    pullSecrets: spec.pullSecrets,
    ...settings,
    // A new version makes each node ask the registry, which is all that a run is.
    ...(runs.last !== undefined && { version: (settings.version ?? pullDefaults.version) + runs.last / 1000 }),
  };
  const secrets = secretsFor(request, groups).length;
  if (secrets > mostSecrets(request)) {
    const message = `with its workloads' it has ${secrets} pull Secrets, and a node uses ${mostSecrets(request)}; split the cache`;
    problems.push({ reason: "LimitExceeded", message });
  }
  const nodes = spec.podSelector ? { nodeNames: sources.nodesOf(spec.podSelector) } : spec;
  return { cache, spec, limits, request, groups, nodes, runs, problems };
}

/**
 * The nodes to ask; those that the cache would ask but for its namespace's limits, and which of them will miss the
 * images; and the names that no node has.
 */
export function nodesFor({ spec, groups, limits, nodes: choice }: Target, nodes: readonly Node[]) {
  const { chosen, unknownNames } = chooseNodes(choice, nodes);
  const everywhere = groups.length === 0 || (spec.images ?? []).length > 0;
  const fitsPods = (node: Node) => groups.some(({ placement }) => couldRunOn(placement, node));
  const needy = chosen.filter((node) => everywhere || fitsPods(node));
  const { open = [], closed = [] } = Object.groupBy(needy, (node) =>
    !limits || mayUse(limits, node) ? "open" : "closed",
  );
  // Images for every node are not meant for the control plane, or no team could ever reach all of its nodes.
  const missed = closed.filter((node) => isWorker(node) || fitsPods(node));
  const namesOf = (some: Node[]) => some.map(({ metadata }) => metadata.name);
  return { chosen: open, closedNames: namesOf(closed), missedNames: namesOf(missed), unknownNames };
}

export function requestFor({ spec, request, groups }: Target, node: Node): ImageRequest {
  const here = groups.filter(({ placement }) => couldRunOn(placement, node));
  const secrets = secretsFor(request, here).slice(0, mostSecrets(request));
  return {
    ...request,
    images: here.length === groups.length ? request.images : imagesOf(spec, here),
    ...(secrets.length > 0 && { pullSecrets: secrets }),
    // A NodeImage can outlive its machine. With the Node in the request, the last machine's results never release the next.
    ...(spec.holdNewNodes && { uid: `${request.uid}/${node.metadata.uid?.slice(0, 8)}` }),
  };
}

function imagesOf({ images = [] }: ImageCacheSpec, groups: readonly Group[]): string[] {
  return [...new Set([...images, ...groups.flatMap((group) => group.images)])];
}

/** An ImageCache's workloads may be several teams', so there a workload's Secret serves only its own repositories. */
function secretsFor({ pullSecrets = [], tenant }: ImageRequest, groups: readonly Group[]): RequestSecret[] {
  const uses = groups.flatMap(({ images, secrets = [] }) => secrets.map((secret) => ({ secret, images })));
  const bySecret = Map.groupBy(uses, ({ secret }) => keyOf(secret));
  for (const secret of pullSecrets) bySecret.delete(keyOf(secret));
  const brought = [...bySecret.values()].flatMap((all) => {
    const repositories = [...new Set(all.flatMap(({ images }) => images.map((image) => splitImage(image).repository)))];
    return all.slice(0, 1).map(({ secret }) => ({ ...secret, optional: true, ...(!tenant && { repositories }) }));
  });
  return [...pullSecrets, ...brought];
}

function mostSecrets({ tenant }: ImageRequest): number {
  return tenant ? mostTenantSecrets : mostPullSecrets;
}
