// The pods' CPU and memory, from the remote cluster's metrics API. Its kubelets' own stats would need `nodes/proxy`,
// which can run commands in every pod there.
import { parseQuantity } from "../../kube/quantity.ts";
import type { KubeObject, Resource } from "../../kube/resource.ts";
import { messageOf } from "../../telemetry/logger.ts";
import type { NodeContext, Stats } from "../provider.ts";
import type { RemoteCluster } from "./cluster.ts";
import { localUid } from "./names.ts";
import type { RemotePod } from "./remote-pod.ts";

export interface PodMetrics extends KubeObject {
  timestamp: string;
  containers: { name: string; usage: { cpu?: string; memory?: string } }[] | null;
}

const podMetrics: Resource<PodMetrics> = {
  apiVersion: "metrics.k8s.io/v1beta1",
  kind: "PodMetrics",
  plural: "pods",
  namespaced: true,
};

/** metrics-server gives a node 10 s. */
const limitMs = 7000;

export interface Reading {
  podUid: string;
  name: string;
  startedAt: number;
  cores: number;
  workingSetBytes: number;
}

/** Of the running containers of `pods`. Figures from before a container's start are another's of the same name. */
export function readingsOf(pods: RemotePod[], metrics: PodMetrics[]): Reading[] {
  const byName = new Map(metrics.map((each) => [each.metadata.name, each]));
  return pods.flatMap((pod) => {
    const measured = byName.get(pod.metadata.name);
    const { initContainerStatuses = [], containerStatuses = [], ephemeralContainerStatuses = [] } = pod.status ?? {};
    return [...initContainerStatuses, ...containerStatuses, ...ephemeralContainerStatuses].flatMap(
      ({ name, state }) => {
        const startedAt = Date.parse(state?.running?.startedAt ?? "");
        const usage = measured?.containers?.find((each) => each.name === name)?.usage;
        const [cores, bytes] = [parseQuantity(usage?.cpu ?? ""), parseQuantity(usage?.memory ?? "")];
        const isOfThisRun = Date.parse(measured?.timestamp ?? "") >= startedAt;
        if (!isOfThisRun || cores === undefined || bytes === undefined) return [];
        return [{ podUid: localUid(pod), name, startedAt, cores, workingSetBytes: Math.round(bytes) }];
      },
    );
  });
}

/** The metrics API gives rates and a kubelet counters, so this adds the rates up. A reader gets the same rates back. */
export class CpuCounters {
  #containers = new Map<string, { at: number; nanoseconds: number }>();
  #node: { startedAt: number; at: number; nanoseconds: number } | undefined;

  /** `liveUids` are the pods whose counters are kept, also through a gap in their figures. */
  add(readings: Reading[], liveUids: ReadonlySet<string>, now: number): Stats {
    const used = (cores: number, since: number) => cores * Math.max(0, now - since) * 1e6;
    const containers = readings.map(({ cores, ...reading }) => {
      const key = `${reading.podUid}/${reading.name}`;
      const known = this.#containers.get(key);
      // metrics-server takes a counter of 0 for a container that it cannot measure.
      const before = known && known.at >= reading.startedAt ? known : { at: reading.startedAt, nanoseconds: 1000 };
      const nanoseconds = before.nanoseconds + used(cores, before.at);
      this.#containers.set(key, { at: Math.max(now, before.at), nanoseconds });
      return { ...reading, cpuNanoseconds: nanoseconds };
    });
    this.#containers = new Map([...this.#containers].filter(([key]) => liveUids.has(key.split("/")[0] ?? "")));

    const sum = (field: "cores" | "workingSetBytes") => readings.reduce((total, each) => total + each[field], 0);
    const { startedAt, at, nanoseconds } = this.#node ?? { startedAt: now - 1000, at: now - 1000, nanoseconds: 1000 };
    this.#node = { startedAt, at: now, nanoseconds: nanoseconds + used(sum("cores"), at) };
    const node = { startedAt, cpuNanoseconds: this.#node.nanoseconds, workingSetBytes: sum("workingSetBytes") };
    return { node, containers };
  }
}

export class RemoteStats {
  readonly #remote: RemoteCluster;
  readonly #options: Pick<NodeContext, "log" | "clock">;
  readonly #counters = new CpuCounters();
  #wasFailing = false;

  constructor(remote: RemoteCluster, options: Pick<NodeContext, "log" | "clock">) {
    this.#remote = remote;
    this.#options = options;
  }

  /** Undefined if the remote gives no figures at all: that is not a use of nothing. */
  async read(pods: RemotePod[], signal: AbortSignal): Promise<Stats | undefined> {
    const { log, clock } = this.#options;
    const limited = AbortSignal.any([signal, AbortSignal.timeout(limitMs)]);
    const running = pods.filter(({ status }) => status?.phase === "Running" || status?.phase === "Pending");
    const results = await Promise.allSettled(
      [...Map.groupBy(running, ({ metadata }) => metadata.namespace)].map(async ([namespace, ours]) =>
        readingsOf(ours, await this.#remote.client.list(podMetrics, { namespace, signal: limited })),
      ),
    );
    signal.throwIfAborted();
    const failures = results.filter((result) => result.status === "rejected");
    if (failures[0] && !this.#wasFailing) {
      log.warn({ err: messageOf(failures[0].reason) }, "cannot read the remote's metrics API, so pods have no stats");
    }
    this.#wasFailing = failures.length > 0;
    if (failures.length > 0 && failures.length === results.length) return undefined;
    const readings = results.flatMap((result) => (result.status === "fulfilled" ? result.value : []));
    return this.#counters.add(readings, new Set(running.map(localUid)), clock.now());
  }
}
