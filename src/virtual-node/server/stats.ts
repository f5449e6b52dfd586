// A provider's figures, in the kubelet's two formats.
import { timestamp } from "../../time/clock.ts";
import type { BoundPod, NodeContext, Provider, Stats, Usage } from "../provider.ts";

type Options = Pick<NodeContext, "nodeName" | "clock">;

interface Sample {
  at: number;
  startedAt: number;
  cpuNanoseconds: number;
  nanoCores: number;
}

/** Over a shorter time, a rate is mostly the kernel's rounding. */
const shortestWindowMs = 1000;

export class StatsReader {
  readonly #provider: Provider;
  readonly #options: Options;
  #samples = new Map<string, Sample>();

  constructor(provider: Provider, options: Options) {
    this.#provider = provider;
    this.#options = options;
  }

  /** `/stats/summary`. A CPU rate is that since the request before, or else since the start. */
  async summary(pods: BoundPod[], signal: AbortSignal): Promise<object> {
    const { nodeName, clock } = this.#options;
    const stats = await this.#provider.stats(signal);
    if (!stats) return { node: { nodeName }, pods: [] };
    const now = clock.now();
    const time = timestamp(now);
    const earlier = this.#samples;
    const samples = (this.#samples = new Map<string, Sample>());
    const figures = (key: string, usage: Usage) => {
      const sample = nextSample(earlier.get(key), usage, now);
      samples.set(key, sample);
      return {
        startTime: timestamp(usage.startedAt),
        cpu: { time, usageNanoCores: sample.nanoCores, usageCoreNanoSeconds: Math.round(usage.cpuNanoseconds) },
        memory: { time, workingSetBytes: usage.workingSetBytes },
      };
    };
    const node = figures("node", stats.node);
    const { availableBytes, fs } = stats.node;
    return {
      node: { nodeName, ...node, memory: { ...node.memory, availableBytes }, fs: fs && { time, ...fs } },
      pods: byPod(pods, stats).map(({ pod: { name, namespace, uid }, total, containers }) => ({
        podRef: { name, namespace, uid },
        ...figures(uid, total),
        containers: containers.map((usage) => ({ name: usage.name, ...figures(`${uid}/${usage.name}`, usage) })),
      })),
    };
  }

  /** `/metrics/resource`. metrics-server needs a time on each sample, which prom-client cannot write. */
  async metrics(pods: BoundPod[], signal: AbortSignal): Promise<string> {
    const stats = await this.#provider.stats(signal);
    if (!stats) return "";
    const now = Math.round(this.#options.clock.now());
    const found = byPod(pods, stats).map(({ pod, ...usage }) => ({
      ...usage,
      labels: `namespace="${pod.namespace}",pod="${pod.name}"`,
    }));
    const scopes: Record<string, [string, Usage][]> = {
      node: [["", stats.node]],
      pod: found.map(({ labels, total }) => [`{${labels}}`, total]),
      container: found.flatMap(({ labels, containers }) =>
        containers.map((usage): [string, Usage] => [`{container="${usage.name}",${labels}}`, usage]),
      ),
    };
    const family = (scope: string, name: string, type: string, valueOf: (usage: Usage) => number) => [
      `# TYPE ${scope}_${name} ${type}\n`,
      ...(scopes[scope] ?? []).map(([labels, usage]) => `${scope}_${name}${labels} ${valueOf(usage)} ${now}\n`),
    ];
    return [
      ...Object.keys(scopes).flatMap((scope) => [
        ...family(scope, "cpu_usage_seconds_total", "counter", (usage) => usage.cpuNanoseconds / 1e9),
        ...family(scope, "memory_working_set_bytes", "gauge", (usage) => usage.workingSetBytes),
      ]),
      ...family("container", "start_time_seconds", "gauge", (usage) => usage.startedAt / 1000),
    ].join("");
  }
}

function nextSample(before: Sample | undefined, { startedAt, cpuNanoseconds }: Usage, now: number): Sample {
  const continues = before && Math.abs(before.startedAt - startedAt) < 1000 && before.cpuNanoseconds <= cpuNanoseconds;
  if (continues && now - before.at < shortestWindowMs) return before;
  const from = continues ? before : { at: startedAt, cpuNanoseconds: 0 };
  const nanoCores = Math.round(((cpuNanoseconds - from.cpuNanoseconds) * 1000) / Math.max(now - from.at, 1));
  return { at: now, startedAt, cpuNanoseconds, nanoCores };
}

function byPod(pods: BoundPod[], stats: Stats) {
  const grouped = Map.groupBy(stats.containers, ({ podUid }) => podUid);
  return pods.flatMap(({ metadata: pod }) => {
    const containers = grouped.get(pod.uid);
    if (!containers) return [];
    const total = containers.reduce<Usage>(
      (sum, usage) => ({
        startedAt: Math.min(sum.startedAt, usage.startedAt),
        cpuNanoseconds: sum.cpuNanoseconds + usage.cpuNanoseconds,
        workingSetBytes: sum.workingSetBytes + usage.workingSetBytes,
      }),
      { startedAt: Infinity, cpuNanoseconds: 0, workingSetBytes: 0 },
    );
    return [{ pod, total, containers }];
  });
}
