// A process node beside a real kubelet and containerd: from binding to Running, and memory with idle pods.
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { pods as podKind } from "../src/kube/builtin.ts";
import { connect } from "../src/kube/client.ts";
import { writeCniNetwork } from "../test/support/lab/cni.ts";
import { isolate } from "../test/support/lab/isolate.ts";
import { startLab } from "../test/support/lab/lab.ts";
import { podsOn, setUpNamespaces, startProcessNode } from "../test/support/lab/process-node.ts";
import { Scope } from "../test/support/scope.ts";
import { median, memoryMiB } from "./support/measure.ts";

await isolate();

const runs = Number(process.env.RUNS ?? 9);
const idlePods = Number(process.env.PODS ?? 50);
const restSeconds = Number(process.env.REST_SECONDS ?? 30);
const targets = { ratio: 5, MiB: 200 };

await using scope = new Scope();
writeCniNetwork("/etc/cni/net.d", { name: "theirs", subnet: "10.244.0" });
const { settings } = writeCniNetwork("/etc/cni/edge", { name: "ours", subnet: "10.245.0" });
const lab = await startLab(scope, { cluster: { scheduler: false, controllerManager: setUpNamespaces } });
const { cluster, busybox } = lab;
const client = await connect({ kubeconfig: cluster.kubeconfig });
scope.defer(() => client.close());
const node = await startProcessNode(scope, cluster, { nodeName: "edge", settings });
const [theirs, ours] = await Promise.all([lab.nodeName, "edge"].map((name) => podsOn(cluster, name, busybox, scope)));

/** Binds the pod as a scheduler does, and watches for its phase. Each node's namespace has the node's name. */
async function secondsToRunning(pods, name, spec) {
  const { namespace } = pods;
  const { metadata } = await pods.create(name, {}, { ...spec, nodeName: undefined });
  const selection = { namespace, fieldSelector: `metadata.name=${name}`, resourceVersion: metadata.resourceVersion };
  const events = await client.watch(podKind, { ...selection, signal: AbortSignal.timeout(60_000) });
  // The kubelet looks at its containers once a second, so the runs must not keep step with that.
  await sleep(Math.random() * 1000);
  const start = performance.now();
  await pods.api("POST", `pods/${name}/binding`, { metadata: { name }, target: { kind: "Node", name: namespace } });
  for await (const { object } of events) {
    if (object.status?.phase === "Running") return (performance.now() - start) / 1000;
  }
  throw new Error("the watch ended before the pod ran");
}

const networks = { cni: {}, host: { hostNetwork: true } };
const ways = Object.keys(networks).flatMap((network) => [theirs, ours].map((pods) => ({ network, pods, seconds: [] })));
// The first round pulls the image, and does not count.
for (let run = 0; run <= runs; run++) {
  for (const { network, pods, seconds } of ways) {
    const taken = await secondsToRunning(pods, `${network}-${run}`, networks[network]);
    if (run > 0) seconds.push(taken);
  }
}

await lab.kubelet.stop();
// Every idle pod has a network of its own.
for (let run = 0; run <= runs; run++) await ours.remove(`host-${run}`);
const more = Array.from({ length: idlePods - runs - 1 }, (_, at) => `idle-${at}`);
await Promise.all(more.map((name) => ours.create(name)));
for (const name of more) await ours.until(name, "Running");
await sleep(restSeconds * 1000);

const supervisors = node.supervisors();
if (supervisors.length !== idlePods) throw new Error(`${supervisors.length} supervisors for ${idlePods} pods`);
const total = (pids, measure) => pids.reduce((sum, pid) => sum + measure(pid), 0);
/** A page that several processes map is divided among them. */
const shareMiB = (pid) => Number(/^Pss:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))[1]) / 1024;
// The agent counts in full, as it would were it the machine's only Node.js process.
const agentMiB = memoryMiB(node.agent.pid);
const togetherMiB = agentMiB + total(supervisors, shareMiB);

const row = (value, digits, more) => ({ value: Number(value.toFixed(digits)), ...more });
function startRows(network) {
  const [kubelet, processNode] = ways.filter((way) => way.network === network).map(({ seconds }) => median(seconds));
  const ratio = kubelet / processNode;
  return {
    [`${network}: kubelet, binding to Running (s, median of ${runs})`]: row(kubelet, 3),
    [`${network}: process node (s)`]: row(processNode, 3),
    [`${network}: times as fast`]: row(ratio, 1, { target: targets.ratio, met: ratio >= targets.ratio }),
  };
}
console.table({
  ...startRows("cni"),
  ...startRows("host"),
  [`agent with ${idlePods} idle pods (MiB resident)`]: row(agentMiB, 0),
  "with its supervisors, their shared pages counted once (MiB)": row(togetherMiB, 0, {
    target: targets.MiB,
    met: togetherMiB <= targets.MiB,
  }),
  "with shared pages counted in each supervisor (MiB)": row(agentMiB + total(supervisors, (pid) => memoryMiB(pid)), 0),
});
