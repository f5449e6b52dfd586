// `nodeimage images` and `nodeimage status` over a large fleet, on a real API server. NODES=1000 and IMAGES=100 set its
// size. The nodes' images are made up, and the inventories are written by the daemon's own publisher.
import { setTimeout as sleep } from "node:timers/promises";
import { nodeImageKind } from "../src/api/v1alpha1/index.ts";
import { writeEach } from "../src/controllers/rollout/starter.ts";
import { inventoryOf } from "../src/daemon/census/census.ts";
import { InventoryPublisher } from "../src/daemon/census/publisher.ts";
import { connect } from "../src/kube/client.ts";
import { digestOf } from "../src/oci/digest.ts";
import { createLogger } from "../src/telemetry/logger.ts";
import { Metrics } from "../src/telemetry/metrics.ts";
import { systemClock } from "../src/time/clock.ts";
import { startCluster } from "../test/support/cluster.ts";
import { daemonKubeconfig } from "../test/support/daemon.ts";
import { run } from "../test/support/process.ts";
import { Scope } from "../test/support/scope.ts";
import { nodeimage } from "../test/support/tools.ts";
import { until } from "../test/support/wait.ts";

const names = Array.from({ length: Number(process.env.NODES ?? 1000) }, (_, n) => `worker-${n}`);
const images = Array.from({ length: Number(process.env.IMAGES ?? 100) }, (_, n) => {
  const [repository, id] = [`registry.example.com/team/service-${n}`, digestOf(Buffer.from(String(n)))];
  return { id, names: [`${repository}:v1.2.3`, `${repository}@${id}`], size: 1e8 + n };
});
const census = { images, users: new Map(), privateImages: [], pinnedNames: new Set(), disk: { imageBytes: 1e10 } };

await using scope = new Scope();
const cluster = await startCluster(scope);
const kubeconfig = await daemonKubeconfig(cluster);
const admin = await connect({ kubeconfig: cluster.kubeconfig });
// One connection takes only so many watches.
const clients = await Promise.all(Array.from({ length: Math.ceil(names.length / 50) }, () => connect({ kubeconfig })));
const stop = new AbortController();
const publishers = [];
const runs: Promise<void>[] = [];
const counts = { looks: 0, writes: 0, bytes: 0 };
scope.defer(async () => {
  stop.abort();
  await Promise.all(runs);
  await Promise.all([admin, ...clients].map((client) => client.close()));
});

await writeEach(names.entries(), async ([at, nodeName]) => {
  const publisher = new InventoryPublisher({
    nodeName,
    client: clients[at % clients.length],
    log: createLogger("error"),
    metrics: new Metrics(),
    clock: systemClock,
    look: async () => (counts.looks++, inventoryOf(census)),
    isPulling: () => false,
    onOtherWrite: (size) => (counts.writes++, (counts.bytes += size)),
  });
  publisher.follow(await admin.create(nodeImageKind, { metadata: { name: nodeName } }));
  publisher.invalidate();
  publishers.push(publisher);
  runs.push(publisher.run(AbortSignal.any([stop.signal])));
});
await until("the inventories", () => counts.writes >= names.length, { timeoutMs: 600_000 });
const first = { ...counts };

for (const publisher of publishers) publisher.invalidate();
await until("another look", () => counts.looks >= first.looks + names.length);
await sleep(2000);
const writesAtRest = counts.writes - first.writes;
stop.abort();
await Promise.all(runs);

async function seconds(...args) {
  const start = performance.now();
  await run(process.execPath, [nodeimage, ...args, "--kubeconfig", cluster.kubeconfig]);
  return Number(((performance.now() - start) / 1000).toFixed(1));
}
console.log(`${names.length} nodes, each with ${images.length} images.`);
console.table({
  "status writes a node": first.writes / names.length,
  "all inventories (MiB)": Math.round(first.bytes / 2 ** 20),
  "writes at rest": writesAtRest,
  "images IMAGE (s)": await seconds("images", images[0].names[0]),
  "images (s)": await seconds("images"),
  "status (s)": await seconds("status"),
});
