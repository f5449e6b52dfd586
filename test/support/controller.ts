import { join } from "node:path";
import { startService } from "./service.ts";
import { projectRoot } from "./tools.ts";

/** Installs the roles that we ship, and gives a kubeconfig with exactly the controller's. `server` may be a proxy's. */
export async function controllerKubeconfig(cluster, options = {}) {
  await cluster.kubectl("apply", "--server-side", "--validate=false", "-k", join(projectRoot, "config/rbac"));
  return cluster.serviceAccountKubeconfig("nodeimage-system", "nodeimage-controller", options);
}

/** Starts the built controller, and waits until it is ready, as the leader or as a standby. */
export function startController(scope, kubeconfig, flags = []) {
  return startService(scope, "controller", kubeconfig, flags);
}
