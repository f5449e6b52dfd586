// How long a burst of pods takes to reach the remote cluster through a remote node, beside creating them there directly.
import { setTimeout as sleep } from "node:timers/promises";
import PQueue from "p-queue";
import { pods } from "../src/kube/builtin.ts";
import { Cache } from "../src/kube/cache.ts";
import { connect } from "../src/kube/client.ts";
import { createLogger } from "../src/telemetry/logger.ts";
import { remoteNamespace } from "../src/virtual-node/remote/names.ts";
import { startCluster } from "../test/support/cluster.ts";
import {
  createNamespace,
  installRemoteAccess,
  remoteKubeconfig,
  startRemoteNode,
} from "../test/support/remote-node.ts";
import { Scope } from "../test/support/scope.ts";
import { until } from "../test/support/wait.ts";
import { cpuSeconds, median, memoryMiB } from "./support/measure.ts";

const count = Number(process.env.PODS ?? 500);
const runs = Number(process.env.RUNS ?? 2);
const restSeconds = Number(process.env.REST_SECONDS ?? 12);
const target = 2;

await using scope = new Scope();
const [local, remote] = await Promise.all([startCluster(scope), startCluster(scope, { crds: false })]);
await installRemoteAccess(remote);
const settings = { remote: { resync_interval: "5s" } };
const node = await startRemoteNode(scope, local, {
  nodeName: "far",
  access: await remoteKubeconfig(remote, "far"),
  settings,
});
const [localClient, remoteClient] = await Promise.all([local, remote].map(({ kubeconfig }) => connect({ kubeconfig })));
scope.defer(() => Promise.all([localClient.close(), remoteClient.close()]));

/** From the first request to `client` until a watch of the remote has seen every pod. */
async function seconds(client, namespace, arrivesIn, spec, concurrency) {
  const [stop, arrived] = [new AbortController(), Promise.withResolvers()];
  const watch = new Cache(remoteClient, pods, {
    namespace: arrivesIn,
    metadataOnly: true,
    log: createLogger("silent"),
  });
  watch.onChange(() => watch.size === count && arrived.resolve(performance.now()));
  void watch.run(stop.signal);
  await watch.whenSynced(stop.signal);
  const containers = [{ name: "main", image: "registry.example.com/app:1" }];
  const create = (_, index) => () =>
    client.create(pods, { metadata: { name: `pod-${index}`, namespace }, spec: { ...spec, containers } });
  const start = performance.now();
  await new PQueue({ concurrency }).addAll(Array.from({ length: count }, create));
  const end = await arrived.promise;
  stop.abort();
  return (end - start) / 1000;
}

const untilReported = (namespace) =>
  until(
    "every local pod to have a status",
    async () => (await localClient.list(pods, { namespace })).every(({ status }) => status.startTime),
    { intervalMs: 500 },
  );

/** Lease renewals are the heartbeats. */
async function writes(cluster) {
  const series = (await cluster.api("GET", "/metrics")).match(
    /^apiserver_request_total{.*verb="(POST|PUT|PATCH|APPLY|DELETE)".*/gm,
  );
  return series
    .filter((line) => !line.includes('resource="leases"'))
    .reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
}

const cases = {
  "no token, one request at a time": { automountServiceAccountToken: false, concurrency: 1 },
  "no token, 16 at a time": { automountServiceAccountToken: false, concurrency: 16 },
  "a token each, one request at a time": { concurrency: 1 },
  "a token each, 16 at a time": { concurrency: 16 },
};
const table = {};
let serial = 0;
for (const [name, { concurrency, ...spec }] of Object.entries(cases)) {
  const times = { direct: [], through: [], cpu: [] };
  for (let run = 0; run < runs; run++) {
    const namespace = `run-${serial++}`;
    await Promise.all([local, remote].map((cluster) => createNamespace(cluster, namespace)));
    times.direct.push(await seconds(remoteClient, namespace, namespace, spec, concurrency));
    const cpuBefore = cpuSeconds(node.pid);
    times.through.push(
      await seconds(
        localClient,
        namespace,
        remoteNamespace("far", namespace),
        { ...spec, nodeName: "far" },
        concurrency,
      ),
    );
    await untilReported(namespace);
    times.cpu.push(cpuSeconds(node.pid) - cpuBefore);
  }
  const [direct, through, cpu] = Object.values(times).map((values) => Number(median(values).toFixed(2)));
  const ratio = Number((through / direct).toFixed(2));
  table[name] = {
    "direct (s)": direct,
    "through the node (s)": through,
    ratio,
    target,
    met: ratio <= target,
    "agent CPU (s)": cpu,
  };
}
console.log(`${count} pods, medians of ${runs}`);
console.table(table);

const before = await Promise.all([local, remote].map(writes));
await sleep(restSeconds * 1000);
const [localWrites, remoteWrites] = (await Promise.all([local, remote].map(writes))).map(
  (after, at) => after - before[at],
);
console.log(
  `At rest with ${serial * count} pods for ${restSeconds} s: ${localWrites} local and ${remoteWrites} remote writes but for Leases`,
);
console.log(`The agent holds ${memoryMiB(node.pid).toFixed(0)} MiB`);
