// Plans the tree along which nodes pass an image on. Like the planner, it keeps no state.
import { peerLimits, precedes } from "../../api/v1alpha1/index.ts";
import { planRollout, type RolloutNode, type RolloutPlan, type RolloutPolicy } from "./planner.ts";

/** Each child costs its source one copy of upload, so with two a fleet takes twice as long as one transfer. */
export const maxChildren = 2;

export interface Peer {
  /** Nodes of one group want the same blobs. */
  readonly group: string;
  readonly zone: string;
  /** Those in its stored request, best first. */
  readonly sources: readonly string[];
  /** Once it has succeeded: it still has the blobs. */
  readonly hasBlobs: boolean;
}

export interface PullingNode extends RolloutNode {
  /** Undefined for a node that does not take part. */
  readonly peer?: Peer | undefined;
}

export interface PullPolicy extends RolloutPolicy {
  /** Whom `concurrency` bounds: all nodes that pull, or those that pull from the registry. */
  readonly bounds: "all" | "registry";
}

export interface PullPlan extends RolloutPlan {
  /** For those in `start` that have any. A source comes before its children in `start`. */
  readonly sources: ReadonlyMap<string, readonly string[]>;
}

export function planPulls(nodes: readonly PullingNode[], policy: PullPolicy, now: number): PullPlan {
  const plain = planRollout(nodes, policy, now);
  if (plain.halted || !nodes.some(({ peer }) => peer)) return { ...plain, sources: new Map() };
  if (policy.bounds === "all") return { ...plain, ...plantTree(nodes, plain.start, [], now) };

  // A node that would have a source if all started needs no slot. It starts as soon as it does have one.
  const waiting = nodes.flatMap(({ name, state }) => (state === "pending" || state === "starting" ? [name] : []));
  const { sources } = plantTree(nodes, waiting, [], now);
  const follows = ({ name, state }: PullingNode) => state === "pending" && sources.has(name);
  const forSlots = nodes.map((node): RolloutNode => {
    if (follows(node)) return { ...node, state: "unavailable" };
    return node.state === "running" && node.peer?.sources.length ? { ...node, slotUntil: -Infinity } : node;
  });
  const { start, recheckInMs } = planRollout(forSlots, policy, now);
  const followers = nodes.filter(follows).map(({ name }) => name);
  return { ...plain, recheckInMs, ...plantTree(nodes, start, followers, now) };
}

interface Member {
  readonly name: string;
  readonly peer: Peer;
  readonly done: boolean;
  sources: readonly string[];
  readonly children: Member[];
}

/** `admitted` start in any case, and `followers` only with a source. */
function plantTree(
  nodes: readonly PullingNode[],
  admitted: readonly string[],
  followers: readonly string[],
  now: number,
): Pick<PullPlan, "start" | "sources"> {
  const members = new Map<string, Member>();
  const sorted = nodes.toSorted((a, b) => (precedes(a.name, b.name) ? -1 : 1));
  for (const { name, peer, state } of sorted) {
    if (peer) members.set(name, { name, peer, done: state === "succeeded", sources: peer.sources, children: [] });
  }
  const tree = new Tree();
  for (const { name, state, slotUntil = Infinity } of sorted) {
    const member = members.get(name);
    if (member && state === "running") members.get(member.sources[0] ?? "")?.children.push(member);
    if (member && (state === "running" ? slotUntil > now : member.done && member.peer.hasBlobs)) tree.add(member);
  }

  const [mayBeRoot, asked] = [new Set(admitted), new Set([...admitted, ...followers])];
  const starters = [...members.values()].filter(({ name }) => asked.has(name));
  // The first of each zone goes first, so that it hangs near the root and not under another zone's leaves.
  const heads = [...Map.groupBy(starters, zoneOf).values()].flatMap((zone) => zone.slice(0, 1));
  const start = admitted.filter((name) => !members.has(name));
  const sources = new Map<string, readonly string[]>();
  for (const member of new Set([...heads, ...starters])) {
    member.sources = tree.attach(member);
    if (member.sources.length > 0) sources.set(member.name, member.sources);
    else if (!mayBeRoot.has(member.name)) continue;
    start.push(member.name);
    tree.add(member);
  }
  return { start, sources };
}

/** The nodes that can serve. One that has not finished serves only those that it precedes, which rules out cycles. */
class Tree {
  readonly #all = new Map<string, Member>();
  /** By group and zone. Each list loses its members as they fill up. */
  readonly #zones = new Map<string, { group: string; done: Member[]; running: Member[] }>();

  add(member: Member): void {
    const zone = this.#zones.get(zoneOf(member)) ?? { group: member.peer.group, done: [], running: [] };
    this.#zones.set(zoneOf(member), zone);
    this.#all.set(member.name, member);
    (member.done ? zone.done : zone.running).push(member);
  }

  /**
   * Gives a node its parent, and then whom to turn to: a sibling, the parent's source, or others that have finished.
   * So the children of a node that dies take its place with one more transfer each, and only one goes further up.
   * Those that have finished may have what the tag pointed at before, so an only child gets another that is at work.
   */
  attach(child: Member): string[] {
    const parent = this.#parentFor(child);
    if (!parent) return [];
    const grandparent = this.#all.get(parent.sources[0] ?? "");
    const others = this.#zones.get(zoneOf(parent))?.done.slice(0, peerLimits.sources) ?? [];
    const running = this.#zones.get(zoneOf(child))?.running ?? [];
    const fellow = parent.done && parent.children.length === 0 ? running[(running.length - 1) >> 1] : undefined;
    const usable = [parent, ...parent.children, fellow, grandparent, ...others].flatMap((each) =>
      each && this.#all.has(each.name) && mayServe(each, child) ? [each.name] : [],
    );
    parent.children.push(child);
    return [...new Set(usable)].slice(0, peerLimits.sources);
  }

  #parentFor(child: Member): Member | undefined {
    const own = this.#zones.get(zoneOf(child));
    const near = own && (takeTurn(own.done) ?? firstWithRoom(own.running, child));
    if (near) return near;
    const far = [...this.#zones.values()]
      .filter((zone) => zone !== own && zone.group === child.peer.group)
      .flatMap((zone) => takeTurn(zone.done) ?? firstWithRoom(zone.running, child) ?? []);
    // The least busy, so that it keeps room for its own zone.
    return far.sort((a, b) => a.children.length - b.children.length || Number(b.done) - Number(a.done))[0];
  }
}

/** One of the least busy, which goes to the back. */
function takeTurn(done: Member[]): Member | undefined {
  const least = done.reduce((fewest, { children }) => Math.min(fewest, children.length), maxChildren);
  if (least === maxChildren) return void done.splice(0);
  const taken = done.splice(
    done.findIndex(({ children }) => children.length === least),
    1,
  );
  done.push(...taken);
  return taken[0];
}

/** The earliest, which keeps the tree shallow. */
function firstWithRoom(running: Member[], child: Member): Member | undefined {
  while ((running[0]?.children.length ?? 0) >= maxChildren) running.shift();
  return running.find((each) => each.children.length < maxChildren && mayServe(each, child));
}

function mayServe(source: Member, child: Member): boolean {
  return source.done || precedes(source.name, child.name);
}

function zoneOf({ peer }: Member): string {
  return `${peer.zone} ${peer.group}`;
}
