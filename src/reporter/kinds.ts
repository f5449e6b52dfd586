import { nodeImageKind } from "../api/v1alpha1/index.ts";
import { daemonSets, deployments, events, nodes, pods, services, statefulSets } from "../kube/builtin.ts";
import type { Resource } from "../kube/resource.ts";

export interface ReportedKind {
  readonly resource: Resource;
  /** Its number in the batch format. */
  readonly resourceType: number;
  /** What the last but one step of trimming keeps: the paths that `fleet get` reads. `*` is every key of a map. */
  readonly essentials: readonly string[];
}

export const clusterStatusResourceType = 7;

const under = (parent: string, ...fields: string[]) => fields.map((field) => `${parent}.${field}`);
const templateImages = under("spec.template.spec.containers", "name", "image");
const replicated = [
  "spec.replicas",
  ...templateImages,
  ...under("status", "readyReplicas", "updatedReplicas", "availableReplicas"),
];

export const eventKind: ReportedKind = {
  resource: events,
  resourceType: 8,
  essentials: ["type", "reason", "message", "involvedObject", "count", "lastTimestamp", "eventTime", "series"],
};

/** All that a reporter can read. Secrets and ConfigMaps must never be added. */
export const reportedKinds: readonly ReportedKind[] = [
  {
    resource: nodes,
    resourceType: 1,
    essentials: [
      "spec.unschedulable",
      ...under("status", "capacity", "allocatable", "nodeInfo"),
      ...under("status.conditions", "type", "status"),
    ],
  },
  {
    resource: pods,
    resourceType: 2,
    essentials: [
      "spec.nodeName",
      ...under("spec.containers", "name", "image"),
      ...under("status", "phase", "reason"),
      ...under("status.containerStatuses", "name", "ready", "restartCount", "state"),
      ...under("status.initContainerStatuses", "name", "ready", "restartCount", "state"),
    ],
  },
  { resource: deployments, resourceType: 3, essentials: replicated },
  { resource: daemonSets, resourceType: 4, essentials: [...templateImages, "status"] },
  { resource: services, resourceType: 5, essentials: under("spec", "type", "clusterIP", "ports") },
  { resource: statefulSets, resourceType: 6, essentials: replicated },
  eventKind,
  {
    resource: nodeImageKind,
    resourceType: 100,
    essentials: [
      ...under("spec.images.*.tags", "tag", "version"),
      // Whole, since the status knows a request by the hash of all its fields.
      "spec.requests",
      ...under("status", "desired", "pulling", "succeeded", "failed", "conditions", "requests"),
      ...under("status.imageStatuses.*.tags", "tag", "namespace", "phase", "reason", "version"),
    ],
  },
];
