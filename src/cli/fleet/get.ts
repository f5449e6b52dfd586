import { InvalidArgumentError } from "commander";
import { nodeImageKind, type EdgeCluster } from "../../api/v1alpha1/index.ts";
import { nodes } from "../../kube/builtin.ts";
import type { KubeClient } from "../../kube/client.ts";
import { keyOf, type KubeObject } from "../../kube/resource.ts";
import { findCondition } from "../../reconcile/conditions.ts";
import { formatAge, formatTable, printable } from "../table.ts";
import { readClusters, readObjects, type Filter, type Reported } from "./hub-reader.ts";
import { describeLacking, imageRows, nodeFacts, requestFacts } from "./images.ts";
import { views, type View } from "./views.ts";

export interface GetOptions extends Filter {
  output: "text" | "wide" | "json";
}

/** A row has `cells` for a table, or an `item` for JSON. */
interface Listing {
  headers: string[];
  rows: { cluster: string; cells: (string | number | undefined)[]; item: object | undefined }[];
}

interface Query extends GetOptions {
  client: KubeClient;
  clusters: EdgeCluster[];
  now: number;
  skip: (key: string) => void;
}

export const subjects = ["clusters", "images", ...views.map(({ resource }) => resource.plural)];

/** Takes a kind in the singular or by kubectl's short name too. */
export function subjectName(text: string): string {
  const name = text.toLowerCase().replace(/^edgecluster/, "cluster");
  const short = views.find(({ shortName }) => shortName === name)?.resource.plural;
  const subject = short ?? subjects.find((each) => each === name || each === `${name}s`);
  if (subject) return subject;
  throw new InvalidArgumentError(`Expected one of ${subjects.join(", ")}.`);
}

/** `lines` are for standard output, and `notes` for standard error. */
export async function get(
  client: KubeClient,
  subject: string,
  options: GetOptions,
  now: number,
): Promise<{ lines: string[]; notes: string[] }> {
  const ofClusters = subject === "clusters";
  const clusters = await readClusters(client, ofClusters ? options : { cluster: options.cluster });
  const notes: string[] = [];
  const skip = (key: string) => notes.push(`Warning: skipped the ReportedObject ${key}, which cannot be read.`);
  const query = { ...options, client, clusters, now, skip };
  const view = views.find(({ resource }) => resource.plural === subject);
  const listing = view ? await listObjects(view, query) : ofClusters ? listClusters(query) : await listImages(query);

  const known = new Set(clusters.map(({ metadata }) => metadata.name));
  const rows = listing.rows.filter(({ cluster }) => known.has(cluster));
  const behind = clusters.filter(({ status }) => status?.state !== "Online");
  const stale = new Set(behind.map(({ metadata }) => metadata.name));
  if (!ofClusters) notes.push(...behind.map((cluster) => staleNote(cluster, now)));

  if (options.output === "json") {
    const items = rows.map(({ cluster, item }) => ({ cluster, stale: stale.has(cluster), ...item }));
    return { lines: [JSON.stringify({ items }, null, 2)], notes };
  }
  if (rows.length === 0) return { lines: [], notes: [`No ${subject} found.`, ...notes] };
  const body = rows.map(({ cluster, cells }) => [
    stale.has(cluster) && !ofClusters ? `${cluster} (stale)` : cluster,
    ...cells.map((cell) => (cell === undefined || cell === "" ? "<none>" : String(cell))),
  ]);
  return { lines: formatTable([["CLUSTER", ...listing.headers], ...body]), notes };
}

function staleNote({ metadata, status }: EdgeCluster, now: number): string {
  const when = status?.lastReportTime
    ? `last reported ${formatAge(status.lastReportTime, now)} ago`
    : "has never reported";
  const cause = status?.state === "Degraded" ? ` ${findCondition(status.conditions, "Ready")?.message}` : "";
  return printable(
    `Warning: ${metadata.name} is ${status?.state} and ${when}, so its data may be stale or missing.${cause}`,
  );
}

function listClusters({ clusters, name, output, now }: Query): Listing {
  const wide = output === "wide";
  const chosen = clusters.filter(({ metadata }) => name === undefined || metadata.name === name);
  return {
    headers: ["STATE", "NODES", "CPU", "MEMORY", "LAST-REPORT", "AGE", ...(wide ? ["MESSAGE"] : [])],
    rows: chosen.map((object) => {
      const {
        metadata: { managedFields: _, ...metadata },
        status = {},
      } = object;
      const cells = [
        status.state,
        status.nodes === undefined ? undefined : `${status.readyNodes}/${status.nodes}`,
        status.capacity?.cpu,
        status.capacity?.memory,
        status.lastReportTime && formatAge(status.lastReportTime, now),
        formatAge(metadata.creationTimestamp, now),
        ...(wide ? [findCondition(status.conditions, "Ready")?.message] : []),
      ];
      return { cluster: metadata.name, cells, item: { object: { ...object, metadata } } };
    }),
  };
}

async function listObjects(view: View, query: Query): Promise<Listing> {
  const { client, output, now, skip } = query;
  const { namespaced } = view.resource;
  function rowOf({ cluster, trimmed, object }: Reported<KubeObject>) {
    const { namespace, name, labels = {}, creationTimestamp } = object.metadata;
    const cells = [
      ...(namespaced ? [namespace] : []),
      trimmed ? `${name} (trimmed)` : name,
      ...view.cells(object, now),
      formatAge(creationTimestamp, now),
      ...(output === "wide"
        ? [
            Object.entries(labels)
              .map((label) => label.join("="))
              .join(","),
          ]
        : []),
    ];
    // Here, so that a value that is no text or number is the fault of this object alone.
    const texts = cells.map((cell) => String(cell ?? ""));
    const order = `${cluster} ${keyOf(object.metadata).replace("/", " ")}`;
    return { cluster, order, cells: texts, item: output === "json" ? { trimmed, object } : undefined };
  }
  const rows = await readObjects(client, view.resource, query, rowOf, skip);
  return {
    headers: [
      ...(namespaced ? ["NAMESPACE"] : []),
      "NAME",
      ...view.headers,
      "AGE",
      ...(output === "wide" ? ["LABELS"] : []),
    ],
    rows: rows.sort((a, b) => (a.order < b.order ? -1 : 1)),
  };
}

const lackingShown = 5;

async function listImages({ client, clusters, cluster, selector, name, output, skip }: Query): Promise<Listing> {
  const [listed, requested] = await Promise.all([
    readObjects(client, nodes, { cluster, selector }, nodeFacts, skip),
    // A NodeImage has its Node's labels, but only once the controller has copied them.
    readObjects(client, nodeImageKind, { cluster }, requestFacts, skip),
  ]);
  const matching = new Set(listed.map((facts) => facts.cluster));
  const names = clusters.map(({ metadata }) => metadata.name).filter((each) => !selector || matching.has(each));
  return {
    headers: ["IMAGE", "NODES", "LACKING"],
    rows: imageRows(names, listed, requested, name).map((row) => ({
      cluster: row.cluster,
      cells: [
        row.image,
        `${row.present.length}/${row.present.length + row.lacking.length}`,
        describeLacking(row.lacking, output === "wide" ? Infinity : lackingShown),
      ],
      item: row,
    })),
  };
}
