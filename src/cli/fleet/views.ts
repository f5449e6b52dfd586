// The columns of `fleet get`, close to kubectl's.
import type { V1PodTemplateSpec } from "@kubernetes/client-node";
import { nodeImageKind } from "../../api/v1alpha1/index.ts";
import {
  daemonSets,
  deployments,
  events,
  nodes,
  pods,
  services,
  statefulSets,
  type Json,
  type Node,
  type Pod,
} from "../../kube/builtin.ts";
import type { KubeObject, Resource } from "../../kube/resource.ts";
import { findCondition } from "../../reconcile/conditions.ts";
import { isReady } from "../../reporter/cluster-status.ts";
import { lastSeen } from "../../reporter/recent-events.ts";
import { formatAge } from "../table.ts";

type Cell = string | number | undefined;

export interface View {
  resource: Resource;
  /** What kubectl also calls the kind. */
  shortName?: string;
  headers: string[];
  cells(object: KubeObject, now: number): Cell[];
}

function view<T extends KubeObject>(
  resource: Resource<T>,
  shortName: string | undefined,
  columns: Record<string, (object: T, now: number) => Cell>,
): View {
  return {
    resource,
    shortName,
    headers: Object.keys(columns),
    cells: (object, now) => Object.values(columns).map((cell) => cell(object as T, now)),
  };
}

const imagesOf = (template: Json<V1PodTemplateSpec> | undefined) =>
  template?.spec?.containers.map(({ image }) => image).join(",");

function nodeStatus(node: Node): string {
  return `${isReady(node) ? "Ready" : "NotReady"}${node.spec?.unschedulable ? ",SchedulingDisabled" : ""}`;
}

function podStatus({ metadata, status }: Pod): string | undefined {
  if (metadata.deletionTimestamp) return "Terminating";
  const stuck = status?.initContainerStatuses?.find(({ state }) => state?.waiting ?? state?.terminated?.exitCode);
  const initReason = stuck?.state?.waiting?.reason ?? stuck?.state?.terminated?.reason;
  if (initReason && initReason !== "PodInitializing") return `Init:${initReason}`;
  const states = status?.containerStatuses?.map(({ state }) => state) ?? [];
  const waiting = states.find((state) => state?.waiting?.reason)?.waiting;
  const ended = states.some((state) => state?.running) ? undefined : states[0]?.terminated;
  return status?.reason ?? waiting?.reason ?? ended?.reason ?? status?.phase;
}

export const views: readonly View[] = [
  view(nodes, "no", {
    STATUS: nodeStatus,
    CPU: ({ status }) => status?.capacity?.cpu,
    MEMORY: ({ status }) => status?.capacity?.memory,
    VERSION: ({ status }) => status?.nodeInfo?.kubeletVersion,
  }),
  view(pods, "po", {
    READY: ({ spec, status }) =>
      `${status?.containerStatuses?.filter(({ ready }) => ready).length ?? 0}/${spec?.containers.length ?? 0}`,
    STATUS: podStatus,
    RESTARTS: ({ status }) => status?.containerStatuses?.reduce((sum, { restartCount }) => sum + restartCount, 0) ?? 0,
    NODE: ({ spec }) => spec?.nodeName,
  }),
  view(deployments, "deploy", {
    READY: ({ spec, status }) => `${status?.readyReplicas ?? 0}/${spec?.replicas ?? 0}`,
    "UP-TO-DATE": ({ status }) => status?.updatedReplicas ?? 0,
    AVAILABLE: ({ status }) => status?.availableReplicas ?? 0,
    IMAGES: ({ spec }) => imagesOf(spec?.template),
  }),
  view(daemonSets, "ds", {
    READY: ({ status }) => `${status?.numberReady ?? 0}/${status?.desiredNumberScheduled ?? 0}`,
    "UP-TO-DATE": ({ status }) => status?.updatedNumberScheduled ?? 0,
    AVAILABLE: ({ status }) => status?.numberAvailable ?? 0,
    IMAGES: ({ spec }) => imagesOf(spec?.template),
  }),
  view(statefulSets, "sts", {
    READY: ({ spec, status }) => `${status?.readyReplicas ?? 0}/${spec?.replicas ?? 0}`,
    IMAGES: ({ spec }) => imagesOf(spec?.template),
  }),
  view(services, "svc", {
    TYPE: ({ spec }) => spec?.type,
    "CLUSTER-IP": ({ spec }) => spec?.clusterIP,
    PORTS: ({ spec }) => spec?.ports?.map(({ port, protocol }) => `${port}/${protocol}`).join(","),
  }),
  view(events, "ev", {
    "LAST-SEEN": (event, now) => formatAge(lastSeen(event), now),
    TYPE: ({ type }) => type,
    REASON: ({ reason }) => reason,
    OBJECT: ({ involvedObject: { kind, name } }) => `${kind?.toLowerCase()}/${name}`,
    MESSAGE: ({ message }) => message?.slice(0, 200),
  }),
  view(nodeImageKind, undefined, {
    DESIRED: ({ status }) => status?.desired,
    PULLING: ({ status }) => status?.pulling,
    SUCCEED: ({ status }) => status?.succeeded,
    FAILED: ({ status }) => status?.failed,
    READY: ({ status }) => findCondition(status?.conditions, "Ready")?.status,
  }),
];
