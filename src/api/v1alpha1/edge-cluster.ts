import * as z from "zod";
import { commonStatus, readyColumn } from "./conditions.ts";
import { atomicMap, count, int32, mayBeEmptied, timestamp } from "./fields.ts";
import { ageColumn, apiVersion, group, objectHeader, statusColumns, type Column, type KindDescriptor } from "./kind.ts";

/** On what `nodeimage fleet join` makes in a hub, with the cluster's name as its value. */
export const edgeClusterLabel = `${group}/edge-cluster`;

/** The name of the Lease that a reporter renews in its cluster's namespace, and of its identity there. */
export const reporterName = "nodeimage-reporter";

export const offlineAfterSecondsLimits = { least: 3, most: 86_400, default: 60 } as const;

const specSchema = z.object({
  offlineAfterSeconds: int32()
    .min(offlineAfterSecondsLimits.least)
    .max(offlineAfterSecondsLimits.most)
    .meta({ default: offlineAfterSecondsLimits.default })
    .optional()
    .describe("A cluster that is silent for this long is Offline. Its reporter calls three times as often."),
});

export const maxClusterResources = 256;

const resources = (description: string) =>
  z
    .record(z.string(), z.string().max(64))
    .meta({ ...atomicMap, maxProperties: maxClusterResources })
    .optional()
    .describe(description);

const statusSchema = z.object({
  ...commonStatus,
  state: z
    .enum(["Pending", "Syncing", "Online", "Degraded", "Offline"])
    .optional()
    .describe("Only while it is Online does the hub's data follow the cluster. The Ready condition gives the cause."),
  lastReportTime: timestamp().optional().describe("When the reporter last called, by its own clock."),
  nodes: count("The cluster's nodes."),
  readyNodes: count("The nodes that are Ready."),
  capacity: resources("The capacity of the Ready, schedulable nodes, summed."),
  allocatable: resources("What pods may use of the Ready, schedulable nodes, summed."),
});
export type EdgeClusterStatus = z.infer<typeof statusSchema>;
export type EdgeClusterState = NonNullable<EdgeClusterStatus["state"]>;

export const edgeClusterSchema = z
  .object({
    ...objectHeader("EdgeCluster"),
    spec: specSchema.meta(mayBeEmptied).optional().describe("What the hub expects of the cluster."),
    status: statusSchema
      .meta({ default: { observedGeneration: -1, state: "Pending" } })
      .optional()
      .describe("What the cluster's reporter last said, and whether it still reports."),
  })
  .describe("An EdgeCluster is a hub's record of a cluster that reports to it. It has the name of its namespace.");
export type EdgeCluster = z.infer<typeof edgeClusterSchema>;

export function offlineAfterSeconds({ spec }: EdgeCluster): number {
  return spec?.offlineAfterSeconds ?? offlineAfterSecondsLimits.default;
}

const column = statusColumns(statusSchema);

function capacityColumn(name: string, resource: string): Column {
  return { ...column(name, "capacity", "string"), jsonPath: `.status.capacity.${resource}` };
}

export const edgeClusterKind = {
  apiVersion,
  kind: "EdgeCluster",
  plural: "edgeclusters",
  shortNames: ["ec"],
  namespaced: true,
  columns: [
    column("State", "state", "string"),
    column("Nodes", "nodes"),
    column("Ready-Nodes", "readyNodes"),
    capacityColumn("CPU", "cpu"),
    capacityColumn("Memory", "memory"),
    column("Last-Report", "lastReportTime", "date"),
    ageColumn,
    { ...readyColumn, wide: true },
  ],
  schema: edgeClusterSchema,
} as const satisfies KindDescriptor<EdgeCluster>;
