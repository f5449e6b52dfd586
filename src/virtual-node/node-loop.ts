import { nodeLeaseDurationSeconds, nodeLeaseNamespace } from "../api/v1alpha1/index.ts";
import { leases, nodes, type Node } from "../kube/builtin.ts";
import { Cache } from "../kube/cache.ts";
import { ownerReference } from "../kube/resource.ts";
import { Controller, type Requeue } from "../reconcile/controller.ts";
import { runTogether } from "../reconcile/run-together.ts";
import { aborted, microTimestamp } from "../time/clock.ts";
import { belongsToKubelet, needsWrite, newNode, nodeLabels, nodeStatusOf, type NodeIdentity } from "./node-status.ts";
import type { NodeContext, Provider } from "./provider.ts";

type Options = Pick<NodeContext, "nodeName" | "client" | "log" | "metrics" | "clock">;

const renewMs = 10_000;
const backoff = { initialMs: 200, maxMs: 5000 };

/** Registers the Node, again if it is deleted, and keeps its status and its Lease current. */
export class NodeLoop {
  readonly #options: Options;
  readonly #cache: Cache<Node>;
  readonly #registered = Promise.withResolvers<void>();
  #status: Controller | undefined;

  constructor(options: Options) {
    const { nodeName, client, log, clock } = options;
    this.#options = options;
    this.#cache = new Cache(client, nodes, { fieldSelector: `metadata.name=${nodeName}`, log, clock });
  }

  readonly nodeChanged = (): void => this.#status?.enqueue(this.#options.nodeName);

  /** Resolves when the Node exists and is ours, or `signal` aborts. */
  whenRegistered(signal: AbortSignal): Promise<void> {
    return Promise.race([this.#registered.promise, aborted(signal)]);
  }

  /** Rejects if the name is a kubelet's. */
  async run(provider: Provider, identity: NodeIdentity, signal: AbortSignal): Promise<void> {
    const { nodeName, log, metrics, clock } = this.#options;
    const shared = { backoff, log, metrics, clock };
    const status = new Controller({
      ...shared,
      name: "node",
      reconcile: (_, stop) => this.#publish(provider, identity, stop),
    }).watch(this.#cache);
    // On its own, so that a provider that is slow to give its facts never costs the node its Lease.
    const lease = new Controller({ ...shared, name: "node-lease", reconcile: (_, stop) => this.#renew(stop) }).watch(
      this.#cache,
      (current, previous) => (current?.metadata.uid === previous?.metadata.uid ? [] : [nodeName]),
    );
    this.#status = status;
    status.enqueue(nodeName);
    const start = async (stop: AbortSignal) => {
      await this.#cache.whenSynced(stop);
      const node = this.#cache.get(nodeName);
      if (node && belongsToKubelet(node)) {
        throw new Error(`the Node ${nodeName} is a kubelet's: choose another --node-name, or delete that Node first`);
      }
      await runTogether([status, lease], stop);
    };
    await runTogether([this.#cache, { run: start }], signal);
  }

  async #publish(provider: Provider, identity: NodeIdentity, signal: AbortSignal): Promise<Requeue> {
    const { nodeName, client, log, clock } = this.#options;
    const facts = await provider.facts(signal);
    let node = this.#cache.get(nodeName);
    if (!node) {
      node = await client.create(nodes, newNode(identity, facts, clock.now()), { signal });
      log.info({ node: nodeName }, "registered the Node");
    }
    const labels = nodeLabels(identity, facts);
    const present = node.metadata.labels;
    if (Object.entries(labels).some(([name, value]) => present?.[name] !== value)) {
      node = await client.patch(nodes, nodeName, { metadata: { labels } }, { signal });
    }
    const status = nodeStatusOf(identity, facts, node.status ?? {}, clock.now());
    if (needsWrite(node.status ?? {}, status, clock.now())) {
      node = await client.replace(nodes, { ...node, status }, { subresource: "status", signal });
    }
    this.#cache.remember(node);
    this.#registered.resolve();
    return { afterMs: renewMs };
  }

  async #renew(signal: AbortSignal): Promise<Requeue> {
    const { nodeName, client, clock } = this.#options;
    const node = this.#cache.get(nodeName);
    if (!node) return undefined;
    const lease = {
      metadata: { name: nodeName, namespace: nodeLeaseNamespace, ownerReferences: [ownerReference(nodes, node)] },
      spec: {
        holderIdentity: nodeName,
        leaseDurationSeconds: nodeLeaseDurationSeconds,
        renewTime: microTimestamp(clock.now()),
      },
    };
    // A request that hangs must leave time for another before the Lease runs out.
    const limited = AbortSignal.any([signal, AbortSignal.timeout(renewMs)]);
    await client.apply(leases, lease, { fieldManager: "nodeimage-node", force: true, signal: limited });
    return { afterMs: renewMs };
  }
}
