import { join } from "node:path";
import { start } from "./process.ts";
import { nodeimage, projectRoot } from "./tools.ts";
import { until } from "./wait.ts";

/** Installs the roles that we ship, and gives a kubeconfig with exactly the controller's. `server` may be a proxy's. */
export async function controllerKubeconfig(cluster, options = {}) {
  await cluster.kubectl("apply", "--server-side", "--validate=false", "-k", join(projectRoot, "config/rbac"));
  return cluster.serviceAccountKubeconfig("nodeimage-system", "nodeimage-controller", options);
}

/** Starts the built controller, and waits until it is ready, as the leader or as a standby. */
export async function startController(scope, kubeconfig, flags = []) {
  const args = ["controller", "--kubeconfig", kubeconfig, "--metrics-address", "127.0.0.1:0", ...flags];
  const program = start(scope, process.execPath, [nodeimage, ...args], { env: { POD_NAMESPACE: "" } });
  const port = await until("the controller to start", () => /"metricsPort":(\d+)/.exec(program.stderr)?.[1]).catch(
    (error) => Promise.reject(new Error(`${error.message}: ${program.stderr}`)),
  );
  const get = (path) => fetch(`http://127.0.0.1:${port}${path}`);
  await until("the controller to be ready", async () => (await get("/readyz")).ok);
  return Object.assign(program, {
    get,
    /** The value of one series, named as /metrics prints it. */
    async metric(series) {
      const lines = (await (await get("/metrics")).text()).split("\n");
      return Number(lines.find((line) => line.startsWith(`${series} `))?.slice(series.length));
    },
  });
}
