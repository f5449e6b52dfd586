// Reads the nodes' reports from the cluster, once or for good.
import { nodeImageKind } from "../../api/v1alpha1/index.ts";
import { hasStatus } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { listWatch } from "../../kube/list-watch.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { systemClock } from "../../time/clock.ts";
import { reportNode, type Filter, type NodeReport } from "./node-report.ts";

export interface Query extends Filter {
  labelSelector: string | undefined;
}

export interface Snapshot {
  /** By name. A report is a new object whenever its NodeImage was read again. */
  nodes: ReadonlyMap<string, NodeReport>;
  /** Why the reports may be out of date. */
  outage?: string;
}

function selection({ nodes, labelSelector }: Query) {
  // A NodeImage can have a megabyte, and only its report is kept.
  return { labelSelector, fieldSelector: nodes.length === 1 ? `metadata.name=${nodes[0]}` : undefined, pageSize: 100 };
}

export async function readNodes(client: KubeClient, query: Query): Promise<NodeReport[]> {
  const reports: NodeReport[] = [];
  const missing = new Set(query.nodes);
  for await (const { items } of client.pages(nodeImageKind, selection(query))) {
    for (const { metadata } of items) missing.delete(metadata.name);
    reports.push(...items.flatMap((item) => reportNode(item, query) ?? []));
  }
  if (missing.size > 0) {
    const among = query.labelSelector ? ` among those that match ${query.labelSelector}` : "";
    throw new Error(`no NodeImage is named ${[...missing].join(" or ")}${among}`);
  }
  return reports;
}

/** Yields after each change. A failure before the first watch opens is thrown, and any later one is outlasted. */
export async function* followNodes(client: KubeClient, query: Query, signal: AbortSignal): AsyncGenerator<Snapshot> {
  let nodes = new Map<string, NodeReport>();
  let listed = new Map<string, NodeReport>();
  let started = false;
  for await (const seen of listWatch(client, nodeImageKind, selection(query), systemClock, signal)) {
    switch (seen.type) {
      case "listing":
        listed = new Map();
        break;
      case "page":
        for (const report of seen.items.flatMap((item) => reportNode(item, query) ?? [])) {
          listed.set(report.name, report);
        }
        break;
      case "listed":
        nodes = listed;
        break;
      case "watching":
        started = true;
        yield { nodes };
        break;
      case "changed":
      case "deleted": {
        const report = seen.type === "changed" && reportNode(seen.object, query);
        if (report) nodes.set(report.name, report);
        else nodes.delete(seen.object.metadata.name);
        yield { nodes };
        break;
      }
      case "failed":
        if (hasStatus(seen.error, 410)) break;
        if (!started) throw seen.error;
        yield { nodes, outage: messageOf(seen.error) };
    }
  }
}
