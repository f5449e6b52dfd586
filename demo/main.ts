// `make demo`: a real API server and registry, the controller and three daemons, on loopback and without root.
import { mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { apiVersion } from "../src/api/v1alpha1/index.ts";
import { startCluster } from "../test/support/cluster.ts";
import { daemonKubeconfig, nodeImagesPath, startDaemon } from "../test/support/daemon.ts";
import { startFaultProxy } from "../test/support/fault-proxy.ts";
import { startRegistry } from "../test/support/registry.ts";
import { Scope } from "../test/support/scope.ts";
import { startService } from "../test/support/service.ts";
import { nodeimage, toolFile } from "../test/support/tools.ts";
import { until } from "../test/support/wait.ts";
import { showUntil, transcript } from "./display.ts";
import { pushImages } from "./images.ts";

const nodeNames = ["worker-1", "worker-2", "worker-3"];

/** For each connection: slow enough to watch. */
const bytesPerSecond = 2_000_000;

async function runDemo(scope) {
  console.log("Starting etcd, an API server and a registry, and building three images...");
  const registry = await startRegistry(scope);
  const [cluster] = await Promise.all([startCluster(scope), pushImages(registry)]);
  const { host } = await startFaultProxy(scope, registry.host, { bytesPerSecond });

  console.log(`Starting the controller, and a daemon for each of ${nodeNames.join(", ")}...`);
  const stores = scope.tempDir();
  const kubeconfig = await daemonKubeconfig(cluster);
  await Promise.all([
    cluster
      .serviceAccountKubeconfig("nodeimage-system", "nodeimage-controller")
      .then((file) => startService(scope, "controller", file)),
    ...nodeNames.map(async (name) => {
      await cluster.api("POST", "/api/v1/nodes", { metadata: { name, labels: { pool: "workers" } } });
      const flags = ["--max-parallel-pulls=1", "--peer-address=127.0.0.1:0"];
      await startDaemon(scope, kubeconfig, name, { dataDir: join(stores, name), flags });
      await until(`${name} to report`, async () => (await cluster.api("GET", `${nodeImagesPath}/${name}`)).status.peer);
    }),
  ]);

  console.log(`Each connection to the registry is held to ${bytesPerSecond / 1e6} MB/s, so that progress can be seen.`);

  /** Applies a file of demo/manifests, with the registry's address in the place of REGISTRY. */
  async function apply(title, file) {
    const manifest = join(cluster.dir, file);
    const template = await readFile(join(import.meta.dirname, "manifests", file), "utf8");
    await writeFile(manifest, template.replaceAll("REGISTRY", host));
    console.log(`\n== ${title}\n\n$ kubectl apply --server-side -f ${manifest}`);
    console.log(await cluster.kubectl("apply", "--server-side", "-f", manifest));
  }
  async function hasSettled(path) {
    const { metadata, status } = await cluster.api("GET", `/apis/${apiVersion}/${path}`);
    const isOutcome = (condition) => condition.status === "True" && ["Ready", "Stalled"].includes(condition.type);
    return status.observedGeneration === metadata.generation && status.conditions.some(isOutcome);
  }

  await apply("An ImageCache warms two nodes at a time, and one hand-written entry fails on purpose", "cache.yaml");
  await showUntil(
    cluster,
    ["kubectl get imagecaches", "nodeimage status"],
    async () => (await hasSettled("imagecaches/tools")) && hasSettled("nodeimages/worker-3"),
  );
  console.log("One node downloaded the images, and the others fetched them from their peers:\n");
  const bytes = "custom-columns=FROM_REGISTRY:.status.bytesFromRegistry,FROM_PEERS:.status.bytesFromPeers";
  console.log(await transcript(cluster, `kubectl get imagecache tools -o ${bytes}`));
  await apply("A job checks each node, and pulls an image once", "job.yaml");
  await showUntil(cluster, ["kubectl get imageprepulljob release"], () => hasSettled("imageprepulljobs/release"));
  await apply("A job with a misspelt image stops at its failure tolerance", "failing-job.yaml");
  await until("the job to stop", () => hasSettled("imageprepulljobs/typo"));
  console.log(await transcript(cluster, "kubectl get imageprepulljob typo -o wide"));

  const bin = join(cluster.dir, "bin");
  await mkdir(bin);
  await symlink(nodeimage, join(bin, "nodeimage"));
  const patch = [{ op: "add", path: "/spec/images/-", value: `${host}/tools/crane:v1` }];
  console.log(`The cluster is still running; try this in another terminal:

  export KUBECONFIG=${cluster.kubeconfig} PATH="${bin}:${dirname(process.execPath)}:${toolFile("cluster/bin")}:$PATH"
  kubectl patch imagecache tools --type json -p '${JSON.stringify(patch)}'
  kubectl wait --for=condition=Ready --timeout=2m imagecache/tools
  nodeimage status                       # with what peers saved, and what the images cost
  nodeimage images ${host}/tools/crane:v2    # which nodes lack it
  nodeimage evict ${host}/tools/crane:v1 --dry-run || true    # the cache still wants it
  kubectl describe nodeimage worker-3
  crane tag ${host}/tools/crane:v1 v2    # worker-3 recovers at its next retry

The nodes' image stores are in ${stores}.
Press Ctrl-C to stop everything and remove it.`);
}

const scope = new Scope();
const interrupted = new Promise((resolve) => {
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, resolve);
  // As when the output is piped into a program that has ended.
  process.stdout.on("error", resolve);
});
try {
  await Promise.race([runDemo(scope).then(() => interrupted), interrupted]);
} catch (error) {
  console.error(`The demo failed: ${error.message}`);
  process.exitCode = 1;
}
await scope.close();
// After an early Ctrl-C, the steps that were still to come must not start anything.
process.exit();
