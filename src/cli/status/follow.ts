// Reads the nodes' reports from the cluster, once or for good.
import { isDeepStrictEqual } from "node:util";
import {
  nodeImageKind,
  nodeInventoryKind,
  type DiskUse,
  type NodeImage,
  type NodeInventoryStatus,
} from "../../api/v1alpha1/index.ts";
import { hasStatus } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { listWatch } from "../../kube/list-watch.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { pause, systemClock } from "../../time/clock.ts";
import { reportFleet, type FleetReport } from "./fleet-report.ts";
import { namesOfAsked, withOtherNames } from "./image-matcher.ts";
import {
  choosesImage,
  nodeFacts,
  reportNode,
  sameOwner,
  type Filter,
  type NodeFacts,
  type NodeReport,
} from "./node-report.ts";
import type { Owner } from "./owners.ts";
import { listIfAllowed, readOwners, warnOfForbidden, type Owners } from "./read-owners.ts";

export interface NodeChoice extends Pick<Filter, "nodes"> {
  labelSelector: string | undefined;
}

export interface Query extends Filter, NodeChoice {}

export interface Snapshot {
  /** A node's report is a new object whenever its NodeImage was read again, or an owner changed. */
  report: FleetReport;
  /** Why the report may be out of date. */
  outage?: string;
}

const redrawMs = 500;
const ownersEveryMs = 2000;

/** A page at a time, since these objects are large. */
function byNodeName({ nodes }: NodeChoice) {
  return { fieldSelector: nodes.length === 1 ? `metadata.name=${nodes[0]}` : undefined, pageSize: 100 };
}

function selection(choice: NodeChoice) {
  return { ...byNodeName(choice), labelSelector: choice.labelSelector };
}

export async function readNodes<Kept>(client: KubeClient, choice: NodeChoice, keep: (nodeImage: NodeImage) => Kept) {
  const kept: Kept[] = [];
  const missing = new Set(choice.nodes);
  for await (const { items } of client.pages(nodeImageKind, selection(choice))) {
    kept.push(...items.filter(({ metadata }) => missing.delete(metadata.name) || choice.nodes.length === 0).map(keep));
  }
  if (missing.size > 0) {
    const among = choice.labelSelector ? ` among those that match ${choice.labelSelector}` : "";
    throw new Error(`no NodeImage is named ${[...missing].join(" or ")}${among}`);
  }
  return kept;
}

export async function readInventories(
  client: KubeClient,
  choice: NodeChoice,
): Promise<Map<string, NodeInventoryStatus | undefined>> {
  const inventories = await client.list(nodeInventoryKind, byNodeName(choice));
  return new Map(inventories.map(({ metadata, status }) => [metadata.name, status]));
}

export async function readFleet(client: KubeClient, given: Query): Promise<FleetReport> {
  const [nodes, owners, disks] = await Promise.all([
    readNodes(client, given, nodeFacts),
    readOwners(client, given.owners),
    readDisks(client, given),
  ]);
  checkOwners(given, owners, nodes);
  const query = await widen(client, given, nodes, owners);
  const reports = nodes.flatMap((node) => reportNode(node, query, owners.owners) ?? []);
  const withDisks = reports.map((report) => ({ ...report, disk: disks.get(report.name) }));
  return reportFleet(withDisks, ownersShown(query, owners.owners));
}

/** An image that nothing asks for by the given name may be asked for by another that it has on the nodes. */
async function widen(
  client: KubeClient,
  query: Query,
  nodes: readonly NodeFacts[],
  { owners }: Owners,
): Promise<Query> {
  const unasked = query.images.filter((matcher) => {
    const isIt = (names: readonly string[]) => choosesImage({ images: [matcher] }, names);
    const isOnNode = nodes.some(({ pulls }) => pulls.some(({ names }) => isIt(names)));
    return !isOnNode && !owners.some(({ images }) => isIt(images.flatMap(namesOfAsked)));
  });
  if (unasked.length === 0) return query;
  const inventories = (await listIfAllowed(client, nodeInventoryKind, byNodeName(query))) ?? [];
  const held = inventories.flatMap(({ status }) => status?.images ?? []);
  return { ...query, images: query.images.map((each) => (unasked.includes(each) ? withOtherNames(each, held) : each)) };
}

/** A node's disk says nothing of one image or owner. */
async function readDisks(client: KubeClient, query: Query): Promise<Map<string, DiskUse>> {
  if (query.images.length + query.owners.length > 0) return new Map();
  const inventories = (await listIfAllowed(client, nodeInventoryKind, byNodeName(query))) ?? [];
  return new Map(
    inventories.map(({ metadata, status: { imageBytes, pinnedBytes, pinBudgetBytes } = {} }) => [
      metadata.name,
      { imageBytes, pinnedBytes, pinBudgetBytes },
    ]),
  );
}

function checkOwners(query: Query, all: Owners, nodes: readonly NodeFacts[]): void {
  const { owners, forbidden } = all;
  const asking = nodes.flatMap(({ spec }) => spec?.requests ?? []);
  const known = new Set([...owners.map(({ report }) => report), ...asking].map(({ owner }) => owner));
  for (const owner of query.owners) {
    const [kind = ""] = owner.split("/");
    const isKnown = known.values().some((each) => sameOwner(each, owner));
    if (!forbidden.includes(kind) && !isKnown) throw new Error(`${owner} does not exist, and no node has its request`);
    if (forbidden.includes(kind) && !isKnown)
      throw new Error(`no node has a request of ${owner}, and you may not list that kind`);
  }
  warnOfForbidden(all, "nodes that are down or wait to be asked may be left out");
}

/** An owner's own counts are of all its nodes and images, so they fit only a report that is not narrowed. */
function ownersShown({ nodes, labelSelector, images, states, owners: named }: Query, owners: readonly Owner[]) {
  const isNarrowed = nodes.length + images.length + states.length > 0 || labelSelector !== undefined;
  const whole = !isNarrowed && named.length === 1 ? owners[0] : undefined;
  return {
    owners: isNarrowed && named.length === 0 ? [] : owners.map(({ report }) => report),
    whole,
    partial: whole ? [] : owners.filter((owner) => choosesImage({ images }, owner.images.flatMap(namesOfAsked))),
  };
}

/** Shows the latest snapshot twice a second. A failure before the first watch opens is thrown, and any later one is outlasted. */
export async function followFleet(
  client: KubeClient,
  given: Query,
  show: (snapshot: Snapshot) => void,
  signal: AbortSignal,
): Promise<void> {
  let query = given;
  let nodes = new Map<string, NodeFacts>();
  let listed = new Map<string, NodeFacts>();
  let owners: Owners | undefined;
  let reports = new WeakMap<NodeFacts, NodeReport | undefined>();
  let snapshot: Snapshot | undefined;
  let outage: string | undefined;

  function latest(): Snapshot {
    if (snapshot) return snapshot;
    const all = owners?.owners ?? [];
    for (const node of nodes.values()) if (!reports.has(node)) reports.set(node, reportNode(node, query, all));
    const chosen = [...nodes.values()].flatMap((node) => reports.get(node) ?? []);
    return (snapshot = { report: reportFleet(chosen, ownersShown(query, all)), outage });
  }

  async function begin(): Promise<void> {
    const [first, facts] = [await readOwners(client, given.owners), [...nodes.values()]];
    checkOwners(given, first, facts);
    query = await widen(client, given, facts, first);
    owners = first;
  }

  async function followOwners(): Promise<void> {
    const said = (all: Owners | undefined) => all?.owners.map(({ report, images }) => [report, images]);
    for (; !signal.aborted; await pause(systemClock, ownersEveryMs, signal)) {
      // The watch tells of an outage.
      const next = await readOwners(client, query.owners).catch(() => owners);
      if (!isDeepStrictEqual(said(next), said(owners))) [owners, reports, snapshot] = [next, new WeakMap(), undefined];
    }
  }

  using _redraws = setInterval(() => owners && show(latest()), redrawMs);
  for await (const seen of listWatch(client, nodeImageKind, selection(query), systemClock, signal)) {
    snapshot = undefined;
    switch (seen.type) {
      case "listing":
        listed = new Map();
        break;
      case "page":
        for (const item of seen.items) listed.set(item.metadata.name, nodeFacts(item));
        break;
      case "listed":
        nodes = listed;
        break;
      case "watching":
        outage = undefined;
        if (owners) break;
        await begin();
        void followOwners();
        show(latest());
        break;
      case "changed":
        nodes.set(seen.object.metadata.name, nodeFacts(seen.object));
        break;
      case "deleted":
        nodes.delete(seen.object.metadata.name);
        break;
      case "failed":
        if (hasStatus(seen.error, 410)) break;
        if (!owners) throw seen.error;
        outage = messageOf(seen.error);
    }
  }
}
