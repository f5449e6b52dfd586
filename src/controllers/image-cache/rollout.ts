// One cache's rollout, as one leader remembers it. It keeps a view of each chosen node, so that a node's report costs
// one node's work. Losing it loses nothing but time: slots start their time limits again.
import { isDeepStrictEqual } from "node:util";
import {
  asksTheSame,
  findRequest,
  imageCacheDefaults,
  nodeImageLimits,
  pullDefaults,
  requestHash,
  type ImageRequest,
  type NodeImage,
} from "../../api/v1alpha1/index.ts";
import { requestResults } from "../../entries/reports.ts";
import type { Context } from "../context.ts";
import { planPulls, type Peer, type PullingNode } from "../rollout/peer-tree.ts";
import { viewPeer } from "../rollout/peer-view.ts";
import { applyRequest, isRefusal, withSources } from "../rollout/requests.ts";
import { Starter } from "../rollout/starter.ts";
import { adriftIn, hasStaleHistory, withHistory, type IsAdrift } from "./history.ts";
import { viewNode, type NodeView } from "./node-view.ts";
import { firstNodes, type Fleet } from "./status.ts";
import { nodesFor, requestFor, type Target } from "./target.ts";

export interface Plan extends Fleet {
  /** The nodes to send the request to now. */
  readonly ask: readonly string[];
  /** For those of them that fetch from other nodes. */
  readonly sources: ReadonlyMap<string, readonly string[]>;
  readonly recheckInMs: number;
}

interface Tracked {
  readonly view: NodeView;
  /** Changes when the node is asked, and with each image that arrives. */
  readonly milestone: string;
  readonly milestoneAt: number;
}

interface Refusal {
  readonly message: string;
  readonly specVersion: string;
  readonly retryAt: number;
}

const refusalRetryMs = 5 * 60_000;
/** Progress changes no view, so a plan looks at it by the clock. */
const progressEveryMs = 3000;

export class Rollout {
  readonly #context: Context;
  readonly #starter = new Starter();
  readonly #nodes = new Map<string, Tracked>();
  readonly #refusals = new Map<string, Refusal>();
  #target: Target;
  #isAdrift: IsAdrift = () => false;

  constructor(context: Context, target: Target) {
    this.#context = context;
    this.#target = target;
  }

  /** Whether the last plan chose this node. */
  has(name: string): boolean {
    return this.#nodes.has(name);
  }

  /**
   * Whether this node's request stays: the last plan chose it, or would but for a workload that is adrift. No edit reaches
   * such a request, so it stays only while its settings hold.
   */
  keeps(nodeImage: NodeImage): boolean {
    const { name } = nodeImage.metadata;
    if (this.has(name)) return true;
    const node = this.#context.nodes.get(name);
    const stored = findRequest(nodeImage, this.#target.request.owner);
    if (!node || !stored || ![...stored.images, ...(stored.earlierImages ?? [])].some(this.#isAdrift)) return false;
    const { images, pullSecrets, version } = stored;
    const holds = asksTheSame(stored, { ...requestFor(this.#target, node), images, pullSecrets, version });
    return holds && nodesFor({ ...this.#target, groups: [] }, [node]).chosen.length > 0;
  }

  /** Takes in a change to one Node or NodeImage. Returns whether it calls for a new plan. */
  observe(name: string): boolean {
    const before = this.#nodes.get(name);
    return before !== undefined && !isDeepStrictEqual(before.view, this.#look(name));
  }

  plan(target: Target): Plan {
    const now = this.#context.clock.monotonic();
    const leftOut = this.#follow(target, now);
    const slotMs = slotLimitMs(target.request);
    const anyWaits = this.#nodes.values().some(({ view }) => view.state === "pending");
    const nodes = Array.from(this.#nodes, ([name, { view, milestoneAt }]): PullingNode => {
      const state = view.state === "pending" ? this.#starter.stateOf(name) : view.state;
      const peer = anyWaits ? this.#peerOf(name) : undefined;
      return { name, state, priority: view.priority, slotUntil: milestoneAt + slotMs, peer };
    });
    const { concurrency, suspend } = target.cache.spec;
    const bounds = concurrency === undefined ? "registry" : "all";
    const planned = planPulls(nodes, { concurrency: concurrency ?? imageCacheDefaults.concurrency, bounds }, now);
    const { start, recheckInMs } = planned;
    const sources = new Map(planned.sources);
    const views = new Map(Array.from(this.#nodes, ([name, { view }]) => [name, view]));
    if (suspend) return { views, ...leftOut, ask: [], sources, recheckInMs: Infinity };

    const outdated = [...views].flatMap(([name, view]) => (view.outdated ? [name] : []));
    for (const name of outdated) sources.set(name, this.#peerOf(name)?.sources ?? []);
    for (const name of start) views.set(name, { state: "running", failures: [] });
    const [firstRefusal] = this.#refusals.values();
    const retryInMs = (firstRefusal?.retryAt ?? Infinity) - now;
    const progress = new Map(firstNodes(views, "running").map((name) => [name, this.#progressOf(name)]));
    return {
      views,
      ...leftOut,
      ask: [...outdated, ...start],
      sources,
      progress,
      recheckInMs: Math.min(recheckInMs, retryInMs, progress.size > 0 ? progressEveryMs : Infinity),
    };
  }

  /** Sends the request. `onRefusal` is called for a node that the API server will not let have it. */
  ask({ ask: names, sources }: Plan, onRefusal: () => void, signal: AbortSignal): Promise<void> {
    const { nodes, nodeImages, clock } = this.#context;
    return this.#starter.start(names, async (name) => {
      const [node, nodeImage] = [nodes.get(name), nodeImages.get(name)];
      if (!node || !nodeImage) return;
      try {
        await applyRequest(
          this.#context,
          nodeImage,
          withSources(withHistory(requestFor(this.#target, node), nodeImage, this.#isAdrift), sources.get(name)),
          signal,
        );
      } catch (error) {
        if (!isRefusal(error)) throw error;
        const message = error.message.slice(0, nodeImageLimits.messageBytes).toWellFormed();
        const retryAt = clock.monotonic() + refusalRetryMs;
        this.#refusals.set(name, { message, specVersion: specVersion(nodeImage), retryAt });
        if (this.observe(name)) onRefusal();
      }
    });
  }

  /** Brings the views up to date with `target`, and returns the nodes that it cannot ask. */
  #follow(target: Target, now: number): Omit<Fleet, "views"> {
    const edited = fingerprint(target) !== fingerprint(this.#target);
    this.#target = target;
    const { chosen, ...leftOut } = nodesFor(target, this.#context.nodes.list());
    this.#isAdrift = adriftIn(target, chosen);
    const names = new Set(chosen.map(({ metadata }) => metadata.name));
    for (const name of this.#nodes.keys()) {
      if (names.has(name)) continue;
      this.#nodes.delete(name);
      this.#starter.forget(name);
    }
    for (const name of names) {
      const retry = (this.#refusals.get(name)?.retryAt ?? Infinity) <= now;
      if (edited || retry) this.#refusals.delete(name);
      if (edited || retry || !this.#nodes.has(name)) this.#look(name);
    }
    for (const name of this.#refusals.keys()) if (!names.has(name)) this.#refusals.delete(name);
    return leftOut;
  }

  /** Each image counts alike, since one that waits has no size yet. */
  #progressOf(name: string): number | undefined {
    const images = requestResults(this.#context.nodeImages.get(name), this.#target.request.owner)?.images ?? [];
    const total = images.reduce((sum, { phase, progress = 0 }) => sum + (phase === "Succeeded" ? 100 : progress), 0);
    return images.length > 0 ? Math.floor(total / images.length) : undefined;
  }

  #peerOf(name: string): Peer | undefined {
    const { nodes, nodeImages, clock } = this.#context;
    const [node, nodeImage] = [nodes.get(name), nodeImages.get(name)];
    if (!node || !nodeImage?.status?.peer) return undefined;
    const { owner, images } = requestFor(this.#target, node);
    const downloadedAt = () => {
      const results = requestResults(nodeImage, owner)?.images ?? [];
      return Math.min(
        ...results.map(({ method, completionTime = "" }) => (method === "stream" ? Date.parse(completionTime) : NaN)),
      );
    };
    return viewPeer(
      node,
      nodeImage,
      { images, sources: findRequest(nodeImage, owner)?.sources, downloadedAt },
      clock.now(),
    );
  }

  #look(name: string): NodeView | undefined {
    const { nodes, nodeImages, clock } = this.#context;
    const [node, nodeImage] = [nodes.get(name), nodeImages.get(name)];
    if (!node) return undefined;
    if (this.#refusals.get(name)?.specVersion !== specVersion(nodeImage)) this.#refusals.delete(name);
    const seen = viewNode(node, nodeImage, requestFor(this.#target, node), this.#refusals.get(name)?.message);
    const stored = findRequest(nodeImage, this.#target.request.owner);
    const isStale = seen.state === "succeeded" && stored && hasStaleHistory(stored, this.#isAdrift);
    const view: NodeView = isStale && !this.#refusals.has(name) ? { state: "pending", failures: [] } : seen;
    if (view.state !== "pending") this.#starter.forget(name);

    const before = this.#nodes.get(name);
    const milestone = view.state === "running" ? milestoneOf(nodeImage, this.#target.request.owner) : "";
    const milestoneAt = before?.milestone === milestone ? before.milestoneAt : clock.monotonic();
    this.#nodes.set(name, { view, milestone, milestoneAt });
    return view;
  }
}

/** A node keeps its slot for as long as one image may take with all its retries. */
function slotLimitMs({ pullPolicy }: ImageRequest): number {
  const attempts = 1 + (pullPolicy?.backoffLimit ?? pullDefaults.backoffLimit);
  const seconds = attempts * (pullPolicy?.timeoutSeconds ?? pullDefaults.timeoutSeconds);
  return Math.min(seconds, pullPolicy?.activeDeadlineSeconds ?? Infinity) * 1000;
}

function milestoneOf(nodeImage: NodeImage | undefined, owner: string): string {
  const request = findRequest(nodeImage, owner);
  const arrived = requestResults(nodeImage, owner)?.images.filter(({ phase }) => phase === "Succeeded");
  return `${request && requestHash(request)} ${arrived?.length}`;
}

function fingerprint({ cache: { metadata }, request, groups }: Target): string {
  return `${metadata.generation} ${requestHash(request)} ${JSON.stringify(groups)}`;
}

function specVersion(nodeImage: NodeImage | undefined): string {
  return `${nodeImage?.metadata.uid} ${nodeImage?.metadata.generation}`;
}
