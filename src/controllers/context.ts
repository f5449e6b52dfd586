import type { NodeImage } from "../api/v1alpha1/index.ts";
import type { Node } from "../kube/builtin.ts";
import type { Cache } from "../kube/cache.ts";
import type { KubeClient } from "../kube/client.ts";
import type { EventRecorder } from "../kube/events.ts";
import type { Runnable } from "../reconcile/run-together.ts";
import type { Logger } from "../telemetry/logger.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Clock } from "../time/clock.ts";

export interface Dependencies {
  client: KubeClient;
  /** The operator's namespace, which holds the Leases. */
  namespace: string;
  events: EventRecorder;
  log: Logger;
  metrics: Metrics;
  clock: Clock;
  /** How long a node that we have not heard from is given to start its daemon. */
  nodeGraceMs: number;
  /** The kinds of one that is off may have neither a CRD nor rights. */
  features: { upgrades: boolean; hub: boolean };
}

/** What the controllers of one term as leader share. The manager runs these caches. */
export interface Context extends Dependencies {
  /** Without `status.images`. */
  nodes: Cache<Node>;
  nodeImages: Cache<NodeImage>;
}

/** Sets up one kind, and returns what must run for it: its controller, and any cache of its own. */
export type KindSetup = (context: Context) => Runnable[];
