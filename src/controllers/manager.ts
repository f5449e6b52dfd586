import { nodeImageKind } from "../api/v1alpha1/index.ts";
import { nodes, type Node } from "../kube/builtin.ts";
import { Cache } from "../kube/cache.ts";
import { Election } from "../kube/election.ts";
import { runTogether } from "../reconcile/run-together.ts";
import type { Readiness } from "../telemetry/server.ts";
import type { Context, Dependencies, KindSetup } from "./context.ts";
import { setUpImageCaches } from "./image-cache/controller.ts";
import { setUpEdgeClusters } from "./edge-cluster/controller.ts";
import { setUpEvictions } from "./evictions.ts";
import { setUpJobs } from "./jobs/setup.ts";
import { setUpNodeImages } from "./node-image/controller.ts";

const kinds: KindSetup[] = [setUpNodeImages, setUpImageCaches, setUpEdgeClusters, setUpJobs, setUpEvictions];

const leaderLeaseName = "nodeimage-controller";

/** Stands for election until `signal` aborts, and runs every kind's controller while it leads. */
export async function runControllers(
  dependencies: Dependencies & { identity: string; readiness: Readiness },
  signal: AbortSignal,
): Promise<void> {
  const { client, namespace, identity, readiness, log, metrics, clock } = dependencies;
  const election = new Election({ client, lease: { namespace, name: leaderLeaseName }, identity, log, clock });
  const leading = metrics.gauge({ name: "nodeimage_controller_leader", help: "1 while this process is the leader." });
  let caches: { synced: boolean }[] = [];
  // A standby is ready too, or a rolling update would wait for ever.
  readiness.set("the leader Lease", () => election.leader !== undefined);
  readiness.set("caches", () => caches.every((cache) => cache.synced));

  // Each term starts from nothing, so none acts on what an earlier one believed.
  await election.run(async (term) => {
    const context: Context = {
      ...dependencies,
      nodes: new Cache(client, nodes, { log, clock, transform: withoutImages }),
      nodeImages: new Cache(client, nodeImageKind, { log, clock }),
    };
    const parts = [context.nodes, context.nodeImages, ...kinds.flatMap((setUp) => setUp(context))];
    caches = parts.filter((part) => part instanceof Cache);
    leading.set(1);
    try {
      await runTogether(parts, term);
    } finally {
      leading.set(0);
      caches = [];
    }
  }, signal);
}

/** The kubelet's list of images is most of a Node. */
function withoutImages(node: Node): Node {
  return { ...node, status: { ...node.status, images: undefined } };
}
