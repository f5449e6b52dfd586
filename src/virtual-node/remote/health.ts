import { ApiError, hasStatus } from "../../kube/api-error.ts";
import { namespaces, nodes, pods } from "../../kube/builtin.ts";
import { collectionPath } from "../../kube/resource.ts";
import { runTogether } from "../../reconcile/run-together.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { retry } from "../../time/backoff.ts";
import { aborted, pause } from "../../time/clock.ts";
import type { NodeContext, NodeFacts } from "../provider.ts";
import { FreeCapacity } from "./capacity.ts";
import type { RemoteCluster } from "./cluster.ts";
import type { RemoteConfig } from "./config.ts";
import { labels, ownerSelector } from "./names.ts";

interface Options extends Pick<NodeContext, "log" | "clock" | "nodeChanged"> {
  remote: RemoteCluster;
  config: RemoteConfig;
  recovered: () => void;
}

const probeMs = { up: 5000, down: 1000, limit: 5000 };
const measureMs = 60_000;

/** A node with no figure for `pods` would take none. This is the kubelet's. */
const defaultPods = "110";

/** Whether the remote cluster answers, and how much room it has. */
export class RemoteHealth {
  readonly #options: Options;
  readonly #probed = Promise.withResolvers<void>();
  readonly #measured = Promise.withResolvers<void>();
  #outage: NodeFacts["notReady"];
  #unmeasured: NodeFacts["notReady"];
  #allocatable: Record<string, string> | undefined;

  constructor(options: Options) {
    this.#options = options;
    const configured = options.config.node.resources.allocatable;
    if (configured && Object.keys(configured).length > 0) this.#allocatable = { pods: defaultPods, ...configured };
  }

  get isDown(): boolean {
    return this.#outage !== undefined;
  }

  /** The first call waits for the first probe, so that a restart never shows the node in a wrong state. */
  async facts(signal: AbortSignal): Promise<NodeFacts> {
    if (!this.#allocatable) await Promise.race([this.#measured.promise, aborted(signal)]);
    await this.#probed.promise;
    const allocatable = this.#allocatable ?? { pods: "0" };
    const notReady = this.#outage ?? (this.#allocatable ? undefined : this.#unmeasured);
    return { capacity: allocatable, allocatable, notReady };
  }

  run(signal: AbortSignal): Promise<void> {
    const measuring = this.#allocatable ? [] : [{ run: (stop: AbortSignal) => this.#keepMeasuring(stop) }];
    return runTogether([{ run: (stop) => this.#keepProbing(stop) }, ...measuring], signal);
  }

  async #keepProbing(signal: AbortSignal): Promise<void> {
    const { clock, log, nodeChanged, recovered } = this.#options;
    while (!signal.aborted) {
      const before = this.#outage;
      const outage = await this.#probe(signal);
      if (signal.aborted) break;
      // One outage fails in many ways, and each new message would be a write.
      this.#outage = outage && before?.reason === outage.reason ? before : outage;
      this.#probed.resolve();
      if (this.#outage !== before) {
        nodeChanged();
        if (outage) log.warn({ err: outage.message }, "cannot use the remote cluster");
        else {
          log.info("the remote cluster is back");
          recovered();
        }
      }
      await pause(clock, outage ? probeMs.down : probeMs.up, signal);
    }
    this.#probed.resolve();
  }

  /** A real read, so that a revoked token counts too. */
  async #probe(signal: AbortSignal): Promise<NodeFacts["notReady"]> {
    const { remote, clock } = this.#options;
    const query = { labelSelector: ownerSelector(remote.owner), fieldSelector: "metadata.name=default" };
    const read = () =>
      remote.client.request("GET", collectionPath(namespaces), {
        query,
        signal: AbortSignal.any([signal, AbortSignal.timeout(probeMs.limit)]),
      });
    try {
      await retry(read, { backoff: { initialMs: 500, maxMs: 1000 }, attempts: 3, clock, signal });
      return undefined;
    } catch (error) {
      const reason = hasStatus(error, 401, 403) ? "RemoteUnauthorized" : "RemoteUnreachable";
      return { reason, message: `cannot use the remote cluster: ${messageOf(error)}` };
    }
  }

  async #keepMeasuring(signal: AbortSignal): Promise<void> {
    const { config, clock, log, nodeChanged } = this.#options;
    const periodMs = Math.min(config.remote.resyncMs || measureMs, measureMs);
    while (!signal.aborted) {
      try {
        this.#allocatable = await this.#measure(signal);
      } catch (err) {
        const advice = "set node.resources.allocatable, or bind the remote ClusterRole nodeimage-remote-capacity";
        const message = `cannot measure the remote cluster: ${messageOf(err)}; ${advice}`;
        this.#unmeasured = { reason: "RemoteCapacityUnknown", message };
        if (err instanceof ApiError) log.warn({ err }, "cannot measure the remote cluster");
      }
      this.#measured.resolve();
      nodeChanged();
      await pause(clock, this.#allocatable ? periodMs : Math.min(periodMs, probeMs.up), signal);
    }
  }

  /** Our own pods are left out, since the local scheduler subtracts them. Others' pods are summed, and never kept. */
  async #measure(signal: AbortSignal): Promise<Record<string, string>> {
    const { client, owner } = this.#options.remote;
    const free = new FreeCapacity();
    for await (const { items } of client.pages(nodes, { signal })) items.forEach((node) => free.addNode(node));
    const others = {
      labelSelector: `${labels.owner}!=${owner.id}`,
      fieldSelector: "status.phase!=Succeeded,status.phase!=Failed",
    };
    for await (const { items } of client.pages(pods, { ...others, signal }))
      items.forEach((pod) => free.subtractPod(pod));
    return free.total();
  }
}
