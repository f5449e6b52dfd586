import { join } from "node:path";
import { apiVersion } from "../../src/api/v1alpha1/index.ts";
import { startService } from "./service.ts";
import { projectRoot } from "./tools.ts";

export const nodeImagesPath = `/apis/${apiVersion}/nodeimages`;

export const nodeImage = (name, images) => ({ apiVersion, kind: "NodeImage", metadata: { name }, spec: { images } });

/** Sets a NodeImage's images by server-side apply, creating it if need be. */
export function applyImages(cluster, name, images) {
  const path = `${nodeImagesPath}/${name}?fieldManager=user&force=true`;
  return cluster.api("PATCH", path, nodeImage(name, images), "application/apply-patch+yaml");
}

/** Installs the roles that we ship, and gives a kubeconfig with exactly the daemon's. */
export async function daemonKubeconfig(cluster) {
  await cluster.kubectl("apply", "--server-side", "--validate=false", "-k", join(projectRoot, "config/rbac"));
  return cluster.serviceAccountKubeconfig("nodeimage-system", "nodeimage-daemon");
}

/** Starts the built daemon on the native backend. The disk guard is off, since this machine's disk may be full. */
export function startDaemon(scope, kubeconfig, nodeName, { dataDir = scope.tempDir(), flags = [] } = {}) {
  const store = ["--backend", "native", "--data-dir", dataDir, "--max-disk-percent", "100"];
  return startService(scope, "daemon", kubeconfig, ["--node-name", nodeName, ...store, ...flags]);
}
