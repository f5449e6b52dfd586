import type { AnyImageCache } from "../../api/v1alpha1/index.ts";
import { keyOf } from "../../kube/resource.ts";
import { findCondition } from "../../reconcile/conditions.ts";
import type { Runnable } from "../../reconcile/run-together.ts";
import type { Metrics } from "../../telemetry/metrics.ts";
import { aborted } from "../../time/clock.ts";

const states = ["succeeded", "failed", "pulling", "pending", "unavailable"] as const;

/** Gives each cache's status as metrics while it runs, so that only the leader has them. */
export function cacheMetrics(metrics: Metrics, caches: { list(): AnyImageCache[] }): Runnable {
  let leading = false;
  // Prometheus sets the label `namespace` to that of the scraped pod, so a cache's is a part of its name.
  const all = () => (leading ? caches.list() : []).map(({ metadata, status }) => ({ cache: keyOf(metadata), status }));
  metrics.gauge(
    { name: "nodeimage_cache_nodes", help: "A cache's chosen nodes, by state.", labelNames: ["cache", "state"] },
    (gauge) => {
      gauge.reset();
      for (const { cache, status } of all())
        for (const state of states) gauge.set({ cache, state }, status?.[state] ?? 0);
    },
  );
  metrics.gauge(
    { name: "nodeimage_cache_stalled", help: "1 while a cache is Stalled.", labelNames: ["cache"] },
    (gauge) => {
      gauge.reset();
      for (const { cache, status } of all()) {
        gauge.set({ cache }, Number(findCondition(status?.conditions, "Stalled")?.status === "True"));
      }
    },
  );
  return {
    async run(signal) {
      leading = true;
      await aborted(signal);
      leading = false;
    },
  };
}
