// `make demo`: a real API server and registry, the controller and three daemons, on loopback and without root.
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { startCluster } from "../test/support/cluster.ts";
import { daemonKubeconfig, nodeImagesPath, startDaemon } from "../test/support/daemon.ts";
import { startFaultProxy } from "../test/support/fault-proxy.ts";
import { startRegistry } from "../test/support/registry.ts";
import { Scope } from "../test/support/scope.ts";
import { startService } from "../test/support/service.ts";
import { toolFile } from "../test/support/tools.ts";
import { until } from "../test/support/wait.ts";
import { showUntilFinished } from "./display.ts";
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
      await cluster.api("POST", "/api/v1/nodes", { metadata: { name } });
      await startDaemon(scope, kubeconfig, name, { dataDir: join(stores, name), flags: ["--max-parallel-pulls=2"] });
      await until(`the controller to create ${name}'s NodeImage`, () =>
        cluster.api("GET", `${nodeImagesPath}/${name}`),
      );
    }),
  ]);

  const manifest = join(cluster.dir, "nodeimages.yaml");
  const template = await readFile(join(import.meta.dirname, "nodeimages.yaml"), "utf8");
  await writeFile(manifest, template.replace(/^#.*\n/, "").replaceAll("REGISTRY", host));
  console.log(
    `Each connection to the registry is held to ${bytesPerSecond / 1e6} MB/s, so that progress can be seen.\n`,
  );
  console.log(`$ kubectl apply --server-side -f ${manifest}`);
  console.log(await cluster.kubectl("apply", "--server-side", "-f", manifest));
  await showUntilFinished(cluster, host);

  const patch = { spec: { images: { [`${host}/tools/kubectl`]: { tags: [{ tag: "v1" }] } } } };
  console.log(`One entry failed on purpose. The cluster is still running; try this in another terminal:

  export KUBECONFIG=${cluster.kubeconfig} PATH="${toolFile("cluster/bin")}:$PATH"
  kubectl get nodeimages -o wide
  kubectl describe nodeimage worker-3
  kubectl patch nodeimage worker-2 --type merge -p '${JSON.stringify(patch)}'
  kubectl wait --for=condition=Ready --timeout=2m nodeimage/worker-2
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
